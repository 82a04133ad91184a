/* The interval rule of each operation. A rule holds under a condition that is tested for each tile,
 * such as that nothing wraps, and falls back on the static range where that fails. */
#include "codegen/analysis/interval.h"

#include <math.h>

static fm_id truth(fm_work *work, bool value) { return fm_graph_bool(&work->graph, value); }
static fm_id both(fm_work *work, fm_id a, fm_id b) { return fm_op2(work, FM_OP_AND, a, b); }
static fm_id either(fm_work *work, fm_id a, fm_id b) { return fm_op2(work, FM_OP_OR, a, b); }
static fm_id at_most(fm_work *work, fm_id a, fm_id b) { return fm_op2(work, FM_OP_LE, a, b); }
static fm_type type_of(const fm_work *work, fm_id id) { return fm_work_node(work, id).type; }

static fm_id least(fm_work *work, fm_id a, fm_id b) {
  return a == b ? a : fm_op2(work, type_of(work, a) == FM_TYPE_BOOL ? FM_OP_AND : FM_OP_MIN, a, b);
}

static fm_id greatest(fm_work *work, fm_id a, fm_id b) {
  return a == b ? a : fm_op2(work, type_of(work, a) == FM_TYPE_BOOL ? FM_OP_OR : FM_OP_MAX, a, b);
}

static fm_id constant(fm_work *work, fm_type type, fm_value value) {
  if (type == FM_TYPE_FLOAT) return fm_float(work, value.f);
  return type == FM_TYPE_INT ? fm_int(work, value.i) : truth(work, value.i != 0);
}

static fm_id zero_like(fm_work *work, fm_id id) {
  return constant(work, type_of(work, id), (fm_value){0});
}

fm_interval fm_interval_between(fm_work *work, fm_id low, fm_id high) {
  if (type_of(work, low) == FM_TYPE_FLOAT) {
    return (fm_interval){low, high, at_most(work, low, high), false};
  }
  return (fm_interval){low, high, truth(work, true), low == high};
}

fm_interval fm_interval_point(fm_work *work, fm_id value) {
  fm_interval result = fm_interval_between(work, value, value);
  result.point = true;
  return result;
}

fm_interval fm_interval_static(fm_work *work, fm_id id) {
  fm_type type = type_of(work, id);
  fm_range range = fm_work_facts(work, id).range;
  return (fm_interval){constant(work, type, range.low), constant(work, type, range.high),
                       truth(work, !range.may_be_nan), false};
}

static fm_interval choose(fm_work *work, fm_id condition, fm_interval a, fm_interval b) {
  fm_graph *graph = &work->graph;
  return (fm_interval){fm_graph_select(graph, condition, a.low, b.low),
                       fm_graph_select(graph, condition, a.high, b.high),
                       fm_graph_select(graph, condition, a.known, b.known), false};
}

static fm_interval provided(fm_work *work, fm_id id, fm_id condition, fm_interval rule) {
  return choose(work, condition, rule, fm_interval_static(work, id));
}

static fm_id lies_within(fm_work *work, fm_interval a, int64_t low, int64_t high) {
  if (fm_range_within(fm_work_facts(work, a.low).range, low, high) &&
      fm_range_within(fm_work_facts(work, a.high).range, low, high)) {
    return truth(work, true);
  }
  return both(work, at_most(work, fm_int(work, low), a.low),
              at_most(work, a.high, fm_int(work, high)));
}

static fm_id is_point(fm_work *work, fm_interval a) {
  if (a.point) return truth(work, true);
  if (type_of(work, a.low) == FM_TYPE_BOOL) {
    return either(work, a.low, fm_op1(work, FM_OP_NOT, a.high));
  }
  return fm_op2(work, FM_OP_EQ, a.low, a.high);
}

static fm_id excludes_zero(fm_work *work, fm_interval a) {
  fm_id zero = zero_like(work, a.low);
  return either(work, fm_op2(work, FM_OP_LT, zero, a.low), fm_op2(work, FM_OP_LT, a.high, zero));
}

static fm_interval rising(fm_work *work, fm_op op, fm_interval a) {
  return fm_interval_between(work, fm_op1(work, op, a.low), fm_op1(work, op, a.high));
}

static fm_interval reversed(fm_interval a) {
  return (fm_interval){a.high, a.low, a.known, a.point};
}

static fm_interval rising_in_both(fm_work *work, fm_op op, fm_interval a, fm_interval b) {
  return fm_interval_between(work, fm_op2(work, op, a.low, b.low),
                             fm_op2(work, op, a.high, b.high));
}

static bool is_natural_point(fm_work *work, fm_interval a) {
  return a.point && type_of(work, a.low) == FM_TYPE_INT &&
         fm_work_facts(work, a.low).range.low.i >= 0;
}

/* For a product, quotient or shift: monotone in each operand, in a direction that signs decide. */
static fm_interval corners(fm_work *work, fm_op op, fm_interval a, fm_interval b) {
  if (is_natural_point(work, b) || (op == FM_OP_MUL && is_natural_point(work, a))) {
    return rising_in_both(work, op, a, b);
  }
  fm_id low = fm_op2(work, op, a.low, b.low);
  fm_id high = low;
  for (int corner = 1; corner < 4; corner++) {
    if ((corner & 1 && a.point) || (corner & 2 && b.point)) continue;
    fm_id value = fm_op2(work, op, corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low);
    low = least(work, low, value);
    high = greatest(work, high, value);
  }
  return fm_interval_between(work, low, high);
}

static fm_interval absolute(fm_work *work, fm_interval a) {
  fm_id nearest = greatest(work, a.low, fm_op1(work, FM_OP_NEG, a.high));
  return fm_interval_between(work, greatest(work, nearest, zero_like(work, a.low)),
                             greatest(work, a.high, fm_op1(work, FM_OP_NEG, a.low)));
}

/* How an operation moves with its operands, where nothing wraps and nothing is NaN. */
typedef enum trend {
  RISES,
  FALLS,
  RISES_ROUGHLY, /* to within its last places, as a transcendental function does */
  FALLS_ROUGHLY,
  RISES_IN_BOTH,
  RISES_AND_FALLS,
  FALLS_AND_RISES,
  FOLLOWS_SIGNS,
  MAGNITUDE,
  EQUALITY,
  NO_TREND /* it has a rule of its own below, or else only its static range */
} trend;

static trend trend_of(fm_op op) {
  switch (op) {
    case FM_OP_TO_INT:
    case FM_OP_TO_FLOAT:
    case FM_OP_SIGN:
    case FM_OP_FLOOR:
    case FM_OP_CEIL:
    case FM_OP_ROUND:
    case FM_OP_SQRT:
    case FM_OP_BIT_LENGTH:
    case FM_OP_DETACH:
      return RISES;
    case FM_OP_NEG:
    case FM_OP_NOT:
      return FALLS;
    case FM_OP_EXP:
    case FM_OP_EXP2:
    case FM_OP_LOG:
    case FM_OP_LOG2:
    case FM_OP_LOG1P:
    case FM_OP_TANH:
    case FM_OP_SIGMOID:
    case FM_OP_ERF:
    case FM_OP_ATAN:
      return RISES_ROUGHLY;
    case FM_OP_RSQRT:
      return FALLS_ROUGHLY;
    case FM_OP_ADD:
    case FM_OP_MIN:
    case FM_OP_MAX:
    case FM_OP_AND:
    case FM_OP_OR:
      return RISES_IN_BOTH;
    case FM_OP_SUB:
      return RISES_AND_FALLS;
    case FM_OP_LT:
    case FM_OP_LE:
      return FALLS_AND_RISES;
    case FM_OP_MUL:
    case FM_OP_DIV:
    case FM_OP_FLOOR_DIV:
    case FM_OP_SHL:
    case FM_OP_SHR:
      return FOLLOWS_SIGNS;
    case FM_OP_ABS:
      return MAGNITUDE;
    case FM_OP_EQ:
      return EQUALITY;
    case FM_OP_CONSTANT:
    case FM_OP_INPUT:
    case FM_OP_PARAMETER:
    case FM_OP_LOAD:
    case FM_OP_MOD:
    case FM_OP_XOR:
    case FM_OP_POW:
    case FM_OP_SIN:
    case FM_OP_COS:
    case FM_OP_SELECT:
    case FM_OP_SIZE:
    case FM_OP_LOOKUP:
    case FM_OP_SEARCH_LEFT:
    case FM_OP_SEARCH_RIGHT:
    case FM_OP_ATAN2:
    case FM_OP_COUNTER:
    case FM_OP_SUM:
    case FM_OP_ANY:
    case FM_OP_COUNT:
      break;
  }
  return NO_TREND;
}

/* The rules that ints, floats and bools share. */
static fm_interval ordered_rule(fm_work *work, fm_id id, fm_op op, fm_interval a, fm_interval b) {
  switch (trend_of(op)) {
    case RISES:
    case RISES_ROUGHLY:
      return rising(work, op, a);
    case FALLS:
    case FALLS_ROUGHLY:
      return rising(work, op, reversed(a));
    case RISES_IN_BOTH:
      return rising_in_both(work, op, a, b);
    case RISES_AND_FALLS:
      return rising_in_both(work, op, a, reversed(b));
    case FALLS_AND_RISES:
      return rising_in_both(work, op, reversed(a), b);
    case FOLLOWS_SIGNS:
      return corners(work, op, a, b);
    case MAGNITUDE:
      return absolute(work, a);
    case EQUALITY:
      return fm_interval_between(
          work, both(work, at_most(work, a.high, b.low), at_most(work, b.high, a.low)),
          both(work, at_most(work, a.low, b.high), at_most(work, b.low, a.high)));
    case NO_TREND:
      break;
  }
  return fm_interval_static(work, id);
}

static fm_id is_finite(fm_work *work, fm_interval a) {
  return both(work, fm_op2(work, FM_OP_LT, fm_float(work, -INFINITY), a.low),
              fm_op2(work, FM_OP_LT, a.high, fm_float(work, INFINITY)));
}

static fm_id pad(fm_work *work, fm_op direction, fm_id bound) {
  fm_id share = fm_op2(work, FM_OP_MUL, fm_op1(work, FM_OP_ABS, bound), fm_float(work, 0x1p-18F));
  return fm_op2(work, direction, bound, fm_op2(work, FM_OP_ADD, share, fm_float(work, 0x1p-120F)));
}

static fm_interval float_rule(fm_work *work, fm_id id, fm_op op, fm_interval a, fm_interval b) {
  trend moves = trend_of(op);
  if (moves == NO_TREND || op == FM_OP_FLOOR_DIV) return fm_interval_static(work, id);
  fm_interval rule = ordered_rule(work, id, op, a, b);
  if (moves == RISES_ROUGHLY || moves == FALLS_ROUGHLY) {
    rule =
        fm_interval_between(work, pad(work, FM_OP_SUB, rule.low), pad(work, FM_OP_ADD, rule.high));
  }
  fm_id holds = both(work, both(work, a.known, b.known), rule.known);
  /* With infinite operands, NaN can arise between the corners. */
  if (op == FM_OP_ADD || op == FM_OP_SUB || op == FM_OP_MUL || op == FM_OP_DIV) {
    holds = both(work, holds, is_finite(work, rule));
  }
  if (op == FM_OP_DIV || op == FM_OP_RSQRT) holds = both(work, holds, excludes_zero(work, b));
  return provided(work, id, holds, rule);
}

/* Within one period a remainder rises with the dividend. */
static fm_interval remainder_rule(fm_work *work, fm_interval a, fm_interval b) {
  fm_id one_period = fm_op2(work, FM_OP_EQ, fm_op2(work, FM_OP_FLOOR_DIV, a.low, b.low),
                            fm_op2(work, FM_OP_FLOOR_DIV, a.high, b.low));
  fm_id one = fm_int(work, 1);
  fm_interval period =
      fm_interval_between(work, fm_op2(work, FM_OP_ADD, least(work, b.low, fm_int(work, -1)), one),
                          fm_op2(work, FM_OP_SUB, greatest(work, b.high, one), one));
  return choose(work, both(work, is_point(work, b), one_period),
                rising_in_both(work, FM_OP_MOD, a, b), period);
}

static bool clears_low_bits(const fm_work *work, fm_interval a) {
  fm_node node = fm_work_node(work, a.low);
  return a.point && node.op == FM_OP_CONSTANT && node.value.i > INT64_MIN &&
         fm_is_power_of_two(-node.value.i);
}

static fm_interval bitwise_rule(fm_work *work, fm_id id, fm_op op, fm_interval a, fm_interval b) {
  if (op == FM_OP_AND && (clears_low_bits(work, a) || clears_low_bits(work, b))) {
    return rising_in_both(work, op, a, b);
  }
  fm_id low = fm_int(work, 0);
  if (op == FM_OP_OR) low = greatest(work, a.low, b.low);
  if (op == FM_OP_XOR) low = absolute(work, rising_in_both(work, FM_OP_SUB, a, reversed(b))).low;
  fm_id high = fm_op2(work, op == FM_OP_AND ? FM_OP_MIN : FM_OP_ADD, a.high, b.high);
  fm_id natural =
      both(work, lies_within(work, a, 0, INT64_MAX / 2), lies_within(work, b, 0, INT64_MAX / 2));
  return provided(work, id, natural, fm_interval_between(work, low, high));
}

static fm_interval int_rule(fm_work *work, fm_id id, fm_op op, fm_interval a, fm_interval b) {
  if (op == FM_OP_MOD) return remainder_rule(work, a, b);
  if (op == FM_OP_AND || op == FM_OP_OR || op == FM_OP_XOR) return bitwise_rule(work, id, op, a, b);
  fm_id holds = truth(work, true);
  if (op == FM_OP_SHL || fm_work_facts(work, id).range.wraps) {
    int64_t limit = op == FM_OP_MUL || op == FM_OP_SHL ? INT32_MAX : INT64_MAX / 2;
    holds = both(work, lies_within(work, a, -limit, limit), lies_within(work, b, -limit, limit));
  }
  if (op == FM_OP_FLOOR_DIV) holds = both(work, holds, excludes_zero(work, b));
  if (op == FM_OP_SHL || op == FM_OP_SHR) {
    holds = both(work, holds, lies_within(work, b, 0, op == FM_OP_SHL ? 31 : 63));
  }
  return provided(work, id, holds, ordered_rule(work, id, op, a, b));
}

static fm_interval select_rule(fm_work *work, fm_interval condition, fm_interval a, fm_interval b) {
  if (condition.point) return choose(work, condition.low, a, b);
  fm_interval hull = {least(work, a.low, b.low), greatest(work, a.high, b.high),
                      both(work, a.known, b.known), false};
  return choose(work, condition.low, a, choose(work, condition.high, hull, b));
}

/* A binary search rises with its value, whether or not the row is sorted. */
static fm_interval search_rule(fm_work *work, fm_id id, fm_node at_low,
                               const fm_interval *intervals) {
  fm_node node = fm_work_node(work, id), at_high = at_low;
  int last = node.operand_count - 1;
  fm_interval value = intervals[node.operands[last]];
  fm_id holds = value.known;
  for (int i = 0; i < last; i++)
    holds = both(work, holds, is_point(work, intervals[node.operands[i]]));
  at_high.operands[last] = value.high;
  fm_id low = fm_graph_add(&work->graph, at_low);
  return provided(work, id, holds,
                  fm_interval_between(work, low, fm_graph_add(&work->graph, at_high)));
}

/* Loops over the bounds of the terms. Even a rounded sum rises with each of them. */
static fm_interval loop_rule(fm_work *work, fm_id id, fm_interval term, fm_interval count) {
  fm_node node = fm_work_node(work, id);
  if (!count.point) return fm_interval_static(work, id);
  fm_graph *graph = &work->graph;
  fm_id holds = truth(work, true);
  if (node.type == FM_TYPE_FLOAT) {
    holds = term.known;
  } else if (fm_work_facts(work, id).range.wraps) {
    holds = lies_within(work, term, INT32_MIN, INT32_MAX);
  }
  holds = fm_op1(work, FM_OP_NOT,
                 fm_graph_loop(graph, node.index, fm_op1(work, FM_OP_NOT, holds), count.low));
  fm_id low = fm_graph_loop(graph, node.index, term.low, count.low);
  fm_interval rule =
      fm_interval_between(work, low, fm_graph_loop(graph, node.index, term.high, count.low));
  if (node.type == FM_TYPE_FLOAT)
    holds = both(work, holds, both(work, rule.known, is_finite(work, rule)));
  return provided(work, id, holds, rule);
}

fm_interval fm_interval_of(fm_work *work, fm_id id, const fm_interval *intervals) {
  fm_node node = fm_work_node(work, id);
  fm_node at_low = node;
  bool all_points = true;
  for (int i = 0; i < node.operand_count; i++) {
    at_low.operands[i] = intervals[node.operands[i]].low;
    all_points = all_points && intervals[node.operands[i]].point;
  }
  if (all_points) return fm_interval_point(work, fm_graph_add(&work->graph, at_low));

  fm_type from = type_of(work, node.operands[0]);
  fm_interval a = intervals[node.operands[0]];
  fm_interval b = intervals[node.operands[node.operand_count - 1]];
  if (node.op == FM_OP_SELECT) return select_rule(work, a, intervals[node.operands[1]], b);
  if (fm_op_is_search(node.op)) return search_rule(work, id, at_low, intervals);
  if (fm_op_is_loop(node.op)) return loop_rule(work, id, a, b);
  if (from == FM_TYPE_FLOAT) return float_rule(work, id, node.op, a, b);
  if (from == FM_TYPE_BOOL && node.op != FM_OP_XOR) return ordered_rule(work, id, node.op, a, b);

  bool has_rule = from == FM_TYPE_INT && node.op != FM_OP_LOAD && node.op != FM_OP_LOOKUP;
  fm_interval rule = has_rule ? int_rule(work, id, node.op, a, b) : fm_interval_static(work, id);
  if (has_rule && node.op != FM_OP_AND && node.op != FM_OP_OR && node.op != FM_OP_XOR) return rule;
  /* These rules are loose, but the operands may turn out to be single values in a tile. */
  fm_id single = truth(work, true);
  for (int i = 0; i < node.operand_count; i++) {
    single = both(work, single, is_point(work, intervals[node.operands[i]]));
  }
  return choose(work, single, fm_interval_point(work, fm_graph_add(&work->graph, at_low)), rule);
}
