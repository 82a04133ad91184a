/* Finds the reads of score_mod that cover a strided tile of their tensor, such as bias[b, h, q, kv]
 * or bias[h, q, q - kv]. A template copies those ahead of time, as it does K. */
#include <stdlib.h>

#include "codegen/passes/optimised.h"

/* A tile's worth of such steps still fits an int. */
enum { LARGEST_STEP = 1 << 20 };

/* What an int gains when q, or kv, grows by one. */
typedef struct steps {
  bool are_constant;
  int64_t q, kv;
} steps;

static steps combine(steps a, int64_t times, steps b) {
  steps sum = {a.are_constant && b.are_constant, a.q * times + b.q, a.kv * times + b.kv};
  bool fits = llabs(sum.q) <= LARGEST_STEP && llabs(sum.kv) <= LARGEST_STEP;
  return sum.are_constant && fits ? sum : (steps){0};
}

static steps steps_of(const fm_work *work, const steps *all, fm_id id) {
  const steps none = {.are_constant = true}, unknown = {0};
  const fm_node *node = &work->graph.nodes[id];
  if (work->facts[id].level == FM_LEVEL_HEAD) return none;
  if (node->type != FM_TYPE_INT || work->facts[id].range.wraps) return unknown;
  const fm_id *operands = node->operands;
  switch (node->op) {
    case FM_OP_INPUT:
      if (node->index == FM_INPUT_Q) return (steps){true, 1, 0};
      if (node->index == FM_INPUT_KV) return (steps){true, 0, 1};
      return node->index == FM_INPUT_DISTANCE ? (steps){true, -1, 1} : unknown;
    case FM_OP_NEG:
      return combine(all[operands[0]], -1, none);
    case FM_OP_ADD:
    case FM_OP_SUB:
      return combine(all[operands[1]], node->op == FM_OP_ADD ? 1 : -1, all[operands[0]]);
    case FM_OP_MUL: {
      bool is_small = work->graph.nodes[operands[1]].op == FM_OP_CONSTANT &&
                      fm_range_within(work->facts[operands[1]].range, -LARGEST_STEP, LARGEST_STEP);
      return is_small ? combine(all[operands[0]], work->facts[operands[1]].range.low.i, none)
                      : unknown;
    }
    default:
      return unknown;
  }
}

/* Whether these steps move along the last axis alone, which is as a rule the contiguous one. */
static bool walks_last_axis(const int *by_axis, int rank) {
  for (int axis = 0; axis < rank - 1; axis++) {
    if (by_axis[axis]) return false;
  }
  return abs(by_axis[rank - 1]) == 1;
}

static bool describe(const fm_variant *variant, const steps *all, const fm_node *load,
                     fm_tiled_read *read) {
  const fm_dtype dtype = (fm_dtype)variant->work.program->declarations[load->index].dtype;
  *read = (fm_tiled_read){.first_word = variant->first_words[load->index],
                          .rank = load->operand_count,
                          .element_bytes = (int)fm_dtype_size(dtype)};
  for (int axis = 0; axis < read->rank; axis++) {
    steps index = all[load->operands[axis]];
    if (!index.are_constant) return false;
    read->q_steps[axis] = (int)index.q;
    read->kv_steps[axis] = (int)index.kv;
  }
  read->lines_follow_q = !walks_last_axis(read->kv_steps, read->rank);
  return !read->lines_follow_q || walks_last_axis(read->q_steps, read->rank);
}

void fm_variant_find_tiled_reads(fm_variant *variant) {
  fm_work *work = &variant->work;
  fm_traits *traits = &variant->traits;
  bool *live = fm_split_live(work, &variant->score);
  steps *all = live ? fm_work_array(work, work->graph.count, sizeof *all) : NULL;
  for (fm_id id = 0; all && id < work->graph.count; id++) {
    const fm_node *node = &work->graph.nodes[id];
    all[id] = steps_of(work, all, id);
    if (!live[id] || node->op != FM_OP_LOAD || work->facts[id].level != FM_LEVEL_ELEMENT) continue;
    if (node->counters) continue; /* a read in a loop covers many tiles */
    if (traits->tiled_read_count < FM_MAX_TILED_READS &&
        describe(variant, all, node, &traits->tiled_reads[traits->tiled_read_count])) {
      variant->tiled_loads[traits->tiled_read_count++] = id;
    }
  }
  free(all);
  free(live);
}

const fm_tiled_read *fm_variant_tiled_read(const fm_variant *variant, fm_id load) {
  for (int i = 0; i < variant->traits.tiled_read_count; i++) {
    if (variant->tiled_loads[i] == load) return &variant->traits.tiled_reads[i];
  }
  return NULL;
}
