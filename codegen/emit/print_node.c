/* Chooses the C for one operation: 32 or 64 bits, signed or wrapping, exact, precise or fast. */
#include <math.h>

#include "codegen/emit/print.h"

/* What every type prints alike. */
static const char *const shared_patterns[FM_OP_COUNT] = {
    [FM_OP_LT] = "$0 < $1",  [FM_OP_LE] = "$0 <= $1", [FM_OP_EQ] = "$0 == $1",
    [FM_OP_AND] = "$0 & $1", [FM_OP_OR] = "$0 | $1",  [FM_OP_XOR] = "$0 ^ $1",
};

static void print_call(const fm_printer *self, const fm_node *node, const char *suffix) {
  fm_text_format(self->text, "fm_%s%s", fm_op_name(node->op), suffix);
  fm_print(self, node->operand_count == 1 ? "($0)" : "($0, $1)", node->operands);
}

static const char *operator_pattern(fm_op op) {
  switch (op) {
    case FM_OP_NEG:
      return "-$0";
    case FM_OP_ADD:
      return "$0 + $1";
    case FM_OP_SUB:
      return "$0 - $1";
    case FM_OP_MUL:
      return "$0 * $1";
    default:
      return NULL;
  }
}

/* ---- Floats ---------------------------------------------------------------------------------- */

static bool has_fast_form(fm_op op, fm_level level) {
  switch (op) {
    case FM_OP_DIV:
    case FM_OP_EXP2:
    case FM_OP_SQRT:
    case FM_OP_RSQRT:
      return true;
    /* These lose more, and a value that is fixed for a head gains nothing by it. */
    case FM_OP_EXP:
    case FM_OP_LOG:
    case FM_OP_LOG2:
    case FM_OP_LOG1P:
    case FM_OP_TANH:
    case FM_OP_SIGMOID:
    case FM_OP_ATAN:
    case FM_OP_ATAN2:
      return level != FM_LEVEL_HEAD;
    default:
      return false;
  }
}

static void print_fused(const fm_printer *self, const fm_node *node, int fused) {
  const fm_node *product = &self->variant->work.graph.nodes[node->operands[fused]];
  fm_id ids[] = {product->operands[0], product->operands[1], node->operands[1 - fused]};
  const char *difference = fused == 0 ? "fm_fma($0, $1, -$2)" : "fm_fma(-$0, $1, $2)";
  fm_print(self, node->op == FM_OP_ADD ? "fm_fma($0, $1, $2)" : difference, ids);
}

/* Whether it divides by a power of two whose reciprocal is a normal float, and so exact. */
static bool is_exact_product(const fm_graph *graph, const fm_node *node, int *exponent) {
  if (node->op != FM_OP_DIV) return false;
  const fm_node *divisor = &graph->nodes[node->operands[1]];
  return divisor->op == FM_OP_CONSTANT && frexpf(divisor->value.f, exponent) == 0.5F &&
         *exponent > -120 && *exponent < 120;
}

static void print_float(const fm_printer *self, fm_id id) {
  const fm_variant *variant = self->variant;
  const fm_node *node = &variant->work.graph.nodes[id];
  const char *pattern = operator_pattern(node->op);
  bool exact = variant->exact[id];
  int fused = fm_fused_operand(&variant->work, &self->given, variant->exact, id);
  int exponent = 0;
  if (fused >= 0) {
    print_fused(self, node, fused);
  } else if (is_exact_product(&variant->work.graph, node, &exponent)) {
    fm_print(self, "fm_mul($0, ", node->operands);
    fm_text_format(self->text, "0x1p%df)", 1 - exponent);
  } else if (node->op == FM_OP_MOD) {
    fm_print(self, "fm_floor_mod($0, $1)", node->operands); /* fm_mod is the public type */
  } else if (pattern && (!exact || node->op == FM_OP_NEG)) {
    fm_print(self, pattern, node->operands);
  } else {
    bool fast = !exact && variant->math == FM_MATH_FAST &&
                has_fast_form(node->op, variant->work.facts[id].level);
    print_call(self, node, fast ? "_fast" : "");
  }
}

/* ---- Ints ------------------------------------------------------------------------------------ */

/* Gives false where the division has no cheaper form than the general one. */
static bool print_cheap_division(const fm_printer *self, fm_id id) {
  const fm_work *work = &self->variant->work;
  const fm_node *node = &work->graph.nodes[id];
  fm_range a = work->facts[node->operands[0]].range;
  fm_range b = work->facts[node->operands[1]].range;
  bool quotient = node->op == FM_OP_FLOOR_DIV;
  int position = fm_split_find(work, &self->given, node->operands[1]);
  if (b.low.i == b.high.i && fm_is_power_of_two(b.low.i) && b.low.i <= INT32_MAX) {
    fm_print(self, quotient ? "$0 >> " : "$0 & ", node->operands);
    fm_text_format(self->text, "%d", quotient ? __builtin_ctzll(b.low.i) : (int)b.low.i - 1);
  } else if (fm_divides_by_invariant(work, id) && position >= 0 &&
             self->given.at[FM_LEVEL_HEAD].divides[position]) {
    fm_print(self, quotient ? "fm_floor_div_by($0, $1_divisor)" : "fm_mod_by($0, $1, $1_divisor)",
             node->operands);
  } else if (fm_range_within(a, 0, UINT32_MAX) && fm_range_within(b, 1, UINT32_MAX)) {
    fm_print(self, quotient ? "(unsigned)$0 / (unsigned)$1" : "(unsigned)$0 % (unsigned)$1",
             node->operands);
  } else {
    return false;
  }
  return true;
}

static void print_int_operation(const fm_printer *self, fm_id id, bool wide) {
  const fm_work *work = &self->variant->work;
  const fm_node *node = &work->graph.nodes[id];
  const char *pattern = operator_pattern(node->op);
  if ((node->op == FM_OP_FLOOR_DIV || node->op == FM_OP_MOD) && print_cheap_division(self, id)) {
    return;
  }
  if (node->op == FM_OP_NOT) {
    fm_print(self, "~$0", node->operands);
  } else if (shared_patterns[node->op]) {
    fm_print(self, shared_patterns[node->op], node->operands);
  } else if (pattern && node->op != FM_OP_NEG && !work->facts[id].range.wraps) {
    if (wide && !fm_work_is_wide(work, node->operands[0])) fm_text_add(self->text, "(long long)");
    fm_print(self, pattern, node->operands);
  } else {
    print_call(self, node, wide ? "64" : "32");
  }
}

static void print_int(const fm_printer *self, fm_id id) {
  const fm_work *work = &self->variant->work;
  const fm_node *node = &work->graph.nodes[id];
  bool wide = fm_work_is_wide(work, id);
  bool wide_operand = false;
  for (int i = 0; i < node->operand_count; i++) {
    wide_operand = wide_operand || fm_work_is_wide(work, node->operands[i]);
  }
  if (wide_operand && !wide) fm_text_add(self->text, "(int)(");
  print_int_operation(self, id, wide || wide_operand);
  if (wide_operand && !wide) fm_text_add(self->text, ")");
}

/* ---- Bindings -------------------------------------------------------------------------------- */

static void print_parameter(const fm_printer *self, const fm_node *node) {
  fm_text_format(self->text, "%s%swords[%d].%s", node->type == FM_TYPE_INT ? "(int)" : "",
                 self->scope, self->variant->first_words[node->index],
                 node->type == FM_TYPE_FLOAT ? "f" : "i");
  if (node->type == FM_TYPE_BOOL) fm_text_add(self->text, " != 0");
}

/* Goes before the plain load, which serves a kernel that copies no tiles. */
static void print_tiled_choice(const fm_printer *self, fm_id id) {
  const fm_variant *variant = self->variant;
  const fm_tiled_read *read = self->tiled ? fm_variant_tiled_read(variant, id) : NULL;
  if (!read) return;
  int dtype = variant->work.program->declarations[variant->work.graph.nodes[id].index].dtype;
  fm_text_format(self->text, "element.tiled ? fm_tiled_%s(element.tiled[%td]) :\n      ",
                 fm_dtype_name((fm_dtype)dtype), read - variant->traits.tiled_reads);
}

/* Steps along the axes that change least often first, so that the compiler shares those steps. */
static void print_place(const fm_printer *self, const fm_node *node, int axes) {
  const fm_work *work = &self->variant->work;
  int first = self->variant->first_words[node->index];
  int rank = node->operand_count;
  if (axes == 0) fm_text_add(self->text, "fm_first_place()");
  for (int i = 1; i < axes; i++) fm_text_add(self->text, "fm_join(");
  int written = 0;
  for (fm_level level = FM_LEVEL_HEAD; level < FM_LEVEL_COUNT; level++) {
    for (int axis = 0; axis < axes; axis++) {
      fm_id index = node->operands[axis];
      if (work->facts[index].level != level) continue;
      bool natural = fm_range_within(work->facts[index].range, 0, INT32_MAX);
      if (written > 0) fm_text_add(self->text, ",\n      ");
      fm_print(self, natural ? "fm_along($0, " : "fm_along_signed($0, ", &index);
      fm_text_format(self->text, "%swords[%d], %swords[%d])", self->scope, first + 1 + axis,
                     self->scope, first + 1 + rank + axis);
      if (written++ > 0) fm_text_add(self->text, ")");
    }
  }
}

static const char *dtype_of(const fm_printer *self, const fm_node *node) {
  return fm_dtype_name((fm_dtype)self->variant->work.program->declarations[node->index].dtype);
}

static void print_load(const fm_printer *self, const fm_node *node) {
  fm_text_format(self->text, "fm_read_%s(%swords[%d], ", dtype_of(self, node), self->scope,
                 self->variant->first_words[node->index]);
  print_place(self, node, node->operand_count);
  fm_text_add(self->text, ")");
}

static void print_search(const fm_printer *self, const fm_node *node) {
  int first = self->variant->first_words[node->index], rank = node->operand_count;
  const fm_id *value = &node->operands[rank - 1];
  bool floats = self->variant->work.graph.nodes[*value].type == FM_TYPE_FLOAT;
  fm_text_format(self->text, "fm_search_%s_for_%s(%swords[%d], ", dtype_of(self, node),
                 floats ? "float" : "int", self->scope, first);
  print_place(self, node, rank - 1);
  fm_text_format(self->text, ",\n      %swords[%d], %swords[%d], ", self->scope, first + rank,
                 self->scope, first + 2 * rank);
  fm_print(self, node->op == FM_OP_SEARCH_RIGHT ? "$0, true)" : "$0, false)", value);
}

static void print_lookup(const fm_printer *self, fm_id id) {
  const fm_node *node = &self->variant->work.graph.nodes[id];
  fm_text_format(self->text, "%s(FM_LOOK_UP(table%d, %d, ",
                 node->type == FM_TYPE_FLOAT ? "fm_bits_float" : "", id, node->value.table->count);
  fm_print(self, "$0))", node->operands);
}

void fm_print_contiguous_place(const fm_printer *self, const fm_node *load) {
  int first = self->variant->first_words[load->index];
  for (int axis = 0; axis < load->operand_count; axis++) fm_text_add(self->text, "fm_nest(");
  fm_text_add(self->text, "{0, true}");
  for (int axis = 0; axis < load->operand_count; axis++) {
    fm_print(self, ", $0, ", &load->operands[axis]);
    fm_text_format(self->text, "%swords[%d])", self->scope, first + 1 + axis);
  }
}

static const char *to_int_pattern(const fm_work *work, fm_id id) {
  if (work->graph.nodes[work->graph.nodes[id].operands[0]].type == FM_TYPE_BOOL) return "(int)$0";
  return fm_work_is_wide(work, id) ? "fm_to_int64($0)" : "fm_to_int32($0)";
}

void fm_print_expression(const fm_printer *self, fm_id id) {
  const fm_work *work = &self->variant->work;
  const fm_node *node = &work->graph.nodes[id];
  if (node->op == FM_OP_PARAMETER) {
    print_parameter(self, node);
  } else if (node->op == FM_OP_LOAD) {
    print_tiled_choice(self, id);
    print_load(self, node);
  } else if (node->op == FM_OP_SIZE) {
    fm_text_format(self->text, "%swords[%d].i", self->scope,
                   self->variant->first_words[node->index] + 1 + (int)node->value.i);
  } else if (fm_op_is_search(node->op)) {
    print_search(self, node);
  } else if (node->op == FM_OP_LOOKUP) {
    print_lookup(self, id);
  } else if (node->op == FM_OP_SELECT) {
    fm_print(self, "$0 ? $1 : $2", node->operands);
  } else if (node->op == FM_OP_TO_FLOAT) {
    fm_print(self, "(float)$0", node->operands);
  } else if (node->op == FM_OP_TO_INT) {
    fm_print(self, to_int_pattern(work, id), node->operands);
  } else if (node->type == FM_TYPE_BOOL) {
    fm_print(self, node->op == FM_OP_NOT ? "!$0" : shared_patterns[node->op], node->operands);
  } else if (node->type == FM_TYPE_INT) {
    print_int(self, id);
  } else {
    print_float(self, id);
  }
}
