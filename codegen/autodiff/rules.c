#include "codegen/autodiff/rules.h"

#include <math.h>

static fm_id times(fm_graph *graph, fm_id a, fm_id b) {
  return fm_graph_binary(graph, FM_OP_MUL, a, b);
}

static fm_id scaled(fm_graph *graph, fm_id a, double factor) {
  return times(graph, a, fm_graph_float(graph, (float)factor));
}

static fm_id over(fm_graph *graph, fm_id a, fm_id b) {
  return fm_graph_binary(graph, FM_OP_DIV, a, b);
}

static fm_id negated(fm_graph *graph, fm_id a) { return fm_graph_unary(graph, FM_OP_NEG, a); }

static fm_id one_minus(fm_graph *graph, fm_id a) {
  return fm_graph_binary(graph, FM_OP_SUB, fm_graph_float(graph, 1), a);
}

static fm_id plus(fm_graph *graph, fm_id a, float constant) {
  return fm_graph_binary(graph, FM_OP_ADD, a, fm_graph_float(graph, constant));
}

static fm_id is_zero(fm_graph *graph, fm_id a) {
  return fm_graph_binary(graph, FM_OP_EQ, a, fm_graph_float(graph, 0));
}

static fm_flow only_if(fm_graph *graph, fm_flow in, fm_id condition) {
  return (fm_flow){in.value, fm_graph_binary(graph, FM_OP_AND, in.guard, condition)};
}

static fm_flow unless(fm_graph *graph, fm_flow in, fm_id condition) {
  return only_if(graph, in, fm_graph_unary(graph, FM_OP_NOT, condition));
}

fm_id fm_flow_settle(fm_graph *graph, fm_flow in) {
  return fm_graph_select(graph, in.guard, in.value, fm_graph_float(graph, 0));
}

fm_flow fm_flow_join(fm_graph *graph, fm_flow a, fm_flow b) {
  if (a.value == FM_NO_NODE) return b;
  if (b.value == FM_NO_NODE) return a;
  if (a.guard == b.guard) {
    return (fm_flow){fm_graph_binary(graph, FM_OP_ADD, a.value, b.value), a.guard};
  }
  fm_id first = fm_flow_settle(graph, a), second = fm_flow_settle(graph, b);
  fm_id sum = fm_graph_binary(graph, FM_OP_ADD, first, second);
  return (fm_flow){sum, fm_graph_binary(graph, FM_OP_OR, a.guard, b.guard)};
}

/* The adjoint of operand k, given that of y, whose node this is. */
static fm_id chain_rule(fm_graph *graph, const fm_node *node, int k, fm_id y, fm_id adjoint) {
  const fm_id x = node->operands[k], other = node->operands[!k];
  switch (node->op) {
    case FM_OP_ADD:
      return adjoint;
    case FM_OP_SUB:
      return k ? negated(graph, adjoint) : adjoint;
    case FM_OP_MUL:
      return times(graph, adjoint, other);
    case FM_OP_DIV:
      return k ? negated(graph, times(graph, over(graph, adjoint, x), y))
               : over(graph, adjoint, other);
    case FM_OP_MOD:
      if (!k) return adjoint;
      return negated(graph,
                     times(graph, adjoint, fm_graph_binary(graph, FM_OP_FLOOR_DIV, other, x)));
    case FM_OP_NEG:
      return negated(graph, adjoint);
    case FM_OP_ABS:
      return times(graph, adjoint, fm_graph_unary(graph, FM_OP_SIGN, x));
    case FM_OP_EXP:
      return times(graph, adjoint, y);
    case FM_OP_EXP2:
      return times(graph, adjoint, scaled(graph, y, M_LN2));
    case FM_OP_LOG:
      return over(graph, adjoint, x);
    case FM_OP_LOG2:
      return over(graph, adjoint, scaled(graph, x, M_LN2));
    case FM_OP_LOG1P:
      return over(graph, adjoint, plus(graph, x, 1));
    case FM_OP_SQRT:
      return over(graph, adjoint, scaled(graph, y, 2));
    case FM_OP_RSQRT:
      return times(graph, adjoint, scaled(graph, times(graph, times(graph, y, y), y), -0.5));
    case FM_OP_TANH:
      return times(graph, adjoint, one_minus(graph, times(graph, y, y)));
    case FM_OP_SIGMOID:
      return times(graph, adjoint, times(graph, y, one_minus(graph, y)));
    case FM_OP_SIN:
      return times(graph, adjoint, fm_graph_unary(graph, FM_OP_COS, x));
    case FM_OP_COS:
      return negated(graph, times(graph, adjoint, fm_graph_unary(graph, FM_OP_SIN, x)));
    case FM_OP_ERF: {
      fm_id bell = fm_graph_unary(graph, FM_OP_EXP, negated(graph, times(graph, x, x)));
      return times(graph, adjoint, scaled(graph, bell, M_2_SQRTPI));
    }
    case FM_OP_ATAN:
      return over(graph, adjoint, plus(graph, times(graph, x, x), 1));
    case FM_OP_ATAN2: {
      fm_id square =
          fm_graph_binary(graph, FM_OP_ADD, times(graph, x, x), times(graph, other, other));
      fm_id slope = over(graph, k ? negated(graph, other) : other, square);
      return times(graph, adjoint, fm_graph_select(graph, is_zero(graph, square), square, slope));
    }
    case FM_OP_DETACH:
    /* derivative.c goes through its term. */
    case FM_OP_SUM:
    /* These need a guard too, which fm_flow_through() gives them. */
    case FM_OP_SELECT:
    case FM_OP_MIN:
    case FM_OP_MAX:
    case FM_OP_POW:
    /* These are steps, or neither take nor give a float. */
    case FM_OP_CONSTANT:
    case FM_OP_INPUT:
    case FM_OP_PARAMETER:
    case FM_OP_LOAD:
    case FM_OP_TO_INT:
    case FM_OP_TO_FLOAT:
    case FM_OP_SIGN:
    case FM_OP_FLOOR_DIV:
    case FM_OP_LT:
    case FM_OP_LE:
    case FM_OP_EQ:
    case FM_OP_NOT:
    case FM_OP_AND:
    case FM_OP_OR:
    case FM_OP_XOR:
    case FM_OP_SHL:
    case FM_OP_SHR:
    case FM_OP_FLOOR:
    case FM_OP_CEIL:
    case FM_OP_ROUND:
    case FM_OP_SIZE:
    case FM_OP_LOOKUP:
    case FM_OP_SEARCH_LEFT:
    case FM_OP_SEARCH_RIGHT:
    case FM_OP_BIT_LENGTH:
    case FM_OP_COUNTER:
    case FM_OP_ANY:
    case FM_OP_COUNT:
      break;
  }
  return FM_NO_NODE;
}

static fm_flow through_extremum(fm_graph *graph, const fm_node *node, int k, fm_flow in) {
  fm_id own = node->operands[k], other = node->operands[1 - k];
  bool loses_ties = node->index == (k ? FM_TIE_FIRST : FM_TIE_SECOND);
  if (node->index == FM_TIE_SHARED) {
    fm_id half = scaled(graph, in.value, 0.5);
    in.value = fm_graph_select(graph, fm_graph_binary(graph, FM_OP_EQ, own, other), half, in.value);
  }
  bool is_min = node->op == FM_OP_MIN;
  return only_if(graph, in,
                 fm_graph_binary(graph, loses_ties ? FM_OP_LT : FM_OP_LE, is_min ? own : other,
                                 is_min ? other : own));
}

/* x ** 0 is flat in x, and 0 ** p is flat in p for p >= 0, where the formulas would give NaN. */
static fm_flow through_power(fm_graph *graph, const fm_node *node, int k, fm_id y, fm_flow in) {
  fm_id base = node->operands[0], exponent = node->operands[1];
  if (k == 0) {
    fm_id lower = fm_graph_binary(graph, FM_OP_POW, base, plus(graph, exponent, -1));
    in.value = times(graph, in.value, times(graph, exponent, lower));
    return unless(graph, in, is_zero(graph, exponent));
  }
  in.value = times(graph, in.value, times(graph, y, fm_graph_unary(graph, FM_OP_LOG, base)));
  fm_id not_negative = fm_graph_binary(graph, FM_OP_LE, fm_graph_float(graph, 0), exponent);
  return unless(graph, in, fm_graph_binary(graph, FM_OP_AND, is_zero(graph, base), not_negative));
}

fm_flow fm_flow_through(fm_graph *graph, const fm_node *node, int k, fm_id y, fm_flow in) {
  if (node->op == FM_OP_SELECT) return (k == 1 ? only_if : unless)(graph, in, node->operands[0]);
  if (node->op == FM_OP_MIN || node->op == FM_OP_MAX) return through_extremum(graph, node, k, in);
  if (node->op == FM_OP_POW) return through_power(graph, node, k, y, in);
  return (fm_flow){chain_rule(graph, node, k, y, in.value), in.guard};
}
