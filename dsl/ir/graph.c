/* Stores the graph's nodes, each once. fold.c holds the builders that simplify them first. */
#include "dsl/ir/graph.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 64 };

static const struct {
  const char *name;
  int arity;
  bool commutes;
} operations[] = {
    [FM_OP_CONSTANT] = {"constant", 0, false},
    [FM_OP_INPUT] = {"input", 0, false},
    [FM_OP_PARAMETER] = {"parameter", 0, false},
    [FM_OP_LOAD] = {"load", 0, false},
    [FM_OP_TO_INT] = {"to_int", 1, false},
    [FM_OP_TO_FLOAT] = {"to_float", 1, false},
    [FM_OP_NEG] = {"neg", 1, false},
    [FM_OP_ABS] = {"abs", 1, false},
    [FM_OP_SIGN] = {"sign", 1, false},
    [FM_OP_ADD] = {"add", 2, true},
    [FM_OP_SUB] = {"sub", 2, false},
    [FM_OP_MUL] = {"mul", 2, true},
    [FM_OP_FLOOR_DIV] = {"floor_div", 2, false},
    [FM_OP_MOD] = {"mod", 2, false},
    [FM_OP_MIN] = {"min", 2, true},
    [FM_OP_MAX] = {"max", 2, true},
    [FM_OP_LT] = {"lt", 2, false},
    [FM_OP_LE] = {"le", 2, false},
    [FM_OP_EQ] = {"eq", 2, true},
    [FM_OP_NOT] = {"not", 1, false},
    [FM_OP_AND] = {"and", 2, true},
    [FM_OP_OR] = {"or", 2, true},
    [FM_OP_XOR] = {"xor", 2, true},
    [FM_OP_SHL] = {"shl", 2, false},
    [FM_OP_SHR] = {"shr", 2, false},
    [FM_OP_DIV] = {"div", 2, false},
    [FM_OP_POW] = {"pow", 2, false},
    [FM_OP_FLOOR] = {"floor", 1, false},
    [FM_OP_CEIL] = {"ceil", 1, false},
    [FM_OP_ROUND] = {"round", 1, false},
    [FM_OP_EXP] = {"exp", 1, false},
    [FM_OP_EXP2] = {"exp2", 1, false},
    [FM_OP_LOG] = {"log", 1, false},
    [FM_OP_LOG2] = {"log2", 1, false},
    [FM_OP_LOG1P] = {"log1p", 1, false},
    [FM_OP_SQRT] = {"sqrt", 1, false},
    [FM_OP_RSQRT] = {"rsqrt", 1, false},
    [FM_OP_TANH] = {"tanh", 1, false},
    [FM_OP_SIGMOID] = {"sigmoid", 1, false},
    [FM_OP_SIN] = {"sin", 1, false},
    [FM_OP_COS] = {"cos", 1, false},
    [FM_OP_ERF] = {"erf", 1, false},
    [FM_OP_SELECT] = {"select", 3, false},
    [FM_OP_SIZE] = {"size", 0, false},
    [FM_OP_LOOKUP] = {"lookup", 1, false},
    [FM_OP_SEARCH_LEFT] = {"search_left", 0, false},
    [FM_OP_SEARCH_RIGHT] = {"search_right", 0, false},
    [FM_OP_BIT_LENGTH] = {"bit_length", 1, false},
    [FM_OP_ATAN] = {"atan", 1, false},
    [FM_OP_ATAN2] = {"atan2", 2, false},
    [FM_OP_DETACH] = {"detach", 1, false},
    [FM_OP_COUNTER] = {"counter", 0, false},
    [FM_OP_SUM] = {"sum", 2, false},
    [FM_OP_ANY] = {"any", 2, false},
};

_Static_assert(sizeof operations / sizeof *operations == FM_OP_COUNT, "each operation has a row");

const char *fm_op_name(fm_op op) { return operations[op].name; }

int fm_op_arity(fm_op op) { return operations[op].arity; }

bool fm_op_commutes(fm_op op) { return operations[op].commutes; }

/* Clears whatever the operation does not use, so that equal nodes have equal fields. */
static fm_node normalise(const fm_node *node) {
  fm_node clean = {.op = node->op, .type = node->type, .operand_count = node->operand_count};
  memcpy(clean.operands, node->operands, (size_t)node->operand_count * sizeof(fm_id));
  fm_op op = node->op;
  if (op == FM_OP_CONSTANT && node->type == FM_TYPE_FLOAT) {
    clean.value.f = node->value.f;
  } else if (op == FM_OP_CONSTANT || op == FM_OP_SIZE || op == FM_OP_LOOKUP ||
             op == FM_OP_COUNTER) {
    clean.value = node->value;
  }
  bool has_index = op == FM_OP_INPUT || op == FM_OP_MIN || op == FM_OP_MAX || op == FM_OP_COUNTER ||
                   fm_op_is_bound(op) || fm_op_is_loop(op);
  if (has_index) clean.index = node->index;
  return clean;
}

static unsigned own_uses(const fm_node *node) {
  if (node->op == FM_OP_INPUT) return node->index < FM_INPUT_COUNT ? 1U << node->index : 0;
  if (node->op == FM_OP_PARAMETER) return FM_USES_PARAMETER;
  if (node->op == FM_OP_SIZE) return FM_USES_SIZE;
  if (fm_op_is_bound(node->op)) return FM_USES_TENSOR;
  return fm_op_is_loop(node->op) ? FM_USES_LOOP : 0;
}

static fm_status find_dependence(fm_graph *graph, fm_node *node) {
  node->uses = own_uses(node);
  if (node->op == FM_OP_COUNTER) node->counters = 1U << node->index;
  for (int k = 0; k < node->operand_count; k++) {
    node->uses |= graph->nodes[node->operands[k]].uses;
    node->counters |= graph->nodes[node->operands[k]].counters;
  }
  if (!fm_op_is_loop(node->op)) return FM_OK;
  node->counters &= ~(1U << node->index);
  return fm_graph_list_body(graph, node);
}

static bool equal(const fm_node *a, const fm_node *b) {
  return a->op == b->op && a->type == b->type && a->index == b->index &&
         a->operand_count == b->operand_count && a->value.i == b->value.i &&
         memcmp(a->operands, b->operands, sizeof a->operands) == 0;
}

static uint64_t mix(uint64_t hash, int64_t field) {
  hash = (hash ^ (uint64_t)field) * 0x9e3779b97f4a7c15U;
  return hash ^ hash >> 32;
}

/* The slot that holds the node, or the empty one where it belongs. */
static fm_id *find_slot(const fm_graph *graph, const fm_node *node) {
  uint64_t hash = mix(mix(mix(mix(0, node->op), node->value.i), node->type), node->index);
  for (int k = 0; k < node->operand_count; k++) hash = mix(hash, node->operands[k]);
  for (;; hash++) {
    fm_id *slot = &graph->table[hash & (uint64_t)(graph->table_size - 1)];
    if (*slot == FM_NO_NODE || equal(&graph->nodes[*slot], node)) return slot;
  }
}

static fm_status grow(fm_graph *graph) {
  if (graph->count >= FM_MAX_NODES) return FM_ERROR_LIMIT;
  int capacity = graph->capacity ? 2 * graph->capacity : FIRST_CAPACITY;
  fm_node *nodes = realloc(graph->nodes, (size_t)capacity * sizeof *nodes);
  if (!nodes) return FM_ERROR_MEMORY;
  graph->nodes = nodes;
  size_t table_bytes = 2 * (size_t)capacity * sizeof(fm_id);
  fm_id *table = malloc(table_bytes);
  if (!table) return FM_ERROR_MEMORY;
  free(graph->table);
  graph->table = memset(table, FM_NO_NODE, table_bytes);
  graph->table_size = 2 * capacity;
  graph->capacity = capacity;
  for (fm_id id = 0; id < graph->count; id++) *find_slot(graph, &nodes[id]) = id;
  return FM_OK;
}

fm_id fm_graph_intern(fm_graph *graph, const fm_node *node) {
  fm_node clean = normalise(node);
  if (graph->status == FM_OK && graph->count == graph->capacity) graph->status = grow(graph);
  if (graph->status != FM_OK) return FM_NO_NODE;
  fm_id *slot = find_slot(graph, &clean);
  if (*slot == FM_NO_NODE) {
    graph->status = find_dependence(graph, &clean);
    if (graph->status != FM_OK) return FM_NO_NODE;
    graph->nodes[graph->count] = clean;
    *slot = graph->count++;
  }
  return *slot;
}

void fm_graph_mark_operands(const fm_graph *graph, bool *live) {
  for (fm_id id = graph->count - 1; id >= 0; id--) {
    const fm_node *node = &graph->nodes[id];
    for (int k = 0; live[id] && k < node->operand_count; k++) live[node->operands[k]] = true;
  }
}

void fm_graph_free(fm_graph *graph) {
  free(graph->nodes);
  free(graph->bodies);
  free(graph->table);
  *graph = (fm_graph){0};
}
