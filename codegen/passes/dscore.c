/* Brings a score and its derivatives into the optimiser together, so that they share their values.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/passes/optimised.h"
#include "dsl/ir/limits.h"

static bool is_finite(fm_work *work, fm_id id) {
  fm_range range = fm_work_facts(work, id).range;
  return !range.may_be_nan && isfinite(range.low.f) && isfinite(range.high.f);
}

static bool is_finite_constant(fm_work *work, fm_id id) {
  return fm_work_node(work, id).op == FM_OP_CONSTANT && is_finite(work, id);
}

/* If so, a weight of zero times a derivative needs no guard. */
static bool has_bounded_gradients(fm_variant *variant) {
  const fm_backward *backward = &variant->backward;
  fm_work trial = {.program = &backward->program, .finite_scores = true};
  fm_id derivatives[1 + FM_MAX_LEARNED_READS] = {backward->dscore};
  for (int i = 0; i < backward->score_param_grads; i++)
    derivatives[1 + i] = backward->param_grads[i].derivative;
  fm_normalise_all(&trial, derivatives, 1 + backward->score_param_grads, true);
  bool bounded = true;
  for (int i = 0; i <= backward->score_param_grads; i++)
    bounded &= is_finite(&trial, derivatives[i]);
  if (trial.graph.status != FM_OK) variant->work.graph.status = trial.graph.status;
  fm_work_free(&trial);
  return bounded;
}

/* A constant factor waits for the sums of dQ and dK. Any other could differ between their heads. */
static fm_id split_dscore(fm_variant *variant, fm_scaled dscore) {
  fm_work *work = &variant->work;
  fm_id one = fm_float(work, 1);
  fm_id whole = fm_scaled_whole(work, dscore);
  if (is_finite_constant(work, whole)) {
    dscore = (fm_scaled){whole, one};
  } else if (!is_finite_constant(work, dscore.factor)) {
    dscore = (fm_scaled){one, whole};
  }
  variant->dscore_factor = dscore.factor;
  variant->traits.unit_dscore = dscore.value == one;
  return dscore.value;
}

enum { LOAD, DERIVATIVE, TERMS, FACTOR, ROOTS_EACH };

/* `roots` and `folded` have room for the score, for dscore, and then for each read's roots. */
static void fold_together(fm_variant *variant, fm_id *roots, fm_scaled *folded) {
  fm_work *work = &variant->work;
  const fm_backward *backward = &variant->backward;
  int reads = backward->score_param_grads + backward->sink_param_grads;
  roots[1] = backward->dscore;
  for (int i = 0; i < reads; i++) {
    fm_param_grad read = backward->param_grads[i];
    const fm_id own[ROOTS_EACH] = {read.load, read.derivative, read.terms, read.factor};
    memcpy(&roots[2 + ROOTS_EACH * i], own, sizeof own);
  }
  fm_normalise_all(work, roots + 1, 1 + ROOTS_EACH * reads, true);
  fm_fold_scale(work, roots, 2 + ROOTS_EACH * reads, variant->math, folded);
  variant->factor = folded[0].factor;
  variant->score.roots[0] = folded[0].value;
  variant->score.roots[1] = split_dscore(variant, folded[1]);
  for (int i = 0; i < reads; i++) {
    const fm_scaled *own = &folded[2 + ROOTS_EACH * i];
    fm_param_grad *read = &variant->param_grads[i];
    *read =
        (fm_param_grad){own[LOAD].value, fm_scaled_whole(work, own[DERIVATIVE]), own[TERMS].value,
                        fm_scaled_whole(work, own[FACTOR]), backward->param_grads[i].tensor};
    if (i < backward->score_param_grads) variant->score.roots[2 + i] = read->derivative;
  }
}

static int count_needed(fm_work *work, fm_id root) {
  if (root == FM_NO_NODE) return 0;
  bool *live = fm_work_live(work, &root, 1);
  int count = 0;
  for (fm_id id = 0; live && id <= root; id++) count += live[id];
  free(live);
  return count;
}

/* Each read's place, and each derivative of a sink, is written out with all that it needs. Shared
 * values so count once for each, or the text could grow with the square of the mod. */
static void limit_repeats(fm_variant *variant) {
  fm_work *work = &variant->work;
  int score_param_grads = variant->backward.score_param_grads, total = 0;
  for (int i = 0; i < score_param_grads + variant->backward.sink_param_grads; i++) {
    const fm_param_grad *read = &variant->param_grads[i];
    total += count_needed(work, read->load) + count_needed(work, read->terms) +
             count_needed(work, read->factor);
    if (i >= score_param_grads) total += count_needed(work, read->derivative);
    if (total > FM_MAX_NODES && work->graph.status == FM_OK) work->graph.status = FM_ERROR_LIMIT;
  }
}

/* Whether each read's gradient is a constant times dS, and goes to a place that needs no score. */
static bool has_additive_reads(fm_variant *variant) {
  fm_work *work = &variant->work;
  bool additive = variant->traits.unit_dscore && variant->traits.score_param_grads > 0;
  for (int i = 0; additive && i < variant->traits.score_param_grads; i++) {
    const fm_param_grad *read = &variant->param_grads[i];
    additive = read->terms == FM_NO_NODE && is_finite_constant(work, read->derivative) &&
               fm_work_facts(work, read->load).level != FM_LEVEL_SCORE;
  }
  return additive;
}

void fm_variant_fold_derivatives(fm_variant *variant, fm_id score) {
  fm_work *work = &variant->work;
  fm_traits *traits = &variant->traits;
  traits->score_param_grads = variant->backward.score_param_grads;
  traits->sink_param_grads = variant->backward.sink_param_grads;
  traits->bounded_gradients = has_bounded_gradients(variant);
  int reads = traits->score_param_grads + traits->sink_param_grads;
  variant->param_grads = fm_work_array(work, reads, sizeof *variant->param_grads);
  fm_id *roots = fm_work_array(work, 2 + ROOTS_EACH * reads, sizeof *roots);
  fm_scaled *folded = fm_work_array(work, 2 + ROOTS_EACH * reads, sizeof *folded);
  if (variant->param_grads && roots && folded) {
    roots[0] = score;
    fold_together(variant, roots, folded);
    limit_repeats(variant);
    traits->additive_reads = has_additive_reads(variant);
  }
  free(folded);
  free(roots);
}
