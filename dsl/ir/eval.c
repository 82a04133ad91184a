#include "dsl/ir/eval.h"

#include <math.h>

#include "base/half.h"

static fm_value of_int(int64_t value) { return (fm_value){.i = value}; }

static fm_value of_float(float value) {
  fm_value result = {0};
  result.f = value;
  return result;
}

static int64_t negate(int64_t a) { return (int64_t)(0 - (uint64_t)a); }

static int64_t int_floor_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return negate(a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

static int64_t int_mod(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static float float_mod(float a, float b) {
  float rest = fmodf(a, b);
  if (rest == 0) return copysignf(0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Starts from the exact remainder, as Python does: floor(a / b) can be one too high. */
static float float_floor_div(float a, float b) {
  if (b == 0) return a / b;
  float rest = fmodf(a, b);
  float quotient = (a - rest) / b;
  if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
  if (quotient == 0) return copysignf(0, a / b);
  float whole = floorf(quotient);
  return quotient - whole > 0.5F ? whole + 1 : whole;
}

/* Passes NaN on and puts -0 below +0, so that the order of the operands cannot matter. */
static float float_min(float a, float b) {
  if (isnan(a) || isnan(b)) return NAN;
  return a < b || (a == b && signbit(a)) ? a : b;
}

static int64_t saturate(float a) {
  if (isnan(a)) return 0;
  if (a >= 0x1p63F) return INT64_MAX;
  return a <= -0x1p63F ? INT64_MIN : (int64_t)a;
}

static fm_value wrapped(uint64_t value) { return of_int((int64_t)value); }

static float float_sign(float a) { return isnan(a) ? a : (float)((a > 0) - (a < 0)); }

fm_value fm_eval_op(fm_op op, fm_type type, const fm_value *operands) {
  const bool floats = type == FM_TYPE_FLOAT;
  const fm_value a = operands[0], b = operands[1];
  switch (op) {
    case FM_OP_TO_INT:
      return floats ? of_int(saturate(a.f)) : a;
    case FM_OP_TO_FLOAT:
      return of_float((float)a.i);
    case FM_OP_NEG:
      return floats ? of_float(-a.f) : of_int(negate(a.i));
    case FM_OP_ABS:
      return floats ? of_float(fabsf(a.f)) : of_int(a.i < 0 ? negate(a.i) : a.i);
    case FM_OP_SIGN:
      return floats ? of_float(float_sign(a.f)) : of_int((a.i > 0) - (a.i < 0));
    case FM_OP_ADD:
      return floats ? of_float(a.f + b.f) : wrapped((uint64_t)a.i + (uint64_t)b.i);
    case FM_OP_SUB:
      return floats ? of_float(a.f - b.f) : wrapped((uint64_t)a.i - (uint64_t)b.i);
    case FM_OP_MUL:
      return floats ? of_float(a.f * b.f) : wrapped((uint64_t)a.i * (uint64_t)b.i);
    case FM_OP_FLOOR_DIV:
      return floats ? of_float(float_floor_div(a.f, b.f)) : of_int(int_floor_div(a.i, b.i));
    case FM_OP_MOD:
      return floats ? of_float(float_mod(a.f, b.f)) : of_int(int_mod(a.i, b.i));
    case FM_OP_MIN:
      return floats ? of_float(float_min(a.f, b.f)) : of_int(a.i < b.i ? a.i : b.i);
    case FM_OP_MAX:
      return floats ? of_float(-float_min(-a.f, -b.f)) : of_int(a.i > b.i ? a.i : b.i);
    case FM_OP_LT:
      return of_int(floats ? a.f < b.f : a.i < b.i);
    case FM_OP_LE:
      return of_int(floats ? a.f <= b.f : a.i <= b.i);
    case FM_OP_EQ:
      return of_int(floats ? a.f == b.f : a.i == b.i);
    case FM_OP_NOT:
      return of_int(type == FM_TYPE_BOOL ? !a.i : ~a.i);
    case FM_OP_AND:
      return of_int(a.i & b.i);
    case FM_OP_OR:
      return of_int(a.i | b.i);
    case FM_OP_XOR:
      return of_int(a.i ^ b.i);
    case FM_OP_SHL:
      return wrapped((uint64_t)b.i > 63 ? 0 : (uint64_t)a.i << b.i);
    case FM_OP_SHR:
      return of_int(a.i >> ((uint64_t)b.i > 63 ? 63 : b.i));
    case FM_OP_DIV:
      return of_float(a.f / b.f);
    case FM_OP_POW:
      return of_float(powf(a.f, b.f));
    case FM_OP_FLOOR:
      return of_float(floorf(a.f));
    case FM_OP_CEIL:
      return of_float(ceilf(a.f));
    case FM_OP_ROUND:
      return of_float(rintf(a.f));
    case FM_OP_EXP:
      return of_float(expf(a.f));
    case FM_OP_EXP2:
      return of_float(exp2f(a.f));
    case FM_OP_LOG:
      return of_float(logf(a.f));
    case FM_OP_LOG2:
      return of_float(log2f(a.f));
    case FM_OP_LOG1P:
      return of_float(log1pf(a.f));
    case FM_OP_SQRT:
      return of_float(sqrtf(a.f));
    case FM_OP_RSQRT:
      return of_float(1 / sqrtf(a.f));
    case FM_OP_TANH:
      return of_float(tanhf(a.f));
    case FM_OP_SIGMOID:
      return of_float(1 / (1 + expf(-a.f)));
    case FM_OP_SIN:
      return of_float(sinf(a.f));
    case FM_OP_COS:
      return of_float(cosf(a.f));
    case FM_OP_ERF:
      return of_float(erff(a.f));
    case FM_OP_SELECT:
      return a.i ? b : operands[2];
    case FM_OP_CONSTANT:
    case FM_OP_INPUT:
    case FM_OP_PARAMETER:
    case FM_OP_LOAD:
    case FM_OP_COUNT:
      break;
  }
  return of_int(0);
}

static fm_value element(const void *data, fm_dtype dtype, int64_t offset) {
  switch (dtype) {
    case FM_BF16:
      return of_float(fm_bf16_to_float(((const uint16_t *)data)[offset]));
    case FM_F16:
      return of_float(fm_f16_to_float(((const uint16_t *)data)[offset]));
    case FM_F32:
      return of_float(((const float *)data)[offset]);
    case FM_BOOL:
      return of_int(((const uint8_t *)data)[offset] != 0);
    case FM_I8:
      return of_int(((const int8_t *)data)[offset]);
    case FM_U8:
      return of_int(((const uint8_t *)data)[offset]);
    case FM_I16:
      return of_int(((const int16_t *)data)[offset]);
    case FM_I32:
      return of_int(((const int32_t *)data)[offset]);
    case FM_I64:
      return of_int(((const int64_t *)data)[offset]);
  }
  return of_int(0);
}

bool fm_eval_load(const fm_tensor *tensor, const int64_t *indices, fm_value *value) {
  *value = of_int(0);
  if (!tensor) return true;
  int64_t offset = 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    int64_t size = tensor->sizes[axis];
    int64_t index = indices[axis] < 0 ? indices[axis] + size : indices[axis];
    if (index < 0 || index >= size) return false;
    offset += index * tensor->strides[axis];
  }
  *value = element(tensor->data, (fm_dtype)tensor->dtype, offset);
  return true;
}

void fm_eval_nodes(const fm_graph *graph, const fm_id *ids, int count,
                   const fm_environment *environment, fm_value *values) {
  for (int i = 0; i < count; i++) {
    const fm_node *node = &graph->nodes[ids[i]];
    fm_value *result = &values[ids[i]];
    if (node->op == FM_OP_CONSTANT) {
      *result = node->value;
    } else if (node->op == FM_OP_INPUT) {
      *result = environment->inputs[node->index];
    } else if (node->op == FM_OP_PARAMETER) {
      *result = environment->bound[node->index].value;
    } else if (node->op == FM_OP_LOAD) {
      int64_t indices[FM_MAX_RANK] = {0};
      for (int k = 0; k < node->operand_count; k++) indices[k] = values[node->operands[k]].i;
      bool inside = fm_eval_load(environment->bound[node->index].tensor, indices, result);
      if (!inside && environment->strayed) environment->strayed[node->index] = true;
    } else {
      fm_value operands[FM_MAX_RANK] = {{0}};
      for (int k = 0; k < node->operand_count; k++) operands[k] = values[node->operands[k]];
      *result = fm_eval_op(node->op, graph->nodes[node->operands[0]].type, operands);
    }
  }
}
