#include "runtime/cpu/stages.h"

static bool *needed_by(const fm_graph *graph, const fm_id *roots, int count, fm_arena *arena) {
  bool *needed = FM_ARENA_NEW(arena, bool, (size_t)graph->count);
  if (!needed) return NULL;
  for (int i = 0; i < count; i++) {
    if (roots[i] != FM_NO_NODE) needed[roots[i]] = true;
  }
  fm_graph_mark_operands(graph, needed);
  return needed;
}

bool fm_stages_init(fm_stages *stages, const fm_graph *graph, const fm_id *roots, int root_count,
                    fm_arena *arena) {
  size_t count = (size_t)graph->count;
  *stages = (fm_stages){.graph = graph};
  fm_id *ids = FM_ARENA_NEW(arena, fm_id, count * FM_STAGE_COUNT);
  const bool *by_first = needed_by(graph, roots, 1, arena);
  const bool *by_any = needed_by(graph, roots, root_count, arena);
  if (!ids || !by_first || !by_any) return false;
  for (size_t stage = 0; stage < FM_STAGE_COUNT; stage++) {
    stages->nodes[stage].ids = ids + stage * count;
  }
  for (fm_id id = 0; id < graph->count; id++) {
    const fm_node *node = &graph->nodes[id];
    if (!by_any[id] || node->counters) continue;
    stages->uses_batch |= (node->uses & FM_USES_BATCH) != 0;
    stages->uses_head |= (node->uses & FM_USES_HEAD) != 0;
    fm_stage stage = fm_stage_of(node);
    if ((stage & FM_STAGE_COLUMN) && !by_first[id]) stage = FM_STAGE_KEPT;
    if (node->uses >> FM_INPUT_TERM & 1U) stage = FM_STAGE_TERM;
    ids[stage * count + (size_t)stages->nodes[stage].count++] = id;
  }
  return true;
}
