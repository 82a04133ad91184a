/* Carries factors that are fixed for a head through the score, so that they cost one multiply
 * between them, or none if they reach the softmax's exponent. */
#include <math.h>
#include <stdlib.h>

#include "codegen/passes/passes.h"

typedef struct folder {
  fm_work *work;
  fm_id one;
  fm_scaled *scaled; /* by node */
  fm_id *whole;      /* factor * value */
} folder;

static fm_id multiply(const folder *self, fm_id a, fm_id b) {
  if (a == self->one) return b;
  return b == self->one ? a : fm_op2(self->work, FM_OP_MUL, a, b);
}

static bool is_float(const fm_work *work, fm_id id, float value) {
  fm_node node = fm_work_node(work, id);
  return node.op == FM_OP_CONSTANT && node.value.f == value;
}

/* A value that is fixed for a head is all factor. */
static fm_scaled as_multiplicand(const folder *self, fm_scaled a) {
  if (fm_work_facts(self->work, a.value).level != FM_LEVEL_HEAD) return a;
  return (fm_scaled){multiply(self, a.factor, a.value), self->one};
}

static fm_scaled product(const folder *self, fm_scaled a, fm_scaled b) {
  a = as_multiplicand(self, a);
  b = as_multiplicand(self, b);
  return (fm_scaled){multiply(self, a.factor, b.factor), multiply(self, a.value, b.value)};
}

static fm_scaled plain(const folder *self, fm_id value) { return (fm_scaled){self->one, value}; }

/* A factor passes through a choice against -inf only if it leaves -inf as it is. */
static bool keeps_infinity(fm_work *work, fm_id factor) {
  fm_range range = fm_work_facts(work, factor).range;
  return !range.may_be_nan && range.low.f > 0 && range.high.f < INFINITY;
}

static fm_scaled fold_select(const folder *self, fm_node node) {
  fm_work *work = self->work;
  fm_scaled then = self->scaled[node.operands[1]];
  fm_scaled otherwise = self->scaled[node.operands[2]];
  if (is_float(work, node.operands[1], -INFINITY) && keeps_infinity(work, otherwise.factor)) {
    then.factor = otherwise.factor;
  }
  if (is_float(work, node.operands[2], -INFINITY) && keeps_infinity(work, then.factor)) {
    otherwise.factor = then.factor;
  }
  if (then.factor != otherwise.factor) return plain(self, fm_work_copy(work, node, self->whole));
  fm_id condition = self->whole[node.operands[0]];
  return (fm_scaled){then.factor,
                     fm_graph_select(&work->graph, condition, then.value, otherwise.value)};
}

static fm_scaled rearrange(const folder *self, fm_node node) {
  fm_work *work = self->work;
  fm_id a = node.operands[0];
  fm_id b = node.operands[node.operand_count - 1];
  switch (node.op) {
    case FM_OP_MUL:
      return product(self, self->scaled[a], self->scaled[b]);
    case FM_OP_DIV:
      return product(self, self->scaled[a],
                     plain(self, fm_op2(work, FM_OP_DIV, self->one, self->whole[b])));
    case FM_OP_NEG:
      return product(self, self->scaled[a], plain(self, fm_float(work, -1)));
    case FM_OP_SELECT:
      return fold_select(self, node);
    case FM_OP_POW:
      if (is_float(work, a, 2)) return plain(self, fm_op1(work, FM_OP_EXP2, self->whole[b]));
      if (is_float(work, b, 2)) return plain(self, multiply(self, self->whole[a], self->whole[a]));
      break;
    default:
      break;
  }
  return plain(self, fm_work_copy(work, node, self->whole));
}

static void fold_node(folder *self, fm_id id, bool may_rearrange) {
  fm_work *work = self->work;
  fm_node node = fm_work_node(work, id);
  fm_scaled result;
  if (node.op == FM_OP_INPUT && node.index == FM_INPUT_SCORE) {
    result.factor = fm_graph_input(&work->graph, FM_INPUT_SCALE, FM_TYPE_FLOAT);
    result.value = fm_graph_input(&work->graph, FM_INPUT_DOT, FM_TYPE_FLOAT);
  } else if (may_rearrange && node.type == FM_TYPE_FLOAT && node.operand_count > 0) {
    result = rearrange(self, node);
  } else {
    result = plain(self, fm_work_copy(work, node, self->whole));
  }
  self->whole[id] = multiply(self, result.value, result.factor);
  self->scaled[id] = result.value == self->one ? plain(self, result.factor) : result;
}

fm_id fm_scaled_whole(fm_work *work, fm_scaled scaled) {
  return multiply(&(folder){.work = work, .one = fm_float(work, 1)}, scaled.value, scaled.factor);
}

static fm_id spread(fm_work *work, fm_id id, fm_id factor, int depth) {
  fm_node node = fm_work_node(work, id);
  bool is_sum = node.op == FM_OP_ADD || node.op == FM_OP_SUB;
  if (!depth || !(is_sum || node.op == FM_OP_MUL) ||
      fm_work_facts(work, id).level < FM_LEVEL_ELEMENT) {
    return fm_op2(work, FM_OP_MUL, id, factor);
  }
  fm_id a = node.operands[0], b = node.operands[1];
  bool a_is_steadier = fm_work_facts(work, a).level < fm_work_facts(work, b).level;
  if (is_sum || a_is_steadier) a = spread(work, a, factor, depth - 1);
  if (is_sum || !a_is_steadier) b = spread(work, b, factor, depth - 1);
  return fm_op2(work, node.op, a, b);
}

fm_id fm_spread_factor(fm_work *work, fm_id id, float factor) {
  enum { DEEPEST = 4 }; /* terms that are shared would otherwise be copied without end */
  return spread(work, id, fm_float(work, factor), DEEPEST);
}

void fm_fold_scale(fm_work *work, const fm_id *roots, int count, fm_math math, fm_scaled *results) {
  fm_id one = fm_float(work, 1);
  int nodes = work->graph.count;
  folder self = {work, one, fm_work_array(work, nodes, sizeof(fm_scaled)),
                 fm_work_array(work, nodes, sizeof(fm_id))};
  bool *live = fm_work_live(work, roots, count);
  bool *exact = fm_work_exact(work, roots, count);
  bool ready = self.scaled && self.whole && live && exact;
  for (fm_id id = 0; ready && id < nodes; id++) {
    if (live[id]) fold_node(&self, id, math == FM_MATH_FAST && !exact[id]);
  }
  for (int i = 0; i < count; i++) {
    results[i] = ready && roots[i] != FM_NO_NODE ? self.scaled[roots[i]]
                                                 : (fm_scaled){FM_NO_NODE, FM_NO_NODE};
  }
  free(exact);
  free(live);
  free(self.whole);
  free(self.scaled);
}
