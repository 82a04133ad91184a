/* The graph's builders: constant folding, and identities that keep every bit of the result. */
#include <math.h>

#include "dsl/ir/eval.h"
#include "dsl/ir/graph.h"

/* A rule gives its node's replacement, FM_NO_NODE on failure, or this. */
enum { NO_RULE = -2 };

static fm_id constant(fm_graph *graph, fm_type type, fm_value value) {
  return fm_graph_intern(graph, &(fm_node){.op = FM_OP_CONSTANT, .type = type, .value = value});
}

static bool is_constant(const fm_graph *graph, fm_id id) {
  return graph->nodes[id].op == FM_OP_CONSTANT;
}

/* For an int or a bool. */
static bool is_int(const fm_graph *graph, fm_id id, int64_t value) {
  return is_constant(graph, id) && graph->nodes[id].value.i == value;
}

static bool is_float(const fm_graph *graph, fm_id id, float value) {
  float held = graph->nodes[id].value.f;
  return is_constant(graph, id) && held == value && !signbit(held) == !signbit(value);
}

static fm_id unary_rule(fm_graph *graph, fm_op op, fm_id a) {
  fm_node inner = graph->nodes[a];
  if ((op == FM_OP_NEG || op == FM_OP_NOT) && inner.op == op) return inner.operands[0];
  if (op == FM_OP_ABS && inner.op == FM_OP_ABS) return a;
  if (op == FM_OP_ABS && inner.op == FM_OP_NEG) return fm_graph_unary(graph, op, inner.operands[0]);
  /* Not for floats, where NaN fails both comparisons. */
  if (op == FM_OP_NOT && (inner.op == FM_OP_LT || inner.op == FM_OP_LE) &&
      graph->nodes[inner.operands[0]].type != FM_TYPE_FLOAT) {
    fm_op opposite = inner.op == FM_OP_LT ? FM_OP_LE : FM_OP_LT;
    return fm_graph_binary(graph, opposite, inner.operands[1], inner.operands[0]);
  }
  return NO_RULE;
}

static fm_id equal_ints_rule(fm_graph *graph, const fm_node *node) {
  switch (node->op) {
    case FM_OP_MIN:
    case FM_OP_MAX:
    case FM_OP_AND:
    case FM_OP_OR:
      return node->operands[0];
    case FM_OP_SUB:
    case FM_OP_XOR:
    case FM_OP_MOD:
    case FM_OP_LT:
      return constant(graph, node->type, (fm_value){.i = 0});
    case FM_OP_LE:
    case FM_OP_EQ:
      return fm_graph_bool(graph, true);
    default:
      return NO_RULE;
  }
}

/* For ints and bools. */
static fm_id int_rule(fm_graph *graph, const fm_node *node) {
  fm_id a = node->operands[0];
  fm_id b = node->operands[1];
  if (a == b) return equal_ints_rule(graph, node);
  bool zero = is_int(graph, b, 0);
  bool one = is_int(graph, b, 1);
  bool all_bits = node->type == FM_TYPE_BOOL ? one : is_int(graph, b, -1);
  switch (node->op) {
    case FM_OP_ADD:
    case FM_OP_SUB:
    case FM_OP_SHL:
    case FM_OP_SHR:
      return zero ? a : NO_RULE;
    case FM_OP_MUL:
    case FM_OP_FLOOR_DIV:
      if (zero) return b;
      return one ? a : NO_RULE;
    case FM_OP_MOD:
      return zero || one ? fm_graph_int(graph, 0) : NO_RULE;
    case FM_OP_AND:
      if (zero) return b;
      return all_bits ? a : NO_RULE;
    case FM_OP_OR:
      if (zero) return a;
      return all_bits ? b : NO_RULE;
    case FM_OP_XOR:
      if (zero) return a;
      return all_bits ? fm_graph_unary(graph, FM_OP_NOT, a) : NO_RULE;
    default:
      return NO_RULE;
  }
}

static fm_id float_rule(const fm_graph *graph, const fm_node *node) {
  fm_id a = node->operands[0];
  fm_id b = node->operands[1];
  switch (node->op) {
    case FM_OP_ADD:
      return is_float(graph, b, -0.0F) ? a : NO_RULE; /* -0 + 0 is +0 */
    case FM_OP_SUB:
      return is_float(graph, b, 0) ? a : NO_RULE;
    case FM_OP_MUL:
    case FM_OP_DIV:
    case FM_OP_POW:
      return is_float(graph, b, 1) ? a : NO_RULE;
    case FM_OP_MIN:
    case FM_OP_MAX:
      return a == b ? a : NO_RULE;
    default:
      return NO_RULE;
  }
}

static fm_id select_rule(fm_graph *graph, const fm_node *node) {
  fm_id condition = node->operands[0];
  fm_id yes = node->operands[1];
  fm_id no = node->operands[2];
  if (yes == no || is_int(graph, condition, 1)) return yes;
  if (is_int(graph, condition, 0)) return no;
  if (graph->nodes[condition].op == FM_OP_NOT) {
    return fm_graph_select(graph, graph->nodes[condition].operands[0], no, yes);
  }
  if (node->type != FM_TYPE_BOOL) return NO_RULE;
  if (is_int(graph, yes, 1)) return fm_graph_binary(graph, FM_OP_OR, condition, no);
  if (is_int(graph, no, 0)) return fm_graph_binary(graph, FM_OP_AND, condition, yes);
  if (!is_constant(graph, yes) && !is_constant(graph, no)) return NO_RULE;
  fm_id opposite = fm_graph_unary(graph, FM_OP_NOT, condition);
  return is_constant(graph, yes) ? fm_graph_binary(graph, FM_OP_AND, opposite, no)
                                 : fm_graph_binary(graph, FM_OP_OR, opposite, yes);
}

/* A term that ignores the counter needs no loop, unless it is a float, whose sum rounds. */
static fm_id loop_rule(fm_graph *graph, const fm_node *node) {
  fm_id term = node->operands[0], count = node->operands[1];
  if (is_int(graph, count, 0)) return constant(graph, node->type, (fm_value){0});
  if (node->type == FM_TYPE_FLOAT || (graph->nodes[term].counters >> node->index & 1U))
    return NO_RULE;
  if (node->type == FM_TYPE_INT) return fm_graph_binary(graph, FM_OP_MUL, term, count);
  fm_id has_terms = fm_graph_binary(graph, FM_OP_LT, fm_graph_int(graph, 0), count);
  return fm_graph_binary(graph, FM_OP_AND, term, has_terms);
}

static fm_id simplify(fm_graph *graph, const fm_node *node) {
  if (fm_op_is_loop(node->op)) return loop_rule(graph, node);
  fm_type type = graph->nodes[node->operands[0]].type;
  fm_value values[FM_MAX_RANK] = {{0}};
  bool foldable = true;
  for (int k = 0; k < node->operand_count; k++) {
    foldable = foldable && is_constant(graph, node->operands[k]);
    values[k] = graph->nodes[node->operands[k]].value;
  }
  if (foldable && node->op == FM_OP_LOOKUP) {
    return constant(graph, node->type, fm_eval_lookup(node->value.table, values[0].i));
  }
  if (foldable) return constant(graph, node->type, fm_eval_op(node->op, type, values));
  if (node->op == FM_OP_SELECT) return select_rule(graph, node);
  if (node->operand_count == 1) return unary_rule(graph, node->op, node->operands[0]);
  return type == FM_TYPE_FLOAT ? float_rule(graph, node) : int_rule(graph, node);
}

static void order_operands(const fm_graph *graph, fm_node *node) {
  fm_id a = node->operands[0];
  fm_id b = node->operands[1];
  if (is_constant(graph, a) == is_constant(graph, b) ? a > b : is_constant(graph, a)) {
    node->operands[0] = b;
    node->operands[1] = a;
    if (node->index != FM_TIE_SHARED) node->index = FM_TIE_FIRST + FM_TIE_SECOND - node->index;
  }
}

fm_id fm_graph_add(fm_graph *graph, fm_node node) {
  if (graph->status != FM_OK) return FM_NO_NODE;
  if (node.op != FM_OP_LOAD && !fm_op_is_search(node.op)) node.operand_count = fm_op_arity(node.op);
  for (int k = 0; k < node.operand_count; k++) {
    if (node.operands[k] == FM_NO_NODE) return FM_NO_NODE;
  }
  if (fm_op_commutes(node.op)) order_operands(graph, &node);
  fm_id simpler = fm_op_arity(node.op) ? simplify(graph, &node) : NO_RULE;
  return simpler == NO_RULE ? fm_graph_intern(graph, &node) : simpler;
}

fm_id fm_graph_bool(fm_graph *graph, bool value) {
  return constant(graph, FM_TYPE_BOOL, (fm_value){.i = value});
}

fm_id fm_graph_int(fm_graph *graph, int64_t value) {
  return constant(graph, FM_TYPE_INT, (fm_value){.i = value});
}

fm_id fm_graph_float(fm_graph *graph, float value) {
  return constant(graph, FM_TYPE_FLOAT, (fm_value){.f = value});
}

fm_id fm_graph_input(fm_graph *graph, int input, fm_type type) {
  return fm_graph_intern(graph, &(fm_node){.op = FM_OP_INPUT, .type = type, .index = input});
}

fm_id fm_graph_unary(fm_graph *graph, fm_op op, fm_id a) {
  if (a == FM_NO_NODE) return FM_NO_NODE;
  fm_type type = graph->nodes[a].type;
  if (op == FM_OP_TO_INT || op == FM_OP_TO_FLOAT) {
    fm_type target = op == FM_OP_TO_INT ? FM_TYPE_INT : FM_TYPE_FLOAT;
    if (type == target) return a;
    if (type == FM_TYPE_BOOL && op == FM_OP_TO_FLOAT) a = fm_graph_unary(graph, FM_OP_TO_INT, a);
    type = target;
  }
  return fm_graph_add(graph, (fm_node){.op = op, .type = type, .operands = {a}});
}

fm_id fm_graph_binary(fm_graph *graph, fm_op op, fm_id a, fm_id b) {
  if (a == FM_NO_NODE) return FM_NO_NODE;
  bool compares = op == FM_OP_LT || op == FM_OP_LE || op == FM_OP_EQ;
  fm_type type = compares ? FM_TYPE_BOOL : graph->nodes[a].type;
  return fm_graph_add(graph, (fm_node){.op = op, .type = type, .operands = {a, b}});
}

fm_id fm_graph_select(fm_graph *graph, fm_id condition, fm_id then, fm_id otherwise) {
  if (then == FM_NO_NODE) return FM_NO_NODE;
  fm_node node = {.op = FM_OP_SELECT, .operands = {condition, then, otherwise}};
  node.type = graph->nodes[then].type;
  return fm_graph_add(graph, node);
}

fm_id fm_graph_counter(fm_graph *graph, int depth, fm_id count) {
  if (count == FM_NO_NODE) return FM_NO_NODE;
  int64_t most = is_constant(graph, count) ? graph->nodes[count].value.i : FM_MAX_LENGTH;
  return fm_graph_intern(graph, &(fm_node){FM_OP_COUNTER, FM_TYPE_INT, depth, .value.i = most});
}

fm_id fm_graph_loop(fm_graph *graph, int depth, fm_id term, fm_id count) {
  if (term == FM_NO_NODE) return FM_NO_NODE;
  fm_type type = graph->nodes[term].type;
  fm_op op = type == FM_TYPE_BOOL ? FM_OP_ANY : FM_OP_SUM;
  return fm_graph_add(graph, (fm_node){op, type, depth, .operands = {term, count}});
}
