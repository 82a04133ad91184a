/* Swaps a program's axes, and differentiates it. */
#include "codegen/autodiff/backward.h"

#include <stdlib.h>

static int swapped(int input) {
  switch (input) {
    case FM_INPUT_Q:
      return FM_INPUT_KV;
    case FM_INPUT_KV:
      return FM_INPUT_Q;
    case FM_INPUT_Q_LEN:
      return FM_INPUT_KV_LEN;
    case FM_INPUT_KV_LEN:
      return FM_INPUT_Q_LEN;
    case FM_INPUT_Q_OFFSET:
      return FM_INPUT_KV_OFFSET;
    default:
      return input;
  }
}

/* Every node keeps its id. */
static void copy_swapped(const fm_graph *from, fm_graph *to) {
  for (fm_id id = 0; id < from->count; id++) {
    fm_node node = from->nodes[id];
    if (node.op == FM_OP_INPUT) node.index = swapped(node.index);
    fm_graph_intern(to, &node);
  }
}

void fm_backward_derive(const fm_program *program, const bool *learned, fm_backward *backward) {
  *backward = (fm_backward){.program = *program};
  fm_graph *graph = &backward->program.graph;
  *graph = (fm_graph){0};
  copy_swapped(&program->graph, graph);
  fm_id score = fm_graph_input(graph, FM_INPUT_SCORE, FM_TYPE_FLOAT);
  if (graph->status != FM_OK) return;
  if (program->score == FM_NO_NODE) backward->program.score = score;

  fm_param_grads reads = {0};
  fm_id dscore = fm_derive(graph, backward->program.score, learned, &reads);
  backward->dscore = dscore == FM_NO_NODE ? fm_graph_float(graph, 0) : dscore;
  backward->score_param_grads = reads.count;
  (void)fm_derive(graph, program->sink, learned, &reads);
  backward->sink_param_grads = reads.count - backward->score_param_grads;
  backward->param_grads = reads.items;
}

void fm_backward_free(fm_backward *backward) {
  fm_graph_free(&backward->program.graph);
  free(backward->param_grads);
}
