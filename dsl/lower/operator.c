/* The types that each operator takes and gives, and the graph operations that it becomes. */
#include "dsl/lower/lower.h"

static const struct {
  const char *spelling;
  fm_op op;
  fm_type least; /* operands are converted to at least this */
  bool refuses_floats, swaps;
} operators[] = {
    [FM_PLUS] = {"+", FM_OP_ADD, .least = FM_TYPE_INT},
    [FM_MINUS] = {"-", FM_OP_SUB, .least = FM_TYPE_INT},
    [FM_TIMES] = {"*", FM_OP_MUL, .least = FM_TYPE_INT},
    [FM_DIVIDE] = {"/", FM_OP_DIV, .least = FM_TYPE_FLOAT},
    [FM_FLOOR_DIVIDE] = {"//", FM_OP_FLOOR_DIV, .least = FM_TYPE_INT},
    [FM_MODULO] = {"%", FM_OP_MOD, .least = FM_TYPE_INT},
    [FM_POWER] = {"**", FM_OP_POW, .least = FM_TYPE_FLOAT},
    [FM_SHIFT_LEFT] = {"<<", FM_OP_SHL, .least = FM_TYPE_INT, .refuses_floats = true},
    [FM_SHIFT_RIGHT] = {">>", FM_OP_SHR, .least = FM_TYPE_INT, .refuses_floats = true},
    [FM_BIT_AND] = {"&", FM_OP_AND, .refuses_floats = true},
    [FM_BIT_OR] = {"|", FM_OP_OR, .refuses_floats = true},
    [FM_BIT_XOR] = {"^", FM_OP_XOR, .refuses_floats = true},
    [FM_INVERT] = {"~", FM_OP_NOT, .refuses_floats = true},
    [FM_AND] = {"and", FM_OP_AND, .least = FM_TYPE_BOOL},
    [FM_OR] = {"or", FM_OP_OR, .least = FM_TYPE_BOOL},
    [FM_NOT] = {"not", FM_OP_NOT, .least = FM_TYPE_BOOL},
    [FM_LESS] = {"<", FM_OP_LT, .least = FM_TYPE_INT},
    [FM_LESS_EQUAL] = {"<=", FM_OP_LE, .least = FM_TYPE_INT},
    [FM_GREATER] = {">", FM_OP_LT, .least = FM_TYPE_INT, .swaps = true},
    [FM_GREATER_EQUAL] = {">=", FM_OP_LE, .least = FM_TYPE_INT, .swaps = true},
    [FM_EQUAL] = {"==", FM_OP_EQ, .least = FM_TYPE_INT},
    [FM_NOT_EQUAL] = {"!=", FM_OP_EQ, .least = FM_TYPE_INT},
};

const char *fm_operator_spelling(fm_operator op) { return operators[op].spelling; }

static fm_type wider(fm_type a, fm_type b) { return a > b ? a : b; }

fm_item fm_promoted_unary(fm_lowering *lowering, fm_op op, fm_type least, fm_item a) {
  fm_id operand = fm_convert(lowering, a, wider(least, a.type)).node;
  return fm_scalar(lowering, fm_graph_unary(lowering->graph, op, operand), a.constant, a.at);
}

fm_item fm_promoted_binary(fm_lowering *lowering, fm_op op, fm_type least, fm_item a, fm_item b) {
  fm_type type = wider(least, wider(a.type, b.type));
  fm_id left = fm_convert(lowering, a, type).node;
  fm_id right = fm_convert(lowering, b, type).node;
  return fm_scalar(lowering, fm_graph_binary(lowering->graph, op, left, right),
                   a.constant && b.constant, a.at);
}

static const char *float_advice(fm_operator op) {
  if (op == FM_BIT_XOR) return "for a power, write '**'";
  if (op == FM_BIT_AND || op == FM_BIT_OR)
    return "put brackets around each comparison, or use 'int(x)'";
  return "convert it with 'int(x)'";
}

static bool check_operand(fm_lowering *lowering, fm_operator op, fm_item item) {
  if (op == FM_AND) return fm_check_type(lowering, item, FM_TYPE_BOOL, "an operand of 'and'");
  if (op == FM_OR) return fm_check_type(lowering, item, FM_TYPE_BOOL, "an operand of 'or'");
  if (op == FM_NOT) return fm_check_type(lowering, item, FM_TYPE_BOOL, "the operand of 'not'");
  if (!fm_check_scalar(lowering, item)) return false;
  if (operators[op].refuses_floats && item.type == FM_TYPE_FLOAT) {
    FM_REJECT(lowering->source, item.at, "'%s' does not take a float; %s", operators[op].spelling,
              float_advice(op));
  }
  return true;
}

fm_item fm_apply_unary(fm_lowering *lowering, fm_operator op, fm_item a) {
  if (!check_operand(lowering, op, a)) return a;
  if (op == FM_PLUS) return fm_convert(lowering, a, wider(FM_TYPE_INT, a.type));
  if (op == FM_MINUS) return fm_promoted_unary(lowering, FM_OP_NEG, FM_TYPE_INT, a);
  return fm_promoted_unary(lowering, FM_OP_NOT, FM_TYPE_BOOL, a);
}

static fm_item int_power(fm_lowering *lowering, fm_item base, int64_t exponent) {
  fm_item result = fm_int_constant(lowering, 1, base.at);
  result.constant = base.constant;
  for (; exponent > 0; exponent /= 2) {
    fm_take_step(lowering, base.at);
    if (exponent % 2) result = fm_promoted_binary(lowering, FM_OP_MUL, FM_TYPE_INT, result, base);
    base = fm_promoted_binary(lowering, FM_OP_MUL, FM_TYPE_INT, base, base);
  }
  return result;
}

static fm_item power(fm_lowering *lowering, fm_item base, fm_item exponent) {
  bool of_ints = wider(base.type, exponent.type) != FM_TYPE_FLOAT;
  if (of_ints && fm_unroll_for(lowering, exponent)) return fm_unknown(base.at);
  if (exponent.constant) {
    int64_t whole = fm_constant_value(lowering, exponent).i;
    if (of_ints && whole >= 0) {
      return int_power(lowering, base, whole);
    }
    /* One product is rounded once, so it is the exact square's nearest float too. */
    if (fm_constant_value(lowering, fm_convert(lowering, exponent, FM_TYPE_FLOAT)).f == 2) {
      return fm_promoted_binary(lowering, FM_OP_MUL, FM_TYPE_FLOAT, base, base);
    }
  }
  return fm_promoted_binary(lowering, FM_OP_POW, FM_TYPE_FLOAT, base, exponent);
}

static void check_divisor(fm_lowering *lowering, fm_operator op, fm_item a, fm_item b) {
  if (lowering->unreached || wider(a.type, b.type) == FM_TYPE_FLOAT) return;
  if (b.constant && fm_constant_value(lowering, b).i == 0) {
    FM_REJECT(lowering->source, b.at, "this divisor of '%s' is always zero",
              operators[op].spelling);
  }
}

fm_item fm_apply_binary(fm_lowering *lowering, fm_operator op, fm_item a, fm_item b) {
  bool known = check_operand(lowering, op, a);
  if (!check_operand(lowering, op, b) || !known) return fm_unknown(a.at);
  if (op == FM_POWER) return power(lowering, a, b);
  if (op == FM_FLOOR_DIVIDE || op == FM_MODULO) check_divisor(lowering, op, a, b);
  bool swaps = operators[op].swaps;
  fm_item result = fm_promoted_binary(lowering, operators[op].op, operators[op].least,
                                      swaps ? b : a, swaps ? a : b);
  result.at = a.at;
  return op == FM_NOT_EQUAL ? fm_apply_unary(lowering, FM_NOT, result) : result;
}

fm_item fm_apply_select(fm_lowering *lowering, fm_item condition, fm_item then, fm_item otherwise) {
  bool known = fm_check_type(lowering, condition, FM_TYPE_BOOL, "a condition");
  known = fm_check_scalar(lowering, then) && known;
  if (!fm_check_scalar(lowering, otherwise) || !known) return fm_unknown(then.at);
  fm_type type = wider(then.type, otherwise.type);
  fm_id yes = fm_convert(lowering, then, type).node;
  fm_id no = fm_convert(lowering, otherwise, type).node;
  return fm_scalar(lowering, fm_graph_select(lowering->graph, condition.node, yes, no),
                   condition.constant && then.constant && otherwise.constant, then.at);
}
