/* Static ranges: bounds on each value that hold for every launch. */
#include <math.h>

#include "codegen/analysis/facts.h"
#include "dsl/ir/eval.h"

#define MAX_POSITION (FM_MAX_LENGTH + 1023) /* tiles overhang the lengths */
#define MAX_STEP 65536

__extension__ typedef __int128 int128;

static int128 least(int128 a, int128 b) { return a < b ? a : b; }
static int128 greatest(int128 a, int128 b) { return a > b ? a : b; }

static fm_range ints(int128 low, int128 high) {
  if (low < INT64_MIN || high > INT64_MAX) {
    return (fm_range){.low.i = INT64_MIN, .high.i = INT64_MAX, .wraps = true};
  }
  return (fm_range){.low.i = (int64_t)low, .high.i = (int64_t)high};
}

static fm_range floats(float low, float high, bool may_be_nan) {
  if (isnan(low) || isnan(high)) {
    return (fm_range){.low.f = -INFINITY, .high.f = INFINITY, .may_be_nan = true};
  }
  return (fm_range){.low.f = low, .high.f = high, .may_be_nan = may_be_nan};
}

static fm_range any_float(void) { return floats(-INFINITY, INFINITY, true); }

static fm_range dtype_range(int dtype) {
  switch (dtype) {
    case FM_BOOL:
      return ints(0, 1);
    case FM_I8:
      return ints(INT8_MIN, INT8_MAX);
    case FM_U8:
      return ints(0, UINT8_MAX);
    case FM_I16:
      return ints(INT16_MIN, INT16_MAX);
    case FM_I32:
      return ints(INT32_MIN, INT32_MAX);
    case FM_I64:
      return ints(INT64_MIN, INT64_MAX);
    default:
      return any_float();
  }
}

static fm_range input_range(const fm_work *work, int input) {
  if (input >= FM_INPUT_SUMMARY) {
    int slot = (input - FM_INPUT_SUMMARY) / 2;
    return work->facts[work->summaries[slot / FM_MAX_SUMMARIES][slot % FM_MAX_SUMMARIES]].range;
  }
  switch (input) {
    case FM_INPUT_SCORE:
      return work->finite_scores ? floats(-0x1p64F, 0x1p64F, false) : any_float();
    case FM_INPUT_DOT:
    case FM_INPUT_SCALE:
    case FM_INPUT_REACH:
    case FM_INPUT_LIMIT:
      return any_float();
    case FM_INPUT_B:
    case FM_INPUT_H:
      return ints(0, INT32_MAX - 1);
    case FM_INPUT_BATCH:
    case FM_INPUT_HEADS:
    case FM_INPUT_KV_HEADS:
      return ints(0, INT32_MAX);
    case FM_INPUT_Q_LEN:
    case FM_INPUT_KV_LEN:
    case FM_INPUT_HEAD_DIM:
    case FM_INPUT_Q_OFFSET:
    case FM_INPUT_KV_OFFSET:
    case FM_INPUT_TERM:
      return ints(0, FM_MAX_LENGTH);
    case FM_INPUT_DISTANCE:
      return ints(-MAX_POSITION, MAX_POSITION);
    case FM_INPUT_KV_BASE:
    case FM_INPUT_DISTANCE_BASE:
      return ints(-MAX_POSITION - MAX_STEP, MAX_POSITION + MAX_STEP);
    case FM_INPUT_KV_STEP:
    case FM_INPUT_DISTANCE_STEP:
      return ints(-MAX_STEP, MAX_STEP);
    default:
      return ints(0, MAX_POSITION);
  }
}

static fm_value apply(fm_op op, fm_type type, fm_value a, fm_value b) {
  return fm_eval_op(op, type, (fm_value[]){a, b});
}

static int128 unwrapped(fm_op op, fm_value a, fm_value b) {
  if (op == FM_OP_ADD) return (int128)a.i + b.i;
  if (op == FM_OP_SUB) return (int128)a.i - b.i;
  if (op == FM_OP_MUL) return (int128)a.i * b.i;
  if (op == FM_OP_SHL) return (int128)a.i * ((int128)1 << b.i);
  if (op == FM_OP_NEG || (op == FM_OP_FLOOR_DIV && b.i == -1)) return -(int128)a.i;
  return apply(op, FM_TYPE_INT, a, b).i;
}

/* For an operation that is monotone in each operand. */
static fm_range int_corners(fm_op op, fm_range a, fm_range b) {
  int128 low = unwrapped(op, a.low, b.low);
  int128 high = low;
  for (int corner = 1; corner < 4; corner++) {
    int128 value = unwrapped(op, corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low);
    low = least(low, value);
    high = greatest(high, value);
  }
  return ints(low, high);
}

static int128 magnitude(fm_range a) { return greatest(-(int128)a.low.i, a.high.i); }

static fm_range bitwise_range(fm_op op, fm_range a, fm_range b) {
  if (op == FM_OP_AND && (a.low.i >= 0 || b.low.i >= 0)) {
    return ints(0, least(a.low.i >= 0 ? a.high.i : INT64_MAX, b.low.i >= 0 ? b.high.i : INT64_MAX));
  }
  int128 reach = greatest(greatest(a.high.i, ~a.low.i), greatest(b.high.i, ~b.low.i));
  int128 ones = 0;
  while (ones < reach) ones = ones * 2 + 1;
  return ints(a.low.i >= 0 && b.low.i >= 0 ? 0 : -ones - 1, ones);
}

static fm_range int_quotient(fm_range a, fm_range b) {
  if (b.low.i > 0 || b.high.i < 0) return int_corners(FM_OP_FLOOR_DIV, a, b);
  return ints(a.low.i >= 0 && b.low.i >= 0 ? 0 : -magnitude(a), magnitude(a));
}

static fm_range int_remainder(fm_range a, fm_range b) {
  bool natural = a.low.i >= 0 && b.low.i >= 0;
  return ints(least(b.low.i, -1) + 1,
              least(greatest(b.high.i, 1) - 1, natural ? a.high.i : INT64_MAX));
}

static bool is_finite(fm_range a) { return isfinite(a.low.f) && isfinite(a.high.f); }

static fm_range float_corners(fm_op op, fm_range a, fm_range b) {
  fm_range range =
      floats(INFINITY, -INFINITY, a.may_be_nan || b.may_be_nan || !is_finite(a) || !is_finite(b));
  for (int corner = 0; corner < 4; corner++) {
    fm_value x = corner & 1 ? a.high : a.low;
    float value = apply(op, FM_TYPE_FLOAT, x, corner & 2 ? b.high : b.low).f;
    if (isnan(value)) return any_float();
    range.low.f = fminf(range.low.f, value);
    range.high.f = fmaxf(range.high.f, value);
  }
  return range;
}

/* Leaves room for a back end whose function differs from the host's in the last places. */
static fm_range padded(fm_range a, float floor, float ceiling) {
  const float share = 0x1p-10F;
  const float tiny = 0x1p-120F;
  return floats(fmaxf(a.low.f - fabsf(a.low.f) * share - tiny, floor),
                fminf(a.high.f + fabsf(a.high.f) * share + tiny, ceiling), a.may_be_nan);
}

static fm_range absolute(fm_type type, fm_range a) {
  if (type == FM_TYPE_INT)
    return ints(greatest(0, greatest(a.low.i, -(int128)a.high.i)), magnitude(a));
  return floats(fmaxf(0, fmaxf(a.low.f, -a.high.f)), fmaxf(-a.low.f, a.high.f), a.may_be_nan);
}

static fm_range hull(fm_type type, fm_range a, fm_range b) {
  if (type != FM_TYPE_FLOAT) return ints(least(a.low.i, b.low.i), greatest(a.high.i, b.high.i));
  return floats(fminf(a.low.f, b.low.f), fmaxf(a.high.f, b.high.f), a.may_be_nan || b.may_be_nan);
}

static fm_range cast(fm_op op, fm_type from, fm_range a) {
  fm_range range = {.low = apply(op, from, a.low, a.low), .high = apply(op, from, a.high, a.high)};
  return a.may_be_nan ? hull(FM_TYPE_INT, range, ints(0, 0)) : range;
}

static fm_range constant_range(fm_type type, fm_value value) {
  return type == FM_TYPE_FLOAT ? floats(value.f, value.f, false) : ints(value.i, value.i);
}

static fm_range lookup_range(const fm_node *node, fm_range index) {
  const fm_table *table = node->value.table;
  bool inside = fm_range_within(index, -table->count, table->count - 1);
  fm_range range = constant_range(node->type, inside ? table->values[0] : (fm_value){0});
  for (int i = 0; i < table->count; i++)
    range = hull(node->type, range, constant_range(node->type, table->values[i]));
  return range;
}

/* Covers every partial sum too. Rounding cannot add more to a float sum than the term itself. */
static fm_range sum_range(fm_type type, fm_range term, fm_range count) {
  term = hull(type, term, constant_range(type, (fm_value){0}));
  int64_t most = count.high.i > 0 ? count.high.i : 1;
  if (type == FM_TYPE_INT) return ints((int128)term.low.i * most, (int128)term.high.i * most);
  fm_range sum =
      floats(term.low.f * 4 * (float)most, term.high.f * 4 * (float)most, term.may_be_nan);
  sum.may_be_nan |= isinf(sum.low.f) && isinf(sum.high.f);
  return sum;
}

fm_range fm_range_of(const fm_work *work, const fm_node *node) {
  const fm_op op = node->op;
  fm_type from = node->type;
  fm_range a = {0}, b = {0};
  if (node->operand_count > 0) {
    from = work->graph.nodes[node->operands[0]].type;
    a = work->facts[node->operands[0]].range;
    b = work->facts[node->operands[node->operand_count - 1]].range;
  }
  const bool of_ints = from == FM_TYPE_INT;
  switch (op) {
    case FM_OP_CONSTANT:
      return constant_range(node->type, node->value);
    case FM_OP_INPUT:
      return input_range(work, node->index);
    case FM_OP_PARAMETER:
    case FM_OP_LOAD:
      return dtype_range(work->program->declarations[node->index].dtype);
    case FM_OP_TO_INT:
    case FM_OP_TO_FLOAT:
      return cast(op, from, a);
    case FM_OP_NEG:
    case FM_OP_SIGN:
    case FM_OP_ADD:
    case FM_OP_SUB:
    case FM_OP_MUL:
    case FM_OP_MIN:
    case FM_OP_MAX:
    case FM_OP_FLOOR:
    case FM_OP_CEIL:
    case FM_OP_ROUND:
    case FM_OP_SQRT:
    case FM_OP_BIT_LENGTH:
    case FM_OP_DETACH:
      return of_ints ? int_corners(op, a, b) : float_corners(op, a, b);
    case FM_OP_ABS:
      return absolute(from, a);
    case FM_OP_FLOOR_DIV:
      return of_ints ? int_quotient(a, b) : any_float();
    case FM_OP_MOD:
      return of_ints ? int_remainder(a, b) : floats(fminf(b.low.f, 0), fmaxf(b.high.f, 0), true);
    case FM_OP_LT:
    case FM_OP_LE:
    case FM_OP_NOT:
      return of_ints ? int_corners(op, a, b) : ints(0, 1);
    case FM_OP_EQ:
      return ints(0, !of_ints || (a.low.i <= b.high.i && b.low.i <= a.high.i));
    case FM_OP_AND:
    case FM_OP_OR:
    case FM_OP_XOR:
      return of_ints ? bitwise_range(op, a, b) : ints(0, 1);
    case FM_OP_SHL:
      return fm_range_within(b, 0, 62) ? int_corners(op, a, b) : dtype_range(FM_I64);
    case FM_OP_SHR:
      if (fm_range_within(b, 0, 63)) return int_corners(op, a, b);
      return ints(least(a.low.i, 0), greatest(a.high.i, 0));
    case FM_OP_DIV:
      return b.low.f > 0 || b.high.f < 0 ? float_corners(op, a, b) : any_float();
    case FM_OP_POW:
      return any_float();
    case FM_OP_RSQRT:
      return a.low.f > 0 ? padded(float_corners(op, a, b), 0, INFINITY) : any_float();
    case FM_OP_EXP:
    case FM_OP_EXP2:
      return padded(float_corners(op, a, b), 0, INFINITY);
    case FM_OP_LOG:
    case FM_OP_LOG2:
    case FM_OP_LOG1P:
      return padded(float_corners(op, a, b), -INFINITY, INFINITY);
    case FM_OP_TANH:
    case FM_OP_ERF:
      return padded(float_corners(op, a, b), -1, 1);
    case FM_OP_SIGMOID:
      return padded(float_corners(op, a, b), 0, 1);
    case FM_OP_SIN:
    case FM_OP_COS:
      return floats(-1, 1, a.may_be_nan || !is_finite(a));
    case FM_OP_SELECT:
      return hull(node->type, work->facts[node->operands[1]].range, b);
    case FM_OP_SIZE:
      return ints(0, INT64_MAX);
    case FM_OP_LOOKUP:
      return lookup_range(node, a);
    case FM_OP_SEARCH_LEFT:
    case FM_OP_SEARCH_RIGHT:
      return ints(0, INT32_MAX);
    case FM_OP_ATAN:
      return padded(float_corners(op, a, b), -INFINITY, INFINITY);
    case FM_OP_ATAN2:
      return padded(floats(-(float)M_PI, (float)M_PI, a.may_be_nan || b.may_be_nan), -INFINITY,
                    INFINITY);
    case FM_OP_COUNTER:
      return ints(0, greatest(node->value.i - 1, 0));
    case FM_OP_SUM:
      return sum_range(node->type, a, b);
    case FM_OP_ANY:
      return ints(0, 1);
    case FM_OP_COUNT:
      break;
  }
  return a;
}
