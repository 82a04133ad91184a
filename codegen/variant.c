/* Runs the passes in order, and answers questions about the result. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/optimised.h"
#include "dsl/limits.h"
#include "templates/scope.h"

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

static void optimise_score(fm_variant *variant) {
  fm_work *work = &variant->work;
  fm_split *split = &variant->score;
  int root_count = variant->traits.backward ? 2 + variant->backward.score_terms : 1;
  split->roots = fm_work_array(work, root_count, sizeof(fm_id));
  if (!split->roots) return;
  split->root_count = root_count;
  fm_id score = work->program->score == FM_NO_NODE
                    ? fm_graph_input(&work->graph, FM_INPUT_SCORE, FM_TYPE_FLOAT)
                    : fm_normalise(work, work->program->score, true);
  fm_range range = fm_work_facts(work, score).range;
  (variant->traits.backward ? fm_variant_fold_slopes : fold_score)(variant, score);
  fm_stage_score(work, split);
  if (variant->math == FM_MATH_FAST) fm_split_steps(work, split);
  fm_hoist_rows(work, split);
  fm_hoist_head(work, split, variant->factor);

  fm_cost cost = fm_split_cost(work, split, variant->math);
  fm_traits *traits = &variant->traits;
  traits->column_words = split->at[FM_LEVEL_COLUMN].words;
  traits->diagonal_words = split->at[FM_LEVEL_DIAGONAL].words;
  traits->held_registers = split->at[FM_LEVEL_HEAD].words + 2 * split->at[FM_LEVEL_ROW].words;
  traits->score_registers = cost.registers;
  traits->score_cost = cost.instructions;
  traits->score_special_ops = cost.special_ops;
  traits->score_loads = cost.loads;
  traits->score_bound = fmaxf(fabsf(range.low.f), fabsf(range.high.f));
}

static void list_mask_reads(fm_variant *variant) {
  fm_work *work = &variant->work;
  bool *live = fm_work_live(work, &variant->keeps, 1);
  variant->mask_reads = fm_work_array(work, work->program->declaration_count, sizeof(bool));
  for (fm_id id = 0; live && variant->mask_reads && id <= variant->keeps; id++) {
    const fm_node *node = &work->graph.nodes[id];
    if (live[id] && (node->op == FM_OP_LOAD || node->op == FM_OP_PARAMETER)) {
      variant->mask_reads[node->index] = true;
    }
  }
  free(live);
}

static void list_blind_nodes(fm_variant *variant) {
  fm_work *work = &variant->work;
  bool *live = fm_work_live(work, &variant->blind_test, 1);
  variant->blind_nodes = fm_work_array(work, variant->blind_test + 1, sizeof(fm_id));
  for (fm_id id = 0; live && variant->blind_nodes && id <= variant->blind_test; id++) {
    if (live[id]) variant->blind_nodes[variant->blind_node_count++] = id;
  }
  free(live);
}

/* Spends one of `budget` on each operation that changes from pair to pair, so it recurses no deeper
 * than that. */
static bool is_linear(fm_work *work, fm_id id, int *budget) {
  if (fm_work_facts(work, id).level == FM_LEVEL_HEAD) return true;
  fm_node node = fm_work_node(work, id);
  switch (node.op) {
    case FM_OP_INPUT:
      return true;
    case FM_OP_MUL:
      if (fm_work_facts(work, node.operands[0]).level != FM_LEVEL_HEAD &&
          fm_work_facts(work, node.operands[1]).level != FM_LEVEL_HEAD) {
        return false;
      }
      break;
    case FM_OP_NOT:
    case FM_OP_AND:
    case FM_OP_OR:
      if (node.type != FM_TYPE_BOOL) return false;
      break;
    case FM_OP_NEG:
    case FM_OP_ABS:
    case FM_OP_ADD:
    case FM_OP_SUB:
    case FM_OP_LT:
    case FM_OP_LE:
    case FM_OP_EQ:
      break;
    default:
      return false;
  }
  for (int i = 0; i < node.operand_count; i++) {
    if ((!i && --*budget < 0) || !is_linear(work, node.operands[i], budget)) return false;
  }
  return true;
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
  variant->blind_test = fm_derive_blind_test(work, variant->keeps);
  variant->tile_test = fm_derive_tile_test(work, variant->keeps);
  list_blind_nodes(variant);
  list_mask_reads(variant);

  unsigned uses = fm_work_facts(work, variant->keeps).uses;
  fm_traits *traits = &variant->traits;
  traits->has_mask = variant->keeps != always;
  traits->mask_uses_batch = (uses & FM_USES_BATCH) != 0;
  traits->mask_uses_head = (uses & FM_USES_HEAD) != 0;
  int budget = 10;
  traits->mask_is_linear = traits->has_mask && !uses && !work->summary_counts[FM_SIDE_ROW] &&
                           !work->summary_counts[FM_SIDE_COLUMN] &&
                           is_linear(work, variant->keeps, &budget);
  traits->mask_registers = fm_split_cost(work, split, FM_MATH_PRECISE).registers +
                           split->at[FM_LEVEL_HEAD].words + 2 * split->at[FM_LEVEL_ROW].words;
}

static void find_exact_nodes(fm_variant *variant) {
  const fm_split *score = &variant->score;
  const fm_id others[] = {variant->factor,
                          variant->sink,
                          variant->keeps,
                          variant->blind_test,
                          variant->tile_test.keeps_all,
                          variant->tile_test.may_keep};
  int terms = variant->traits.score_terms + variant->traits.sink_terms;
  int count = sizeof others / sizeof *others;
  fm_id *roots =
      fm_work_array(&variant->work, count + score->root_count + 2 * terms, sizeof *roots);
  if (!roots) return;
  memcpy(roots, others, sizeof others);
  for (int i = 0; i < score->root_count; i++) roots[count++] = score->roots[i];
  for (int i = 0; i < terms; i++) {
    roots[count++] = variant->terms[i].load;
    roots[count++] = variant->terms[i].slope;
  }
  variant->exact = fm_work_exact(&variant->work, roots, count);
  free(roots);
}

static fm_status optimise(fm_variant *variant, fm_fault *fault) {
  fm_work *work = &variant->work;
  lay_out_words(variant);
  /* The mask goes first, so that its code does not depend on the other entry points. */
  optimise_mask(variant);
  optimise_score(variant);
  variant->traits.has_sink = work->program->sink != FM_NO_NODE;
  variant->sink = variant->traits.has_sink ? fm_normalise(work, work->program->sink, false)
                                           : fm_float(work, -INFINITY);
  find_exact_nodes(variant);
  if (work->graph.status == FM_ERROR_LIMIT) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "the mod needs more than %d operations once optimised",
                   FM_MAX_NODES);
  }
  if (work->graph.status != FM_OK) return FM_FAIL_MEMORY(fault);
  fm_variant_write_notes(variant);
  return variant->notes.failed ? FM_FAIL_MEMORY(fault) : FM_OK;
}

/* `learned` is NULL for the forward pass. */
static fm_status build(const fm_program *program, fm_math math, const bool *learned,
                       fm_variant **built, fm_fault *fault) {
  fm_variant *variant = *built = calloc(1, sizeof *variant);
  if (!variant) return FM_FAIL_MEMORY(fault);
  variant->work.program = program;
  variant->math = math;
  if (learned) {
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
  return build(program, math, NULL, variant, fault);
}

fm_status fm_variant_build_backward(const fm_program *program, fm_math math, const bool *learned,
                                    fm_variant **variant, fm_fault *fault) {
  return build(program, math, learned, variant, fault);
}

void fm_variant_free(fm_variant *variant) {
  if (!variant) return;
  fm_work_free(&variant->work);
  fm_backward_free(&variant->backward);
  free(variant->terms);
  free(variant->score.roots);
  free(variant->blind_nodes);
  free(variant->exact);
  free(variant->first_words);
  free(variant->mask_reads);
  fm_text_free(&variant->notes);
  free(variant);
}

const fm_traits *fm_variant_traits(const fm_variant *variant) { return &variant->traits; }

bool fm_variant_mask_reads(const fm_variant *variant, int declaration) {
  return variant->mask_reads[declaration];
}

const char *fm_variant_notes(const fm_variant *variant) { return fm_text_string(&variant->notes); }

bool fm_variant_may_keep(const fm_variant *variant, const fm_environment *environment, int q_first,
                         int q_last, int kv_first, int kv_last, fm_value *scratch) {
  fm_value inputs[FM_INPUT_SUMMARY];
  memcpy(inputs, environment->inputs, FM_INPUT_COUNT * sizeof *inputs);
  inputs[FM_INPUT_Q_FIRST].i = q_first;
  inputs[FM_INPUT_Q_LAST].i = q_last;
  inputs[FM_INPUT_KV_FIRST].i = kv_first;
  inputs[FM_INPUT_KV_LAST].i = kv_last;
  fm_environment with_box = {inputs, environment->bound};
  fm_eval_nodes(&variant->work.graph, variant->blind_nodes, variant->blind_node_count, &with_box,
                scratch);
  return scratch[variant->blind_test].i != 0;
}

size_t fm_variant_scratch_count(const fm_variant *variant) {
  return (size_t)variant->blind_test + 1;
}
