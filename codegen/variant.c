/* Runs the passes in order. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/emit/print.h"
#include "dsl/ir/limits.h"

_Static_assert(FM_MAX_BINDING_WORDS <= FM_MAX_WORDS, "any program that parses must fit a kernel");

static void lay_out_words(fm_variant *variant) {
  const fm_program *program = variant->work.program;
  variant->first_words = fm_work_array(&variant->work, program->declaration_count, sizeof(int));
  for (int i = 0; variant->first_words && i < program->declaration_count; i++) {
    variant->first_words[i] = variant->traits.word_count;
    variant->traits.word_count += 1 + 2 * program->declarations[i].rank;
  }
}

static void fold_score(fm_variant *variant, fm_id score) {
  fm_scaled scaled;
  fm_fold_scale(&variant->work, &score, 1, variant->math, &scaled);
  variant->factor = scaled.factor;
  variant->score.roots[0] = scaled.value;
}

static fm_id normalised_score(fm_work *work) {
  if (work->program->score != FM_NO_NODE) return fm_normalise(work, work->program->score, true);
  return fm_graph_input(&work->graph, FM_INPUT_SCORE, FM_TYPE_FLOAT);
}

static bool reads_key_position(fm_work *work, fm_id root) {
  bool *live = fm_work_live(work, &root, 1);
  bool reads = false;
  for (fm_id id = 0; live && id <= root; id++) {
    fm_level level = fm_work_facts(work, id).level;
    reads |= live[id] && level >= FM_LEVEL_COLUMN && level <= FM_LEVEL_ELEMENT;
  }
  free(live);
  return reads;
}

/* A template can take a whole tile's sigmoids for less than the mod can take them one by one. The
 * roots become the operands of its two forms: an exponential's, and a tanh's. */
static void leave_sigmoid_to_template(fm_variant *variant) {
  fm_work *work = &variant->work;
  fm_id *roots = variant->score.roots;
  fm_node node = fm_work_node(work, roots[0]);
  if (node.op != FM_OP_SIGMOID || variant->math != FM_MATH_FAST || variant->traits.backward) return;
  fm_id logit = node.operands[0];
  roots[0] = fm_spread_factor(work, logit, (float)M_LOG2E);
  /* A multiply costs less than staging each key's values twice. */
  roots[1] = reads_key_position(work, logit)
                 ? fm_op2(work, FM_OP_MUL, roots[0], fm_float(work, (float)(M_LN2 / 2)))
                 : fm_spread_factor(work, logit, 0.5F);
  variant->score.root_count = 2;
  variant->traits.sigmoid_weights = true;
}

/* A backward variant's q is the mod's kv. */
static bool learns_pair_bias(const fm_variant *variant) {
  const fm_traits *traits = &variant->traits;
  if (!variant->param_grads || !traits->additive_reads || traits->score_param_grads != 1)
    return false;
  const fm_tiled_read *read = fm_variant_tiled_read(variant, variant->param_grads[0].load);
  return read && read->q_steps[read->rank - 1] == 1 && !read->kv_steps[read->rank - 1];
}

static void optimise_score(fm_variant *variant) {
  fm_work *work = &variant->work;
  fm_split *split = &variant->score;
  int root_count = variant->traits.backward ? 2 + variant->backward.score_param_grads : 1;
  split->roots = fm_work_array(work, root_count + 1, sizeof(fm_id)); /* a sigmoid adds one */
  if (!split->roots) return;
  split->root_count = root_count;
  fm_id score = normalised_score(work);
  fm_range range = fm_work_facts(work, score).range;
  (variant->traits.backward ? fm_variant_fold_derivatives : fold_score)(variant, score);
  if (work->program->no_softmax) { /* and so no exponent for a factor to join */
    split->roots[0] = fm_scaled_whole(work, (fm_scaled){variant->factor, split->roots[0]});
    variant->factor = fm_float(work, 1);
    leave_sigmoid_to_template(variant);
  }
  fm_stage_score(work, split);
  if (variant->math == FM_MATH_FAST) fm_split_steps(work, split);
  fm_hoist_rows(work, split);
  fm_hoist_head(work, split, variant->factor);

  fm_variant_find_tiled_reads(variant);

  fm_cost cost = fm_split_cost(work, split, variant->math);
  fm_traits *traits = &variant->traits;
  traits->column_words = split->at[FM_LEVEL_COLUMN].words;
  traits->diagonal_words = split->at[FM_LEVEL_DIAGONAL].words;
  traits->diagonal_cost = split->at[FM_LEVEL_DIAGONAL].cost;
  traits->learns_by_diagonal =
      traits->score_param_grads && variant->param_grads && traits->diagonal_words &&
      variant->param_grads[0].terms == FM_NO_NODE &&
      fm_work_facts(work, variant->param_grads[0].load).level == FM_LEVEL_DIAGONAL;
  traits->learns_pair_bias = learns_pair_bias(variant);
  traits->held_registers = split->at[FM_LEVEL_HEAD].words + 2 * split->at[FM_LEVEL_ROW].words;
  traits->score_registers = cost.registers;
  traits->score_cost = cost.instructions;
  traits->score_special_ops = cost.special_ops;
  traits->score_loads = cost.loads;
  traits->score_bound = fmaxf(fabsf(range.low.f), fabsf(range.high.f));
}

static void optimise_mask(fm_variant *variant) {
  fm_work *work = &variant->work;
  fm_split *split = &variant->mask;
  fm_id always = fm_graph_bool(&work->graph, true);
  split->roots = &variant->keeps;
  split->root_count = 1;
  variant->keeps =
      work->program->mask == FM_NO_NODE ? always : fm_normalise(work, work->program->mask, false);
  fm_hoist_mask_columns(work, split);
  fm_hoist_rows(work, split);
  fm_hoist_head(work, split, FM_NO_NODE);
  variant->host_tile_test = fm_derive_host_tile_test(work, variant->keeps);
  variant->tile_test = fm_derive_tile_test(work, variant->keeps);
  fm_variant_list_host_nodes(variant);
  fm_variant_find_blocks(variant);

  unsigned uses = fm_work_facts(work, variant->keeps).uses;
  fm_traits *traits = &variant->traits;
  traits->has_mask = variant->keeps != always;
  traits->mask_uses_batch = (uses & FM_USES_BATCH) != 0;
  traits->mask_uses_head = (uses & FM_USES_HEAD) != 0;
  fm_linearity linearity =
      traits->has_mask ? fm_mask_linearity(work, variant->keeps) : FM_NONLINEAR;
  traits->mask_is_linear = linearity != FM_NONLINEAR;
  traits->mask_is_rough = linearity == FM_LINEAR_BUT_ROUGH;
  traits->mask_registers = fm_split_cost(work, split, FM_MATH_PRECISE).registers +
                           split->at[FM_LEVEL_HEAD].words + 2 * split->at[FM_LEVEL_ROW].words;
}

/* With a tolerance the inputs decide which tiles to visit, as a mask for each head would. */
static void bound_score(fm_variant *variant) {
  fm_work *work = &variant->work;
  if (!variant->has_tolerance) return;
  variant->stays_below = fm_derive_score_test(work, normalised_score(work));
  fm_traits *traits = &variant->traits;
  traits->has_mask = traits->mask_uses_batch = traits->mask_uses_head = true;
  traits->mask_is_linear = false;
}

static void copy_dimensions(fm_variant *variant) {
  const fm_program *program = variant->work.program;
  int count = variant->traits.backward || variant->traits.ordered
                  ? 0
                  : program->declaration_count * FM_MAX_RANK;
  variant->dimensions = fm_work_array(&variant->work, count, sizeof(fm_id));
  if (!variant->dimensions || !count) return;
  memcpy(variant->dimensions, program->dimensions, (size_t)count * sizeof(fm_id));
  fm_normalise_all(&variant->work, variant->dimensions, count, false);
  variant->dimension_count = count;
}

static void find_exact_nodes(fm_variant *variant) {
  const fm_split *score = &variant->score;
  const fm_id others[] = {variant->factor,
                          variant->sink,
                          variant->keeps,
                          variant->stays_below,
                          variant->globals[FM_ORDER_QUERIES],
                          variant->globals[FM_ORDER_KEYS],
                          variant->host_tile_test.may_keep,
                          variant->tile_test.keeps_all,
                          variant->tile_test.may_keep};
  int reads = variant->traits.score_param_grads + variant->traits.sink_param_grads;
  int count = sizeof others / sizeof *others;
  fm_id *roots = fm_work_array(&variant->work,
                               count + variant->dimension_count + score->root_count + 4 * reads,
                               sizeof *roots);
  if (!roots) return;
  memcpy(roots, others, sizeof others);
  for (int i = 0; i < variant->dimension_count; i++) roots[count++] = variant->dimensions[i];
  for (int i = 0; i < score->root_count; i++) roots[count++] = score->roots[i];
  for (int i = 0; i < reads; i++) {
    roots[count++] = variant->param_grads[i].load;
    roots[count++] = variant->param_grads[i].derivative;
    roots[count++] = variant->param_grads[i].terms;
    roots[count++] = variant->param_grads[i].factor;
  }
  variant->exact = fm_work_exact(&variant->work, roots, count);
  free(roots);
}

static fm_status optimise(fm_variant *variant, fm_fault *fault) {
  fm_work *work = &variant->work;
  int learned_reads = variant->backward.score_param_grads + variant->backward.sink_param_grads;
  if (learned_reads > FM_MAX_LEARNED_READS) {
    return FM_FAIL(fault, FM_ERROR_LIMIT,
                   "the mod reads learned tensors in %d places, and the limit is %d", learned_reads,
                   FM_MAX_LEARNED_READS);
  }
  lay_out_words(variant);
  /* The mask goes first, so that its code does not depend on the other entry points. */
  optimise_mask(variant);
  bound_score(variant);
  optimise_score(variant);
  variant->traits.no_softmax = work->program->no_softmax;
  variant->traits.has_sink = work->program->sink != FM_NO_NODE;
  variant->sink = variant->traits.has_sink ? fm_normalise(work, work->program->sink, false)
                                           : fm_float(work, -INFINITY);
  for (int side = 0; side < FM_ORDER_SIDES; side++) {
    fm_id global = variant->traits.ordered ? variant->over_slots.globals[side] : FM_NO_NODE;
    variant->globals[side] = global == FM_NO_NODE ? global : fm_normalise(work, global, false);
    /* The tables differ by batch element even where the mask no longer reads them. */
    if (global != FM_NO_NODE && (work->program->graph.nodes[global].uses & FM_USES_BATCH))
      variant->traits.mask_uses_batch = true;
  }
  copy_dimensions(variant);
  find_exact_nodes(variant);
  if (work->graph.status == FM_ERROR_LIMIT) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "the mod needs more than %d operations once optimised",
                   FM_MAX_NODES);
  }
  if (work->graph.status != FM_OK) return FM_FAIL_MEMORY(fault);
  fm_variant_write_notes(variant);
  return variant->notes.failed ? FM_FAIL_MEMORY(fault) : FM_OK;
}

static fm_status build(const fm_program *program, fm_math math, const bool *learned,
                       bool has_tolerance, bool ordered, fm_variant **built, fm_fault *fault) {
  fm_variant *variant = *built = calloc(1, sizeof *variant);
  if (!variant) return FM_FAIL_MEMORY(fault);
  variant->traits.ordered = ordered;
  if (ordered) {
    fm_rewrite_over_slots(program, &variant->over_slots);
    program = &variant->over_slots.program;
  }
  variant->work.program = program;
  variant->work.graph.status = program->graph.status;
  variant->math = math;
  variant->has_tolerance = has_tolerance;
  variant->stays_below = FM_NO_NODE;
  if (learned && program->graph.status == FM_OK) {
    variant->traits.backward = true;
    fm_backward_derive(program, learned, &variant->backward);
    variant->work.program = &variant->backward.program;
    variant->work.graph.status = variant->backward.program.graph.status;
  }
  fm_status status = optimise(variant, fault);
  if (status != FM_OK) {
    fm_variant_free(variant);
    *built = NULL;
  }
  return status;
}

fm_status fm_variant_build(const fm_program *program, fm_math math, fm_variant **variant,
                           fm_fault *fault) {
  return fm_variant_build_for(program, math, NULL, false, variant, fault);
}

fm_status fm_variant_build_for(const fm_program *program, fm_math math, const bool *learned,
                               bool has_tolerance, fm_variant **built, fm_fault *fault) {
  return build(program, math, learned, has_tolerance, false, built, fault);
}

fm_status fm_variant_build_ordered(const fm_program *program, fm_math math, const bool *learned,
                                   fm_variant **variant, fm_fault *fault) {
  return build(program, math, learned, false, true, variant, fault);
}

void fm_variant_free(fm_variant *variant) {
  if (!variant) return;
  fm_work_free(&variant->work);
  fm_backward_free(&variant->backward);
  fm_rewritten_free(&variant->over_slots);
  free(variant->param_grads);
  free(variant->score.roots);
  free(variant->may_keep_nodes.ids);
  free(variant->keeps_all_nodes.ids);
  free(variant->dimensions);
  free(variant->exact);
  free(variant->first_words);
  fm_text_free(&variant->notes);
  free(variant);
}

const fm_traits *fm_variant_traits(const fm_variant *variant) { return &variant->traits; }

const char *fm_variant_notes(const fm_variant *variant) { return fm_text_string(&variant->notes); }
