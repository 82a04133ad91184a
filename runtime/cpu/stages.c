#include "runtime/cpu/stages.h"

static fm_stage stage_of(fm_stages *stages, const fm_node *node) {
  int input = node->op == FM_OP_INPUT ? node->index : -1;
  stages->uses_batch |= input == FM_INPUT_B;
  stages->uses_head |= input == FM_INPUT_H;
  if (input == FM_INPUT_Q) return FM_STAGE_ROW;
  if (input == FM_INPUT_KV) return FM_STAGE_COLUMN;
  unsigned stage = input == FM_INPUT_SCORE ? FM_STAGE_ELEMENT : FM_STAGE_HEAD;
  for (int k = 0; k < node->operand_count; k++) stage |= stages->stage_of[node->operands[k]];
  return (fm_stage)stage;
}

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
  *stages = (fm_stages){graph, .stage_of = FM_ARENA_NEW(arena, unsigned char, count)};
  fm_id *ids = FM_ARENA_NEW(arena, fm_id, count * FM_STAGE_COUNT);
  const bool *by_first = needed_by(graph, roots, 1, arena);
  const bool *by_any = needed_by(graph, roots, root_count, arena);
  if (!stages->stage_of || !ids || !by_first || !by_any) return false;
  for (size_t stage = 0; stage < FM_STAGE_COUNT; stage++) {
    stages->nodes[stage].ids = ids + stage * count;
  }
  for (fm_id id = 0; id < graph->count; id++) {
    if (!by_any[id]) continue;
    fm_stage stage = stage_of(stages, &graph->nodes[id]);
    stages->stage_of[id] = (unsigned char)stage;
    if ((stage & FM_STAGE_COLUMN) && !by_first[id]) stage = FM_STAGE_KEPT;
    ids[stage * count + (size_t)stages->nodes[stage].count++] = id;
  }
  return true;
}
