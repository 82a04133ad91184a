/* Copies the nodes that roots use, and numbers them afresh. */
#include "runtime/cpu/subgraph.h"

/* Each body keeps its place in the array. */
static void copy_body(const fm_graph *graph, const fm_node *loop, const fm_id *new_ids,
                      fm_id *bodies) {
  fm_id_list body = fm_graph_body(graph, loop);
  bodies[loop->body] = body.count;
  for (int i = 0; i < body.count; i++) bodies[loop->body + 1 + i] = new_ids[body.ids[i]];
}

static bool copy_live(const fm_graph *graph, const bool *live, fm_id *new_ids, fm_arena *arena,
                      fm_subgraph *copy) {
  size_t count = 0;
  for (fm_id id = 0; id < graph->count; id++) count += live[id];
  copy->graph.nodes = FM_ARENA_NEW(arena, fm_node, count);
  copy->ids = FM_ARENA_NEW(arena, fm_id, count);
  copy->graph.bodies = FM_ARENA_NEW(arena, fm_id, (size_t)graph->body_size);
  if (!copy->graph.nodes || !copy->ids || !copy->graph.bodies) return false;
  for (fm_id id = 0; id < graph->count; id++) {
    if (!live[id]) continue;
    fm_node node = graph->nodes[id];
    for (int i = 0; i < node.operand_count; i++) node.operands[i] = new_ids[node.operands[i]];
    if (fm_op_is_loop(node.op)) copy_body(graph, &node, new_ids, copy->graph.bodies);
    fm_id new_id = copy->graph.count++;
    copy->graph.nodes[new_id] = node;
    copy->ids[new_id] = new_ids[id] = new_id;
  }
  return true;
}

fm_status fm_subgraph_copy(const fm_graph *graph, const fm_id *roots, int root_count,
                           fm_arena *arena, fm_subgraph *copy, fm_fault *fault) {
  *copy = (fm_subgraph){.roots = FM_ARENA_NEW(arena, fm_id, (size_t)root_count)};
  fm_arena scratch = {0};
  bool *live = FM_ARENA_NEW(&scratch, bool, (size_t)graph->count);
  fm_id *new_ids = FM_ARENA_NEW(&scratch, fm_id, (size_t)graph->count);
  bool copied = copy->roots && live && new_ids;
  if (copied) {
    for (int i = 0; i < root_count; i++) {
      if (roots[i] != FM_NO_NODE) live[roots[i]] = true;
    }
    fm_graph_mark_operands(graph, live);
    copied = copy_live(graph, live, new_ids, arena, copy);
  }
  for (int i = 0; copied && i < root_count; i++) {
    copy->roots[i] = roots[i] == FM_NO_NODE ? FM_NO_NODE : new_ids[roots[i]];
  }
  fm_arena_free(&scratch);
  return copied ? FM_OK : FM_FAIL_MEMORY(fault);
}
