#include "dsl/ir/eval.h"

#include <math.h>

#include "base/half.h"
#include "dsl/ir/limits.h"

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
    case FM_OP_BIT_LENGTH:
      return of_int(a.i > 0 ? 64 - __builtin_clzll((uint64_t)a.i) : 0);
    case FM_OP_ATAN:
      return of_float((float)atan((double)a.f));
    case FM_OP_ATAN2:
      return of_float((float)atan2((double)a.f, (double)b.f));
    case FM_OP_DETACH:
      return a;
    /* These need more than their operands' values: see fm_eval_node(). */
    case FM_OP_SIZE:
    case FM_OP_LOOKUP:
    case FM_OP_SEARCH_LEFT:
    case FM_OP_SEARCH_RIGHT:
    case FM_OP_COUNTER:
    case FM_OP_SUM:
    case FM_OP_ANY:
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
  switch ((int)dtype) {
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

/* Gives false when one of the first `count` indices is out of range. */
static bool locate(const fm_tensor *tensor, const int64_t *indices, int count, int64_t *offset) {
  *offset = 0;
  for (int axis = 0; axis < count; axis++) {
    int64_t size = tensor->sizes[axis];
    int64_t index = indices[axis] < 0 ? indices[axis] + size : indices[axis];
    if (index < 0 || index >= size) return false;
    *offset += index * tensor->strides[axis];
  }
  return true;
}

fm_value fm_eval_lookup(const fm_table *table, int64_t index) {
  if (index < 0) index += table->count;
  return index >= 0 && index < table->count ? table->values[index] : of_int(0);
}

static fm_value search(const fm_tensor *tensor, int64_t row, fm_op op, fm_type type,
                       fm_value value) {
  const int last = tensor->rank - 1;
  const bool holds_floats =
      tensor->dtype == FM_F32 || tensor->dtype == FM_F16 || tensor->dtype == FM_BF16;
  int64_t low = 0, high = tensor->sizes[last] < INT32_MAX ? tensor->sizes[last] : INT32_MAX;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    fm_value both[] = {value, element(tensor->data, (fm_dtype)tensor->dtype,
                                      row + middle * tensor->strides[last])};
    if (type == FM_TYPE_FLOAT && !holds_floats) both[1] = of_float((float)both[1].i);
    if (fm_eval_op(op == FM_OP_SEARCH_LEFT ? FM_OP_LE : FM_OP_LT, type, both).i) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return of_int(low);
}

bool fm_eval_read(const fm_graph *graph, const fm_node *node, const fm_tensor *tensor,
                  const fm_value *values, fm_value *result) {
  *result = of_int(0);
  if (!tensor) return true;
  int count = node->operand_count - fm_op_is_search(node->op);
  int64_t indices[FM_MAX_RANK] = {0}, offset = 0;
  for (int k = 0; k < count; k++) indices[k] = values[node->operands[k]].i;
  if (!locate(tensor, indices, count, &offset)) return false;
  if (node->op == FM_OP_LOAD) {
    *result = element(tensor->data, (fm_dtype)tensor->dtype, offset);
  } else {
    fm_id wanted = node->operands[count];
    *result = search(tensor, offset, node->op, graph->nodes[wanted].type, values[wanted]);
  }
  return true;
}

static fm_value run_loop(const fm_graph *graph, const fm_node *loop,
                         const fm_environment *environment, fm_value *values) {
  fm_value result = {0};
  for (int64_t i = 0, count = values[loop->operands[1]].i; i < count; i++) {
    fm_eval_term(graph, loop, i, environment, values);
    result = fm_eval_add_term(loop, result, values[loop->operands[0]]);
    if (loop->op == FM_OP_ANY && result.i) break;
  }
  return result;
}

fm_value fm_eval_node(const fm_graph *graph, const fm_node *node, const fm_environment *environment,
                      fm_value *values) {
  if (node->op == FM_OP_CONSTANT) return node->value;
  if (node->op == FM_OP_INPUT) return environment->inputs[node->index];
  if (fm_op_is_bound(node->op)) {
    const fm_bound *bound = &environment->bound[node->index];
    if (node->op == FM_OP_PARAMETER) return bound->value;
    if (node->op == FM_OP_SIZE)
      return of_int(bound->tensor ? bound->tensor->sizes[node->value.i] : 0);
    fm_value result;
    bool inside = fm_eval_read(graph, node, bound->tensor, values, &result);
    if (!inside && environment->strayed) environment->strayed[node->index] = true;
    return result;
  }
  if (fm_op_is_loop(node->op)) return run_loop(graph, node, environment, values);
  if (node->op == FM_OP_LOOKUP)
    return fm_eval_lookup(node->value.table, values[node->operands[0]].i);
  fm_value operands[FM_MAX_RANK] = {{0}};
  for (int k = 0; k < node->operand_count; k++) operands[k] = values[node->operands[k]];
  return fm_eval_op(node->op, graph->nodes[node->operands[0]].type, operands);
}

void fm_eval_term(const fm_graph *graph, const fm_node *loop, int64_t term,
                  const fm_environment *environment, fm_value *values) {
  fm_id_list body = fm_graph_body(graph, loop);
  for (int i = 0; i < body.count; i++) {
    const fm_node *node = &graph->nodes[body.ids[i]];
    values[body.ids[i]] =
        node->op == FM_OP_COUNTER ? of_int(term) : fm_eval_node(graph, node, environment, values);
  }
}

void fm_eval_nodes(const fm_graph *graph, const fm_id *ids, int count,
                   const fm_environment *environment, fm_value *values) {
  for (int i = 0; i < count; i++) {
    const fm_node *node = &graph->nodes[ids[i]];
    if (!node->counters) values[ids[i]] = fm_eval_node(graph, node, environment, values);
  }
}

static double work_at(const fm_graph *graph, fm_id_list list, int depth, const fm_value *values) {
  double work = 0;
  for (int i = 0; i < list.count; i++) {
    const fm_node *node = &graph->nodes[list.ids[i]];
    if (fm_node_depth(node) != depth) continue;
    work++;
    if (!fm_op_is_loop(node->op) || work > 0x1p30) continue;
    const fm_node *count = &graph->nodes[node->operands[1]];
    double terms =
        (double)(count->op == FM_OP_CONSTANT ? count->value : values[node->operands[1]]).i;
    work += fmax(terms, FM_SHORT_TERMS) *
            work_at(graph, fm_graph_body(graph, node), node->index, values);
  }
  return work;
}

uint64_t fm_eval_work(const fm_graph *graph, const fm_id *ids, int count, const fm_value *values) {
  return (uint64_t)fmin(work_at(graph, (fm_id_list){ids, count}, -1, values), 0x1p30);
}
