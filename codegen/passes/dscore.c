/* Brings a score and its derivatives into the optimiser together, so that they share their values.
 */
#include <math.h>
#include <stdlib.h>

#include "codegen/passes/optimised.h"
#include "dsl/ir/limits.h"

static bool is_finite(fm_work *work, fm_id id) {
  fm_range range = fm_work_facts(work, id).range;
  return !range.may_be_nan && isfinite(range.low.f) && isfinite(range.high.f);
}

static bool is_finite_constant(fm_work *work, fm_id id) {
  return fm_work_node(work, id).op == FM_OP_CONSTANT && is_finite(work, id);
}

/* If so, a weight of zero times a slope needs no guard. */
static bool has_bounded_slopes(fm_variant *variant) {
  const fm_backward *backward = &variant->backward;
  fm_work trial = {.program = &backward->program, .finite_scores = true};
  fm_id slopes[1 + FM_MAX_LEARNED_READS] = {backward->slope};
  for (int i = 0; i < backward->score_terms; i++) slopes[1 + i] = backward->terms[i].slope;
  fm_normalise_all(&trial, slopes, 1 + backward->score_terms, true);
  bool bounded = true;
  for (int i = 0; i <= backward->score_terms; i++) bounded &= is_finite(&trial, slopes[i]);
  if (trial.graph.status != FM_OK) variant->work.graph.status = trial.graph.status;
  fm_work_free(&trial);
  return bounded;
}

/* A constant factor waits for the sums of dQ and dK. Any other could differ between their heads. */
static fm_id split_slope(fm_variant *variant, fm_scaled slope) {
  fm_work *work = &variant->work;
  fm_id one = fm_float(work, 1);
  fm_id whole = fm_scaled_whole(work, slope);
  if (is_finite_constant(work, whole)) {
    slope = (fm_scaled){whole, one};
  } else if (!is_finite_constant(work, slope.factor)) {
    slope = (fm_scaled){one, whole};
  }
  variant->slope_factor = slope.factor;
  variant->traits.unit_slope = slope.value == one;
  return slope.value;
}

/* `roots` and `folded` have room for the score, its slope, and a load and a slope for each term. */
static void fold_together(fm_variant *variant, fm_id *roots, fm_scaled *folded) {
  fm_work *work = &variant->work;
  const fm_backward *backward = &variant->backward;
  int terms = backward->score_terms + backward->sink_terms;
  roots[1] = backward->slope;
  for (int i = 0; i < terms; i++) {
    roots[2 + 2 * i] = backward->terms[i].load;
    roots[3 + 2 * i] = backward->terms[i].slope;
  }
  fm_normalise_all(work, roots + 1, 1 + 2 * terms, true);
  fm_fold_scale(work, roots, 2 + 2 * terms, variant->math, folded);
  variant->factor = folded[0].factor;
  variant->score.roots[0] = folded[0].value;
  variant->score.roots[1] = split_slope(variant, folded[1]);
  for (int i = 0; i < terms; i++) {
    variant->terms[i] = (fm_term){folded[2 + 2 * i].value, fm_scaled_whole(work, folded[3 + 2 * i]),
                                  backward->terms[i].tensor};
    if (i < backward->score_terms) variant->score.roots[2 + i] = variant->terms[i].slope;
  }
}

static int count_needed(fm_work *work, fm_id root) {
  bool *live = fm_work_live(work, &root, 1);
  int count = 0;
  for (fm_id id = 0; live && id <= root; id++) count += live[id];
  free(live);
  return count;
}

/* Each term's place, and each slope of a sink, is written out with all that it needs. Shared values
 * so count once for each, or the text could grow with the square of the mod. */
static void limit_repeats(fm_variant *variant) {
  fm_work *work = &variant->work;
  int score_terms = variant->backward.score_terms, total = 0;
  for (int i = 0; i < score_terms + variant->backward.sink_terms; i++) {
    total += count_needed(work, variant->terms[i].load);
    if (i >= score_terms) total += count_needed(work, variant->terms[i].slope);
    if (total > FM_MAX_NODES && work->graph.status == FM_OK) work->graph.status = FM_ERROR_LIMIT;
  }
}

void fm_variant_fold_slopes(fm_variant *variant, fm_id score) {
  fm_work *work = &variant->work;
  fm_traits *traits = &variant->traits;
  traits->score_terms = variant->backward.score_terms;
  traits->sink_terms = variant->backward.sink_terms;
  traits->bounded_slopes = has_bounded_slopes(variant);
  int terms = traits->score_terms + traits->sink_terms;
  variant->terms = fm_work_array(work, terms, sizeof *variant->terms);
  fm_id *roots = fm_work_array(work, 2 + 2 * terms, sizeof *roots);
  fm_scaled *folded = fm_work_array(work, 2 + 2 * terms, sizeof *folded);
  if (variant->terms && roots && folded) {
    roots[0] = score;
    fold_together(variant, roots, folded);
    limit_repeats(variant);
  }
  free(folded);
  free(roots);
}
