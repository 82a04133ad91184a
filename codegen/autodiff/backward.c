/* Swaps a program's axes, and differentiates it. */
#include "codegen/autodiff/backward.h"

#include <stdlib.h>

#include "codegen/autodiff/derivative.h"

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

/* Appends an entry for each read of a learned tensor that the root varies with. */
static int list_param_grads(const fm_graph *graph, fm_id root, const fm_id *adjoints,
                            const bool *learned, fm_param_grad *param_grads) {
  int count = 0;
  for (fm_id id = 0; id <= root; id++) {
    const fm_node *node = &graph->nodes[id];
    if (node->op != FM_OP_LOAD || !learned[node->index] || adjoints[id] == FM_NO_NODE) continue;
    fm_param_grad read = {id, adjoints[id], 0};
    for (int i = 0; i < node->index; i++) read.tensor += learned[i];
    param_grads[count++] = read;
  }
  return count;
}

static void differentiate(fm_backward *backward, const bool *learned, fm_id score,
                          fm_id *adjoints) {
  fm_program *program = &backward->program;
  fm_graph *graph = &program->graph;
  fm_id one = fm_graph_float(graph, 1);
  fm_derive(graph, program->score, one, adjoints);
  bool varies = score <= program->score && adjoints[score] != FM_NO_NODE;
  backward->dscore = varies ? adjoints[score] : fm_graph_float(graph, 0);
  backward->score_param_grads =
      list_param_grads(graph, program->score, adjoints, learned, backward->param_grads);
  fm_derive(graph, program->sink, one, adjoints);
  backward->sink_param_grads = list_param_grads(
      graph, program->sink, adjoints, learned, backward->param_grads + backward->score_param_grads);
}

void fm_backward_derive(const fm_program *program, const bool *learned, fm_backward *backward) {
  *backward = (fm_backward){.program = *program};
  fm_graph *graph = &backward->program.graph;
  *graph = (fm_graph){0};
  copy_swapped(&program->graph, graph);
  fm_id score = fm_graph_input(graph, FM_INPUT_SCORE, FM_TYPE_FLOAT);
  if (graph->status != FM_OK) return;
  if (program->score == FM_NO_NODE) backward->program.score = score;

  fm_id *adjoints = calloc((size_t)graph->count, sizeof *adjoints);
  backward->param_grads = calloc(2 * (size_t)graph->count, sizeof *backward->param_grads);
  if (adjoints && backward->param_grads) {
    differentiate(backward, learned, score, adjoints);
  } else {
    graph->status = FM_ERROR_MEMORY;
  }
  free(adjoints);
}

void fm_backward_free(fm_backward *backward) {
  fm_graph_free(&backward->program.graph);
  free(backward->param_grads);
}
