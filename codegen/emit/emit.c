/* Writes the structs and functions that templates/abi/scope.h lists. */
#include "codegen/emit/print.h"

#define SCOPE "const fm_scope &scope"
#define TILE                                               \
  SCOPE                                                    \
  ", const MaskHead &head, fm_box box,\n"                  \
  "    const Summary *row_low, const Summary *row_high,\n" \
  "    const Summary *column_low, const Summary *column_high"

/* For a function that is handed the values hoisted to the levels in `levels`, a bit for each. */
static fm_printer printer(const fm_variant *variant, fm_text *text, const fm_split *split,
                          unsigned levels) {
  fm_printer self = {.variant = variant,
                     .text = text,
                     .staged = split == &variant->score,
                     .scope = "scope.",
                     .q = "q",
                     .kv = "kv",
                     .distance = "distance"};
  for (fm_level level = FM_LEVEL_HEAD; level < FM_LEVEL_ELEMENT; level++) {
    if (levels >> level & 1U) self.given.at[level] = split->at[level];
  }
  return self;
}

enum { NOTHING = 0, THE_HEAD = 1 << FM_LEVEL_HEAD, EVERY_LEVEL = (1 << FM_LEVEL_ELEMENT) - 1 };

static void emit_function(const fm_printer *self, const char *signature, fm_id result) {
  fm_text_format(self->text, "\nFM_DEVICE %s {\n", signature);
  fm_print_statements(self, &result, 1);
  fm_print(self, "  return $0;\n}\n", &result);
}

/* A struct of hoisted values, and the function that fills it. */
static void emit_holder(const fm_printer *self, const char *type, const char *signature,
                        const fm_hoisted *hoisted) {
  fm_text *text = self->text;
  fm_text_format(text, "\nstruct %s {%s", type, hoisted->count > 0 ? "\n" : "");
  for (int i = 0; i < hoisted->count; i++) {
    fm_id id = hoisted->ids[i];
    fm_text_format(text, "  %s v%d;\n", fm_type_name(&self->variant->work, id), id);
    if (hoisted->divides[i]) fm_text_format(text, "  fm_divisor v%d_divisor;\n", id);
  }
  fm_text_format(text, "};\n\nFM_DEVICE %s %s {\n", type, signature);
  fm_print_statements(self, hoisted->ids, hoisted->count);
  fm_text_add(text, "  return {");
  for (int i = 0; i < hoisted->count; i++) {
    if (i > 0) fm_text_add(text, ", ");
    fm_print(self, hoisted->divides[i] ? "$0, fm_divisor_of($0)" : "$0", &hoisted->ids[i]);
  }
  fm_text_add(text, "};\n}\n");
}

/* Leaves the function open. `load`, unless NULL, gets its indices worked out too. */
static void open_stager(const fm_printer *self, const char *signature, const fm_hoisted *hoisted,
                        const fm_node *load) {
  const fm_work *work = &self->variant->work;
  fm_id roots[FM_MAX_HOISTED + FM_MAX_RANK];
  int count = 0;
  for (int i = 0; i < hoisted->count; i++) roots[count++] = hoisted->ids[i];
  for (int i = 0; load && i < load->operand_count; i++) roots[count++] = load->operands[i];
  fm_text_format(self->text, "\nFM_DEVICE %s {\n", signature);
  fm_print_statements(self, roots, count);
  for (int i = 0; i < hoisted->count; i++) {
    fm_text_format(self->text, "  fm_stage_%s(words + %d, ", fm_kind_name(work, hoisted->ids[i]),
                   fm_staged_word(work, hoisted, i));
    fm_print(self, "$0);\n", &hoisted->ids[i]);
  }
}

static void emit_stagers(const fm_printer *self) {
  const fm_variant *variant = self->variant;
  open_stager(self, "void score_column(" SCOPE ", const Head &head, int kv, unsigned *words)",
              &variant->score.at[FM_LEVEL_COLUMN], NULL);
  fm_text_add(self->text, "}\n");
  const fm_node *load = variant->traits.learns_by_diagonal
                            ? &variant->work.graph.nodes[variant->param_grads[0].load]
                            : NULL;
  open_stager(self,
              "fm_place score_diagonal(" SCOPE
              ", const Head &head, int distance,\n    unsigned *words)",
              &variant->score.at[FM_LEVEL_DIAGONAL], load);
  fm_text_add(self->text, load ? "  return " : "  return {0, false}");
  if (load) fm_print_contiguous_place(self, load);
  fm_text_add(self->text, ";\n}\n");
}

static void emit_axis_steps(fm_text *text, const int *steps, int rank) {
  for (int axis = 0; axis < rank; axis++)
    fm_text_format(text, axis ? ", %d" : ", {%d", steps[axis]);
  fm_text_add(text, "}");
}

static void emit_tiled_reads(fm_printer self) {
  const fm_traits *traits = &self.variant->traits;
  fm_text *text = self.text;
  fm_text_format(text, "\nconstexpr int kTiledReads = %d;\n", traits->tiled_read_count);
  fm_text_add(text, "\nFM_DEVICE constexpr fm_tiled_read tiled_read(int read) {\n");
  for (int i = 0; i < traits->tiled_read_count; i++) {
    const fm_tiled_read *read = &traits->tiled_reads[i];
    fm_text_format(text, "  if (read == %d) return {%d, %d, %d, %d", i, read->first_word,
                   read->rank, read->element_bytes, read->lines_follow_q);
    emit_axis_steps(text, read->q_steps, read->rank);
    emit_axis_steps(text, read->kv_steps, read->rank);
    fm_text_add(text, "};\n");
  }
  fm_text_add(text, "  return {};\n}\n\nFM_DEVICE void tiled_indices(int read, " SCOPE
                    ", const Head &head, int q, int kv,\n    long long *indices) {\n");
  self.distance = "(kv - q)";
  for (int i = 0; i < traits->tiled_read_count; i++) {
    const fm_node *load = &self.variant->work.graph.nodes[self.variant->tiled_loads[i]];
    fm_text_format(text, "  if (read == %d) {\n", i);
    fm_print_statements(&self, load->operands, load->operand_count);
    for (int axis = 0; axis < load->operand_count; axis++) {
      fm_text_format(text, "  indices[%d] = ", axis);
      fm_print(&self, "$0;\n", &load->operands[axis]);
    }
    fm_text_add(text, "  }\n");
  }
  fm_text_add(text, "}\n");
}

static void emit_score(const fm_variant *variant, fm_text *text) {
  const fm_split *split = &variant->score;
  fm_printer self = printer(variant, text, split, NOTHING);
  emit_holder(&self, "Head", "score_head(" SCOPE ")", &split->at[FM_LEVEL_HEAD]);
  self = printer(variant, text, split, THE_HEAD);
  emit_function(&self, "float score_factor(" SCOPE ", const Head &head)", variant->factor);
  emit_holder(&self, "Row", "score_row(" SCOPE ", const Head &head, int q)",
              &split->at[FM_LEVEL_ROW]);
  emit_stagers(&self);
  emit_tiled_reads(self);
  self = printer(variant, text, split, EVERY_LEVEL);
  self.tiled = true;
  self.q = "element.q";
  self.kv = "(element.kv_base + element.kv_step)";
  self.distance = "(element.distance_base + element.distance_step)";
  fm_text_format(
      text,
      "\nFM_DEVICE float score(" SCOPE
      ", const Head &head, const Row &row,\n"
      "    const unsigned *column, const unsigned *diagonal, float dot, fm_element element%s) {\n",
      variant->traits.backward ? ",\n    float *derivatives" : "");
  fm_print_statements(&self, split->roots, split->root_count);
  if (variant->traits.sigmoid_weights) {
    fm_print(&self, "  return element.for_tanh ? $1 : $0;\n}\n", split->roots);
    return;
  }
  for (int i = 1; i < split->root_count; i++) {
    fm_text_format(text, "  derivatives[%d] = ", i - 1);
    fm_print(&self, "$0;\n", &split->roots[i]);
  }
  fm_print(&self, "  return $0;\n}\n", split->roots);
}

static void emit_mask(const fm_variant *variant, fm_text *text) {
  const fm_split *split = &variant->mask;
  fm_printer self = printer(variant, text, split, NOTHING);
  emit_holder(&self, "MaskHead", "mask_head(" SCOPE ")", &split->at[FM_LEVEL_HEAD]);
  self = printer(variant, text, split, THE_HEAD);
  emit_holder(&self, "MaskRow", "mask_row(" SCOPE ", const MaskHead &head, int q)",
              &split->at[FM_LEVEL_ROW]);
  emit_holder(&self, "MaskColumn", "mask_column(" SCOPE ", const MaskHead &head, int kv)",
              &split->at[FM_LEVEL_COLUMN]);
  self = printer(variant, text, split, EVERY_LEVEL);
  self.distance = "(kv - q)";
  emit_function(&self,
                "bool mask(" SCOPE
                ", const MaskHead &head, const MaskRow &row,\n"
                "    const MaskColumn &column, int q, int kv)",
                variant->keeps);
}

static void emit_summariser(const fm_printer *self, fm_side side) {
  const fm_work *work = &self->variant->work;
  fm_text_format(self->text,
                 "\nFM_DEVICE void summarise_%s(" SCOPE
                 ", const MaskHead &head, int %s,\n    Summary *low, Summary *high) {\n",
                 side == FM_SIDE_ROW ? "row" : "column", side == FM_SIDE_ROW ? "q" : "kv");
  fm_print_statements(self, work->summaries[side], work->summary_counts[side]);
  for (int slot = 0; slot < work->summary_counts[side]; slot++) {
    const fm_id *id = &work->summaries[side][slot];
    fm_text_format(self->text, "  low[%d] = high[%d] = ", slot, slot);
    fm_print(self, work->graph.nodes[*id].type == FM_TYPE_FLOAT ? "fm_float_key($0);\n" : "$0;\n",
             id);
  }
  fm_text_add(self->text, "}\n");
}

static void emit_tile_test(const fm_variant *variant, fm_text *text) {
  const fm_work *work = &variant->work;
  bool wide = false;
  for (fm_side side = FM_SIDE_ROW; side < FM_SIDE_COUNT; side++) {
    for (int slot = 0; slot < work->summary_counts[side]; slot++) {
      wide = wide || fm_work_is_wide(work, work->summaries[side][slot]);
    }
  }
  fm_text_format(text, "\nusing Summary = %s;\n", wide ? "long long" : "int");
  fm_printer self = printer(variant, text, &variant->mask, THE_HEAD);
  emit_summariser(&self, FM_SIDE_ROW);
  emit_summariser(&self, FM_SIDE_COLUMN);
  if (variant->has_tolerance) {
    emit_function(&self, "bool stays_below(" TILE ", float reach, float limit)",
                  variant->stays_below);
  }
  fm_text_add(text, "\nFM_DEVICE fm_verdict test_tile(" TILE ") {\n");
  fm_id roots[] = {variant->tile_test.keeps_all, variant->tile_test.may_keep};
  fm_print_statements(&self, roots, 2);
  fm_print(&self, "  return $0 ? FM_TILE_FULL : $1 ? FM_TILE_UNDECIDED : FM_TILE_EMPTY;\n}\n",
           roots);
}

static bool is_affine(const fm_variant *variant, fm_id load) {
  return fm_variant_tiled_read(variant, load) != NULL;
}

static bool has_own_entries(const fm_variant *variant, fm_id load) {
  const fm_node *nodes = variant->work.graph.nodes;
  bool own = is_affine(variant, load);
  for (int axis = 0; axis < nodes[load].operand_count; axis++) {
    const fm_node *index = &nodes[nodes[load].operands[axis]];
    own |= index->op == FM_OP_INPUT && index->index == FM_INPUT_KV;
  }
  return own;
}

static void emit_read_test(const fm_printer *self, const char *name,
                           bool (*holds)(const fm_variant *, fm_id)) {
  const fm_variant *variant = self->variant;
  fm_text_format(self->text, "\nFM_DEVICE constexpr bool %s(int read) {\n", name);
  for (int i = 0; i < variant->traits.score_param_grads; i++) {
    if (!holds(variant, variant->param_grads[i].load)) continue;
    fm_text_format(self->text, "  if (read == %d) return true;\n", i);
  }
  fm_text_add(self->text, "  return false;\n}\n");
}

static void emit_read_traits(const fm_printer *self) {
  const fm_variant *variant = self->variant;
  int count = variant->traits.score_param_grads;
  emit_read_test(self, "has_own_entries", has_own_entries);
  emit_read_test(self, "is_affine", is_affine);
  fm_text_format(self->text, "\nconstexpr bool kAdditiveReads = %s;\n",
                 variant->traits.additive_reads ? "true" : "false");
  fm_text_add(self->text, "\nFM_DEVICE float read_factor(int read) {\n");
  for (int i = 0; variant->traits.additive_reads && i < count; i++) {
    fm_text_format(self->text, "  if (read == %d) ", i);
    fm_print(self, "return $0;\n", &variant->param_grads[i].derivative);
  }
  fm_text_add(self->text, "  return 0;\n}\n");
}

static const char *level_name(const fm_work *work, const fm_param_grad *read) {
  static const char *const names[FM_LEVEL_COUNT] = {"HEAD",     "ROW",     "COLUMN",
                                                    "DIAGONAL", "ELEMENT", "ELEMENT"};
  return names[work->facts[read->load].level];
}

static void emit_places(fm_printer self, int count) {
  const fm_variant *variant = self.variant;
  self.kv = "kv";
  fm_text_add(self.text, "\nFM_DEVICE fm_place read_place(int read, " SCOPE
                         ", float dot, int q, int kv,\n    int distance) {\n");
  for (int i = 0; i < count; i++) {
    const fm_node *load = &variant->work.graph.nodes[variant->param_grads[i].load];
    fm_text_format(self.text, "  if (read == %d) {\n", i);
    fm_print_statements(&self, load->operands, load->operand_count);
    fm_text_add(self.text, "  return ");
    fm_print_contiguous_place(&self, load);
    fm_text_add(self.text, ";\n  }\n");
  }
  fm_text_add(self.text, "  return {0, false};\n}\n");
}

/* A function that gives one of the nodes of a read in a loop. */
static void emit_loop_part(fm_printer self, bool is_factor, int count) {
  const fm_variant *variant = self.variant;
  self.kv = "kv";
  self.distance = "(kv - q)";
  fm_text_format(self.text, "\nFM_DEVICE %s(int read, " SCOPE ", float dot, int q, int kv) {\n",
                 is_factor ? "float term_factor" : "int term_count");
  for (int i = 0; i < count; i++) {
    const fm_param_grad *read = &variant->param_grads[i];
    if (read->terms == FM_NO_NODE) continue;
    const fm_id *part = is_factor ? &read->factor : &read->terms;
    fm_text_format(self.text, "  if (read == %d) {\n", i);
    fm_print_statements(&self, part, 1);
    fm_print(&self, "  return $0;\n  }\n", part);
  }
  fm_text_add(self.text, "  return 1;\n}\n");
}

static void emit_param_grads(const fm_printer *self) {
  const fm_variant *variant = self->variant;
  const fm_traits *traits = &variant->traits;
  fm_text *text = self->text;
  int count = traits->score_param_grads + traits->sink_param_grads;
  fm_text_format(text,
                 "\nconstexpr bool kUnitDscore = %s, kBoundedGradients = %s;\n"
                 "constexpr int kScoreParamGrads = %d, kSinkParamGrads = %d;\n",
                 traits->unit_dscore ? "true" : "false",
                 traits->bounded_gradients ? "true" : "false", traits->score_param_grads,
                 traits->sink_param_grads);
  emit_read_traits(self);
  emit_function(self, "float dscore_factor()", variant->dscore_factor);
  fm_text_add(text, "\nFM_DEVICE constexpr fm_read_kind read_kind(int read) {\n");
  for (int i = 0; i < count; i++) {
    fm_text_format(text, "  if (read == %d) return {FM_READ_%s, %d, %s};\n", i,
                   level_name(&variant->work, &variant->param_grads[i]),
                   variant->param_grads[i].tensor,
                   variant->param_grads[i].terms == FM_NO_NODE ? "false" : "true");
  }
  fm_text_add(text, "  return {FM_READ_ELEMENT, 0, false};\n}\n");
  emit_places(*self, count);
  bool in_loop = false;
  for (int i = 0; i < traits->score_param_grads; i++)
    in_loop |= variant->param_grads[i].terms != FM_NO_NODE;
  fm_text_format(text, "\nconstexpr bool kHasLoopGrads = %s;\n", in_loop ? "true" : "false");
  emit_loop_part(*self, false, count);
  emit_loop_part(*self, true, count);
  fm_text_add(text, "\nFM_DEVICE float sink_derivative(int read, " SCOPE ", int q) {\n");
  for (int i = traits->score_param_grads; i < count; i++) {
    fm_text_format(text, "  if (read == %d) {\n", i);
    fm_print_statements(self, &variant->param_grads[i].derivative, 1);
    fm_print(self, "  return $0;\n  }\n", &variant->param_grads[i].derivative);
  }
  fm_text_add(text, "  return 0;\n}\n");
}

static void emit_globals(fm_printer self) {
  static const char *const constants[] = {"kGlobalQueries", "kGlobalKeys"};
  static const char *const signatures[] = {"bool is_global_query(" SCOPE ", int token)",
                                           "bool is_global_key(" SCOPE ", int token)"};
  self.q = self.kv = "token";
  for (int side = 0; side < FM_ORDER_SIDES; side++) {
    fm_id global = self.variant->globals[side];
    fm_text_format(self.text, "\nconstexpr bool %s = %s;\n", constants[side],
                   global == FM_NO_NODE ? "false" : "true");
    if (global == FM_NO_NODE) {
      fm_text_format(self.text, "FM_DEVICE %s { return false; }\n", signatures[side]);
    } else {
      emit_function(&self, signatures[side], global);
    }
  }
}

void fm_variant_emit(const fm_variant *variant, fm_text *text) {
  const fm_traits *traits = &variant->traits;
  fm_text_format(text,
                 "namespace fm {\nnamespace variant {\n\n"
                 "constexpr int kWordCount = %d;\n"
                 "constexpr int kColumnWords = %d, kDiagonalWords = %d;\n"
                 "constexpr int kRowSummaries = %d, kColumnSummaries = %d;\n"
                 "constexpr bool kHasMask = %s, kHasSink = %s, kHasSoftmax = %s;\n",
                 traits->word_count, traits->column_words, traits->diagonal_words,
                 variant->work.summary_counts[FM_SIDE_ROW],
                 variant->work.summary_counts[FM_SIDE_COLUMN], traits->has_mask ? "true" : "false",
                 traits->has_sink ? "true" : "false", traits->no_softmax ? "false" : "true");
  fm_text_format(text, "constexpr bool kSigmoidWeights = %s;\n",
                 traits->sigmoid_weights ? "true" : "false");
  emit_score(variant, text);
  emit_mask(variant, text);
  emit_tile_test(variant, text);
  fm_printer self = printer(variant, text, NULL, NOTHING);
  self.kv = "q"; /* a backward variant's name for the query */
  emit_function(&self, "float sink(" SCOPE ", int q)", variant->sink);
  if (traits->backward) emit_param_grads(&self);
  if (traits->ordered) emit_globals(self);
  fm_text_add(text, "\n}  // namespace variant\n}  // namespace fm\n");
}

void fm_variant_emit_may_keep(const fm_variant *variant, const char *name, fm_text *text) {
  fm_printer self = printer(variant, text, NULL, NOTHING);
  self.scope = "scope->";
  fm_text_format(text,
                 "static bool %s(const fm_scope *scope, int q_first, int q_last, int kv_first,\n"
                 "    int kv_last) {\n"
                 "  const fm_box box = {q_first, q_last, kv_first, kv_last};\n"
                 "  (void)scope;\n"
                 "  (void)box;\n",
                 name);
  fm_print_statements(&self, &variant->host_tile_test.may_keep, 1);
  fm_print(&self, "  return $0;\n}\n", &variant->host_tile_test.may_keep);
}

void fm_variant_emit_dimensions(const fm_variant *variant, const char *name, fm_text *text) {
  fm_printer self = printer(variant, text, NULL, NOTHING);
  self.scope = "scope->";
  fm_text_format(text,
                 "static long long %s(const fm_scope *scope, int declaration, int axis) {\n"
                 "  (void)scope, (void)declaration, (void)axis;\n",
                 name);
  for (int i = 0; i < variant->dimension_count; i++) {
    const fm_id *size = &variant->dimensions[i];
    if (*size == FM_NO_NODE) continue;
    unsigned uses = variant->work.graph.nodes[*size].uses;
    fm_text_format(text, "  if (declaration == %d && axis == %d%s%s) {\n", i / FM_MAX_RANK,
                   i % FM_MAX_RANK, uses >> FM_INPUT_Q_LEN & 1U ? " && scope->q_len >= 0" : "",
                   uses >> FM_INPUT_KV_LEN & 1U ? " && scope->kv_len >= 0" : "");
    fm_print_statements(&self, size, 1);
    fm_print(&self, "  return $0;\n  }\n", size);
  }
  fm_text_add(text, "  return -1;\n}\n");
}
