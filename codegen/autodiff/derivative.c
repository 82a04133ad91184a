/* The chain rule, from a root back to its leaves. A loop's term is differentiated as a root of its
 * own, as far as the values that it takes from outside the loop. */
#include "codegen/autodiff/derivative.h"

#include <stdlib.h>

#include "codegen/autodiff/rules.h"

/* Nested loops that share their terms could otherwise take exponential time. */
enum { MOST_STEPS = 1 << 28 };

typedef struct deriver {
  fm_graph *graph;
  const bool *learned;
  fm_param_grads *reads;
  int64_t steps;
} deriver;

static void fail(fm_graph *graph, fm_status status) {
  if (graph->status == FM_OK) graph->status = status;
}

/* An array for a pass over the nodes up to `last`; NULL if this or anything before has failed. */
static void *array_to(deriver *self, fm_id last, size_t element_size) {
  self->steps += last;
  if (self->steps > MOST_STEPS) fail(self->graph, FM_ERROR_LIMIT);
  void *array = self->graph->status == FM_OK ? calloc((size_t)last + 1, element_size) : NULL;
  if (!array) fail(self->graph, FM_ERROR_MEMORY);
  return array;
}

static void add_read(deriver *self, fm_id load, fm_id derivative) {
  fm_param_grads *reads = self->reads;
  fm_param_grad *items = realloc(reads->items, ((size_t)reads->count + 1) * sizeof *items);
  if (!items) {
    fail(self->graph, FM_ERROR_MEMORY);
    return;
  }
  fm_param_grad read = {load, derivative, FM_NO_NODE, FM_NO_NODE, 0};
  for (int i = 0; i < self->graph->nodes[load].index; i++) read.tensor += self->learned[i];
  items[reads->count++] = read;
  reads->items = items;
}

/* The root with other values for the counter of the loop at `depth`, and for FM_INPUT_TERM. */
static fm_id substitute(deriver *self, fm_id root, int depth, fm_id counter, fm_id term) {
  fm_graph *graph = self->graph;
  fm_id *map = array_to(self, root, sizeof *map);
  if (!map) return FM_NO_NODE;
  map[root] = 1; /* until it is mapped, whether it must be */
  for (fm_id id = root; id >= 0; id--) {
    const fm_node *node = &graph->nodes[id];
    for (int k = 0; map[id] && k < node->operand_count; k++) map[node->operands[k]] = 1;
  }
  for (fm_id id = 0; id <= root; id++) {
    if (!map[id]) continue;
    fm_node node = graph->nodes[id];
    if (!(node.counters >> depth & 1U) && !(node.uses >> FM_INPUT_TERM & 1U)) {
      map[id] = id;
    } else if (node.operand_count == 0) {
      map[id] = node.op == FM_OP_COUNTER ? counter : term;
    } else {
      for (int k = 0; k < node.operand_count; k++) node.operands[k] = map[node.operands[k]];
      map[id] = fm_graph_add(graph, node);
    }
  }
  root = map[root];
  free(map);
  return root;
}

static fm_id unless_zero(fm_graph *graph, fm_id a, fm_id factor) {
  fm_id zero = fm_graph_float(graph, 0);
  fm_id product = fm_graph_binary(graph, FM_OP_MUL, a, factor);
  return fm_graph_select(graph, fm_graph_binary(graph, FM_OP_EQ, a, zero), zero, product);
}

/* Numbers the terms of a read in the loop's body, and of any inner loops, with one count. */
static void leave_loop(deriver *self, const fm_node *loop, fm_id adjoint, fm_param_grad *read) {
  fm_graph *graph = self->graph;
  fm_id term = fm_graph_input(graph, FM_INPUT_TERM, FM_TYPE_INT), count = loop->operands[1];
  fm_id counter = term, inner_term = term, terms = count, factor = read->derivative;
  if (read->terms != FM_NO_NODE) {
    /* Where inner loops differ in length, the sum of their lengths is enough for any of them. */
    bool differ = graph->nodes[read->terms].counters >> loop->index & 1U;
    fm_id stride = differ ? fm_graph_loop(graph, loop->index, read->terms, count) : read->terms;
    counter = fm_graph_binary(graph, FM_OP_FLOOR_DIV, term, stride);
    inner_term = fm_graph_binary(graph, FM_OP_MOD, term, stride);
    terms = fm_graph_binary(graph, FM_OP_MIN, fm_graph_binary(graph, FM_OP_MUL, count, stride),
                            fm_graph_int(graph, FM_MAX_LENGTH));
    factor = fm_graph_select(graph, fm_graph_binary(graph, FM_OP_LT, term, read->terms),
                             unless_zero(graph, read->derivative, read->factor),
                             fm_graph_float(graph, 0));
  }
  read->load = substitute(self, read->load, loop->index, counter, inner_term);
  read->factor = substitute(self, factor, loop->index, counter, inner_term);
  read->terms = terms;
  read->derivative = adjoint;
}

static fm_flow *derive(deriver *self, fm_id root, int depth);

static void through_loop(deriver *self, const fm_node *loop, fm_flow in, fm_flow *flows) {
  fm_graph *graph = self->graph;
  int first_read = self->reads->count;
  fm_flow *inner = derive(self, loop->operands[0], loop->index);
  for (fm_id id = 0; inner && id <= loop->operands[0]; id++) {
    if (inner[id].value == FM_NO_NODE || fm_node_depth(&graph->nodes[id]) >= loop->index) continue;
    fm_id sum =
        fm_graph_loop(graph, loop->index, fm_flow_settle(graph, inner[id]), loop->operands[1]);
    fm_flow share = {fm_graph_binary(graph, FM_OP_MUL, in.value, sum), in.guard};
    flows[id] = fm_flow_join(graph, flows[id], share);
  }
  free(inner);
  for (int i = first_read; i < self->reads->count && graph->status == FM_OK; i++) {
    leave_loop(self, loop, fm_flow_settle(graph, in), &self->reads->items[i]);
  }
}

static bool is_learned_read(const deriver *self, fm_id id, int depth) {
  const fm_node *node = &self->graph->nodes[id];
  return node->op == FM_OP_LOAD && self->learned[node->index] && fm_node_depth(node) == depth;
}

/* Gives d root / d id for each id up to the root, following only the nodes of the loop at `depth`.
 * The caller frees the array, which is NULL on failure. */
static fm_flow *derive(deriver *self, fm_id root, int depth) {
  fm_graph *graph = self->graph;
  fm_flow *flows = array_to(self, root, sizeof *flows);
  if (!flows) return NULL;
  for (fm_id id = 0; id <= root; id++) flows[id].value = FM_NO_NODE;
  if (graph->nodes[root].op != FM_OP_CONSTANT) flows[root].value = fm_graph_float(graph, 1);
  flows[root].guard = fm_graph_bool(graph, true);
  for (fm_id id = root; id >= 0; id--) {
    const fm_node node = graph->nodes[id];
    const fm_flow in = flows[id];
    if (in.value == FM_NO_NODE || fm_node_depth(&node) != depth) continue;
    if (node.op == FM_OP_SUM) through_loop(self, &node, in, flows);
    for (int k = 0; node.op != FM_OP_SUM && k < node.operand_count; k++) {
      fm_id operand = node.operands[k];
      const fm_node *source = &graph->nodes[operand];
      if (source->type != FM_TYPE_FLOAT || source->op == FM_OP_CONSTANT) continue;
      flows[operand] =
          fm_flow_join(graph, flows[operand], fm_flow_through(graph, &node, k, id, in));
    }
    flows[id].value = fm_flow_settle(graph, in);
  }
  for (fm_id id = 0; id <= root; id++) {
    if (flows[id].value != FM_NO_NODE && is_learned_read(self, id, depth))
      add_read(self, id, flows[id].value);
  }
  return flows;
}

fm_id fm_derive(fm_graph *graph, fm_id root, const bool *learned, fm_param_grads *reads) {
  if (root == FM_NO_NODE) return FM_NO_NODE;
  fm_flow *flows = derive(&(deriver){graph, learned, reads, 0}, root, -1);
  fm_id dscore = FM_NO_NODE;
  for (fm_id id = 0; flows && id <= root; id++) {
    const fm_node *node = &graph->nodes[id];
    if (node->op == FM_OP_INPUT && node->index == FM_INPUT_SCORE) dscore = flows[id].value;
  }
  free(flows);
  return dscore;
}
