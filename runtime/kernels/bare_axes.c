/* A read is left out where a test of the same index may guard it, as in `h < 4 and t[h]`. */
#include "runtime/kernels/bare_axes.h"

/* What a node's value follows from. */
enum { FROM_INDEX = 1, FROM_PAIR = 2, FROM_TEST = 4 };

static void trace_origins(const fm_graph *graph, fm_input index, uint8_t *origins) {
  for (fm_id id = 0; id < graph->count; id++) {
    const fm_node *node = &graph->nodes[id];
    int from = 0;
    for (int k = 0; k < node->operand_count; k++) from |= origins[node->operands[k]];
    if (node->op == FM_OP_INPUT && node->index == (int)index) from = FROM_INDEX;
    if (node->op == FM_OP_INPUT && (node->index == FM_INPUT_SCORE || node->index == FM_INPUT_Q ||
                                    node->index == FM_INPUT_KV)) {
      from = FROM_PAIR;
    }
    if (node->op == FM_OP_LOAD) from &= FROM_PAIR;
    if (node->type == FM_TYPE_BOOL && from == FROM_INDEX) from |= FROM_TEST;
    origins[id] = (uint8_t)from;
  }
}

static bool is_guarded(const fm_node *node, int k, const uint8_t *origins) {
  if (node->op == FM_OP_SELECT) return k > 0 && (origins[node->operands[0]] & FROM_TEST);
  bool absorbs = node->op == FM_OP_AND || node->op == FM_OP_OR || node->op == FM_OP_MUL;
  return absorbs && (origins[node->operands[1 - k]] & FROM_TEST);
}

/* Gives whether it marked any. A dimension declared as B or H is checked when it is bound. */
static bool mark_axes(const fm_program *program, fm_input index, uint8_t *origins, bool *guarded,
                      fm_bare_axes *axes) {
  const fm_graph *graph = &program->graph;
  trace_origins(graph, index, origins);
  /* Every node leads to a root, so one that nothing uses is a root. */
  for (fm_id id = 0; id < graph->count; id++) {
    guarded[id] = false;
    const fm_node *node = &graph->nodes[id];
    for (int k = 0; k < node->operand_count; k++) guarded[node->operands[k]] = true;
  }
  bool marked = false;
  for (fm_id id = graph->count - 1; id >= 0; id--) {
    const fm_node *node = &graph->nodes[id];
    for (int k = 0; !guarded[id] && k < node->operand_count; k++) {
      const fm_node *operand = &graph->nodes[node->operands[k]];
      guarded[node->operands[k]] &= is_guarded(node, k, origins);
      if (node->op != FM_OP_LOAD || operand->op != FM_OP_INPUT || operand->index != (int)index ||
          program->declarations[node->index].dims[k] ==
              (index == FM_INPUT_B ? FM_DIM_B : FM_DIM_H)) {
        continue;
      }
      *(index == FM_INPUT_B ? &axes[node->index].b : &axes[node->index].h) |= 1U << k;
      marked = true;
    }
  }
  return marked;
}

fm_status fm_find_bare_axes(const fm_program *program, fm_arena *arena, const fm_bare_axes **found,
                            fm_fault *fault) {
  fm_arena scratch = {0};
  fm_bare_axes *axes = FM_ARENA_NEW(arena, fm_bare_axes, (size_t)program->declaration_count);
  uint8_t *origins = FM_ARENA_NEW(&scratch, uint8_t, (size_t)program->graph.count);
  bool *guarded = FM_ARENA_NEW(&scratch, bool, (size_t)program->graph.count);
  bool has_memory = axes && origins && guarded;
  *found = NULL;
  for (fm_input index = FM_INPUT_B; has_memory && index <= FM_INPUT_H; index++) {
    if (mark_axes(program, index, origins, guarded, axes)) *found = axes;
  }
  fm_arena_free(&scratch);
  return has_memory ? FM_OK : FM_FAIL_MEMORY(fault);
}
