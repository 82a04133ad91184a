/* Puts int sums and comparisons in a normal form, so that every spelling of one gives the same
 * nodes, kv - q is seen wherever it hides, and the terms that change least often are added first.
 * Sums wrap, so reordering them is always exact; comparisons move terms only where nothing wraps.
 */
#include <math.h>
#include <stdlib.h>

#include "codegen/passes/passes.h"

#define MAX_TERMS 6

/* constant + the sum of weight * atom, modulo 2^64, in order of atom. */
typedef struct sum {
  int count;
  fm_id atoms[MAX_TERMS];
  uint64_t weights[MAX_TERMS];
  uint64_t constant;
} sum;

typedef struct normaliser {
  fm_work *work;
  bool compare_distances;
  /* By node of the program. An int is built only once something other than a sum needs it. */
  sum *sums;
  fm_id *built;
} normaliser;

static sum sum_of(fm_work *work, fm_id id) {
  fm_node node = fm_work_node(work, id);
  if (node.op == FM_OP_CONSTANT) return (sum){.constant = (uint64_t)node.value.i};
  return (sum){.count = 1, .atoms = {id}, .weights = {1}};
}

/* total += weight * b. Gives false, and leaves total alone, when there are too many terms. */
static bool accumulate(sum *total, uint64_t weight, const sum *b) {
  sum result = {.constant = total->constant + weight * b->constant};
  for (int i = 0, j = 0; i < total->count || j < b->count;) {
    bool mine = j == b->count || (i < total->count && total->atoms[i] <= b->atoms[j]);
    fm_id atom = mine ? total->atoms[i] : b->atoms[j];
    uint64_t merged = mine ? total->weights[i++] : 0;
    if (j < b->count && b->atoms[j] == atom) merged += weight * b->weights[j++];
    if (merged == 0) continue;
    if (result.count == MAX_TERMS) return false;
    result.atoms[result.count] = atom;
    result.weights[result.count++] = merged;
  }
  *total = result;
  return true;
}

static sum scaled(const sum *a, uint64_t weight) {
  sum result = {0};
  accumulate(&result, weight, a);
  return result;
}

static sum negated(const sum *a) { return scaled(a, UINT64_MAX); }

static uint64_t weight_of(const sum *a, fm_id atom) {
  for (int i = 0; i < a->count; i++) {
    if (a->atoms[i] == atom) return a->weights[i];
  }
  return 0;
}

/* Rewrites w * kv - w * q as w * distance. */
static sum with_distance(fm_work *work, sum a) {
  sum kv = sum_of(work, fm_index(work, FM_INPUT_KV));
  sum q = sum_of(work, fm_index(work, FM_INPUT_Q));
  uint64_t weight = weight_of(&a, kv.atoms[0]);
  if (weight == 0 || weight + weight_of(&a, q.atoms[0]) != 0) return a;
  sum distance = sum_of(work, fm_index(work, FM_INPUT_DISTANCE));
  accumulate(&a, -weight, &kv);
  accumulate(&a, weight, &q);
  accumulate(&a, weight, &distance);
  return a;
}

static fm_id add_term(fm_work *work, fm_id total, fm_id atom, int64_t weight) {
  bool subtract = weight < 0 && weight != INT64_MIN;
  if (subtract) weight = -weight;
  fm_id term = weight == 1 ? atom : fm_op2(work, FM_OP_MUL, atom, fm_int(work, weight));
  if (total == FM_NO_NODE) return subtract ? fm_op1(work, FM_OP_NEG, term) : term;
  return fm_op2(work, subtract ? FM_OP_SUB : FM_OP_ADD, total, term);
}

static fm_id build_sum(fm_work *work, sum a) {
  a = with_distance(work, a);
  fm_id total = a.constant != 0 || a.count == 0 ? fm_int(work, (int64_t)a.constant) : FM_NO_NODE;
  for (fm_level level = FM_LEVEL_HEAD; level < FM_LEVEL_COUNT; level++) {
    /* A level's terms are summed apart, so that they hoist as one; the first sets their sign. */
    fm_id part = FM_NO_NODE;
    uint64_t sign = 0;
    for (int i = 0; i < a.count; i++) {
      if (fm_work_facts(work, a.atoms[i]).level != level) continue;
      if (sign == 0) sign = (int64_t)a.weights[i] < 0 ? UINT64_MAX : 1;
      part = add_term(work, part, a.atoms[i], (int64_t)(a.weights[i] * sign));
    }
    if (sign != 0) total = add_term(work, total, part, (int64_t)sign);
  }
  return total;
}

static fm_id build(normaliser *self, fm_id source) {
  if (self->built[source] == FM_NO_NODE) {
    self->built[source] = build_sum(self->work, self->sums[source]);
  }
  return self->built[source];
}

/* Whether the sum is so far from wrapping that its terms may cross a comparison. */
static bool is_small(fm_work *work, const sum *a) {
  double reach = fabs((double)(int64_t)a->constant);
  for (int i = 0; i < a->count; i++) {
    fm_range range = fm_work_facts(work, a->atoms[i]).range;
    reach += fabs((double)(int64_t)a->weights[i]) *
             fmax(1, fmax(-(double)range.low.i, (double)range.high.i));
  }
  return reach < 0x1p60;
}

/* Clamps a 64-bit bound to just outside the 32-bit value that it is compared with. The clamp hoists
 * with the bound, and leaves a 32-bit comparison for each element. */
static fm_id narrow_bound(fm_work *work, fm_id bound, fm_id value) {
  fm_facts of_bound = fm_work_facts(work, bound);
  fm_facts of_value = fm_work_facts(work, value);
  if (of_bound.level > FM_LEVEL_ROW || of_bound.level >= of_value.level ||
      fm_range_is_narrow(of_bound.range) ||
      !fm_range_within(of_value.range, INT32_MIN + 1, INT32_MAX - 1)) {
    return bound;
  }
  bound = fm_op2(work, FM_OP_MAX, bound, fm_int(work, of_value.range.low.i - 1));
  return fm_op2(work, FM_OP_MIN, bound, fm_int(work, of_value.range.high.i + 1));
}

static fm_id compare(fm_work *work, fm_op op, fm_id a, fm_id b) {
  a = narrow_bound(work, a, b);
  return fm_op2(work, op, a, narrow_bound(work, b, a));
}

/* Builds `difference <= 0` or `difference == 0`, with the terms that change most often alone on one
 * side. */
static fm_id compare_with_zero(fm_work *work, fm_op op, sum difference) {
  fm_level inner = FM_LEVEL_HEAD;
  for (int i = 0; i < difference.count; i++) {
    fm_level level = fm_work_facts(work, difference.atoms[i]).level;
    if (level > inner) inner = level > FM_LEVEL_COLUMN ? FM_LEVEL_COLUMN : level;
  }
  sum value = {0};
  sum bound = {.constant = -difference.constant};
  for (int i = 0; i < difference.count; i++) {
    sum atom = sum_of(work, difference.atoms[i]);
    bool is_inner = fm_work_facts(work, difference.atoms[i]).level >= inner;
    accumulate(is_inner ? &value : &bound,
               is_inner ? difference.weights[i] : -difference.weights[i], &atom);
  }
  if (op == FM_OP_LE && bound.constant == UINT64_MAX) {
    op = FM_OP_LT;
    bound.constant = 0;
  }
  bool flip = value.count > 0 && (int64_t)value.weights[0] < 0;
  fm_id left = build_sum(work, flip ? negated(&value) : value);
  fm_id right = build_sum(work, flip ? negated(&bound) : bound);
  return flip && op != FM_OP_EQ ? compare(work, op, right, left) : compare(work, op, left, right);
}

static fm_id normalise_comparison(normaliser *self, fm_op op, fm_id a, fm_id b) {
  fm_work *work = self->work;
  sum difference = self->sums[a];
  if (!is_small(work, &self->sums[a]) || !is_small(work, &self->sums[b]) ||
      !accumulate(&difference, UINT64_MAX, &self->sums[b])) {
    fm_id left = build(self, a);
    return compare(work, op, left, build(self, b));
  }
  if (op == FM_OP_LT) difference.constant++;
  if (self->compare_distances) difference = with_distance(work, difference);
  return compare_with_zero(work, op == FM_OP_EQ ? op : FM_OP_LE, difference);
}

/* Drops what ranges show to be idle, and spells bit tricks as the arithmetic that they stand for.
 */
static fm_id simplify_int(fm_work *work, fm_node node) {
  fm_id a = node.operands[0];
  fm_id b = node.operands[node.operand_count - 1];
  fm_range x = fm_work_facts(work, a).range;
  fm_range y = fm_work_facts(work, b).range;
  if (node.op == FM_OP_ABS && x.low.i >= 0) return a;
  if (node.op == FM_OP_MOD && x.low.i >= 0 && x.high.i < y.low.i) return a;
  if (node.op == FM_OP_MIN || node.op == FM_OP_MAX) {
    if (x.high.i <= y.low.i) return node.op == FM_OP_MIN ? a : b;
    if (y.high.i <= x.low.i) return node.op == FM_OP_MIN ? b : a;
  }
  if (node.op == FM_OP_SHR && y.low.i == y.high.i && fm_range_within(y, 0, 62)) {
    return fm_op2(work, FM_OP_FLOOR_DIV, a, fm_int(work, INT64_C(1) << y.low.i));
  }
  for (int i = 0; node.op == FM_OP_AND && i < 2; i++) {
    fm_range ones = i == 0 ? x : y;
    if (ones.low.i == ones.high.i && ones.low.i < INT64_MAX && fm_is_power_of_two(ones.low.i + 1)) {
      return fm_op2(work, FM_OP_MOD, node.operands[1 - i], fm_int(work, ones.low.i + 1));
    }
  }
  return fm_graph_add(&work->graph, node);
}

static bool compares_ints(const fm_graph *graph, const fm_node *node) {
  return (node->op == FM_OP_LT || node->op == FM_OP_LE || node->op == FM_OP_EQ) &&
         graph->nodes[node->operands[0]].type == FM_TYPE_INT;
}

/* min(a, b) == a is a <= b, which intervals can decide; likewise for max. */
static fm_node without_extremum(const fm_graph *graph, fm_node node) {
  for (int i = 0; node.op == FM_OP_EQ && i < 4; i++) {
    const fm_node *extremum = &graph->nodes[node.operands[i / 2]];
    if (extremum->op != FM_OP_MIN && extremum->op != FM_OP_MAX) continue;
    if (extremum->operands[i % 2] != node.operands[1 - i / 2]) continue;
    int lesser = extremum->op == FM_OP_MIN ? i % 2 : 1 - i % 2;
    node.op = FM_OP_LE;
    node.operands[0] = extremum->operands[lesser];
    node.operands[1] = extremum->operands[1 - lesser];
  }
  return node;
}

static fm_id normalise_other(normaliser *self, fm_node node) {
  const fm_graph *source = &self->work->program->graph;
  if (node.op == FM_OP_DETACH) return build(self, node.operands[0]);
  if (compares_ints(source, &node)) {
    node = without_extremum(source, node);
    return normalise_comparison(self, node.op, node.operands[0], node.operands[1]);
  }
  if (node.op == FM_OP_NOT) {
    const fm_node *inner = &source->nodes[node.operands[0]];
    if (compares_ints(source, inner) && inner->op != FM_OP_EQ) {
      return normalise_comparison(self, inner->op == FM_OP_LT ? FM_OP_LE : FM_OP_LT,
                                  inner->operands[1], inner->operands[0]);
    }
  }
  for (int i = 0; i < node.operand_count; i++) node.operands[i] = build(self, node.operands[i]);
  if (node.type == FM_TYPE_INT && node.operand_count > 0) return simplify_int(self->work, node);
  return fm_graph_add(&self->work->graph, node);
}

/* Gives false unless the node is linear in its operands. */
static bool linear_sum(normaliser *self, const fm_node *node, sum *result) {
  if (node->type != FM_TYPE_INT || node->operand_count == 0) return false;
  const sum *a = &self->sums[node->operands[0]];
  const sum *b = &self->sums[node->operands[node->operand_count - 1]];
  switch (node->op) {
    case FM_OP_NEG:
    case FM_OP_NOT:
      *result = negated(a);
      if (node->op == FM_OP_NOT) result->constant--;
      return true;
    case FM_OP_ADD:
    case FM_OP_SUB:
      *result = *a;
      return accumulate(result, node->op == FM_OP_ADD ? 1 : UINT64_MAX, b);
    case FM_OP_MUL:
      *result = a->count == 0 ? scaled(b, a->constant) : scaled(a, b->constant);
      return a->count == 0 || b->count == 0;
    case FM_OP_SHL:
      *result = scaled(a, b->constant < 64 ? UINT64_C(1) << b->constant : 0);
      return b->count == 0;
    default:
      return false;
  }
}

static void normalise_node(normaliser *self, fm_id source) {
  fm_work *work = self->work;
  const fm_node *node = &work->program->graph.nodes[source];
  self->built[source] = FM_NO_NODE;
  sum linear;
  if (linear_sum(self, node, &linear)) {
    self->sums[source] = linear;
    return;
  }
  fm_id id = normalise_other(self, *node);
  fm_range range = fm_work_facts(work, id).range;
  if (node->type != FM_TYPE_FLOAT && range.low.i == range.high.i) {
    id = node->type == FM_TYPE_INT ? fm_int(work, range.low.i)
                                   : fm_graph_bool(&work->graph, range.low.i != 0);
  }
  self->built[source] = id;
  if (node->type == FM_TYPE_INT) self->sums[source] = sum_of(work, id);
}

/* Normalises what the root needs and no earlier root did. `pending` starts and ends all false. */
static fm_id normalise_root(normaliser *self, fm_id root, bool *pending, bool *done) {
  const fm_node *nodes = self->work->program->graph.nodes;
  pending[root] = !done[root];
  for (fm_id id = root; id >= 0; id--) {
    for (int i = 0; pending[id] && i < nodes[id].operand_count; i++) {
      pending[nodes[id].operands[i]] = !done[nodes[id].operands[i]];
    }
  }
  for (fm_id id = 0; id <= root; id++) {
    if (!pending[id]) continue;
    normalise_node(self, id);
    pending[id] = false;
    done[id] = true;
  }
  return build(self, root);
}

void fm_normalise_all(fm_work *work, fm_id *roots, int count, bool compare_distances) {
  int nodes = work->program->graph.count;
  normaliser self = {work, compare_distances, fm_work_array(work, nodes, sizeof(sum)),
                     fm_work_array(work, nodes, sizeof(fm_id))};
  bool *pending = fm_work_array(work, nodes, sizeof *pending);
  bool *done = fm_work_array(work, nodes, sizeof *done);
  bool ready = self.sums && self.built && pending && done;
  /* Sums order their terms by id, which must not depend on the order of first mention. */
  for (int input = FM_INPUT_B; input < FM_INPUT_COUNT; input++) fm_index(work, input);
  for (int i = 0; i < count; i++) {
    bool wanted = ready && roots[i] != FM_NO_NODE;
    roots[i] = wanted ? normalise_root(&self, roots[i], pending, done) : FM_NO_NODE;
  }
  free(done);
  free(pending);
  free(self.built);
  free(self.sums);
}

fm_id fm_normalise(fm_work *work, fm_id root, bool compare_distances) {
  fm_normalise_all(work, &root, 1, compare_distances);
  return root;
}
