/* Names values, and writes the statements that a function's results need. */
#include "codegen/emit/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *fm_kind_name(const fm_work *work, fm_id id) {
  static const char *const kinds[] = {"bool", "int", "float"};
  return fm_work_is_wide(work, id) ? "long" : kinds[work->graph.nodes[id].type];
}

const char *fm_type_name(const fm_work *work, fm_id id) {
  return fm_work_is_wide(work, id) ? "long long" : fm_kind_name(work, id);
}

int fm_staged_word(const fm_work *work, const fm_hoisted *hoisted, int position) {
  int word = 0;
  for (int i = 0; i < position; i++) word += fm_work_is_wide(work, hoisted->ids[i]) ? 2 : 1;
  return word;
}

/* Exact, and written without printf's floats, which follow the locale. */
static void print_magnitude(fm_text *text, float value) {
  if (isnan(value)) {
    fm_text_add(text, "FM_NAN");
  } else if (isinf(value)) {
    fm_text_add(text, "FM_INFINITY");
  } else if (value == floorf(value) && value < 0x1p30F) {
    fm_text_format(text, "%d.0f", (int)value);
  } else {
    int exponent = 0;
    unsigned fraction = (unsigned)ldexpf(frexpf(value, &exponent), 25) - (1U << 24);
    fm_text_format(text, "0x1.%06xp%df", fraction, exponent - 1);
  }
}

static void print_constant(fm_text *text, const fm_node *node) {
  int64_t value = node->value.i;
  if (node->type == FM_TYPE_FLOAT) {
    bool negative = signbit(node->value.f);
    if (negative) fm_text_add(text, "(-");
    print_magnitude(text, fabsf(node->value.f));
    if (negative) fm_text_add(text, ")");
  } else if (node->type == FM_TYPE_BOOL) {
    fm_text_add(text, value ? "true" : "false");
  } else {
    const char *suffix = value < INT32_MIN || value > INT32_MAX ? "LL" : "";
    if (value == INT64_MIN || value == INT32_MIN) {
      fm_text_format(text, "(%" PRId64 "%s - 1)", value + 1, suffix);
    } else {
      fm_text_format(text, value < 0 ? "(%" PRId64 "%s)" : "%" PRId64 "%s", value, suffix);
    }
  }
}

static void print_summary(const fm_printer *self, fm_id id, int input) {
  int slot = (input - FM_INPUT_SUMMARY) / 2;
  fm_text_format(self->text, "fm_%s_from_key(%s_%s[%d])", fm_kind_name(&self->variant->work, id),
                 slot < FM_MAX_SUMMARIES ? "row" : "column",
                 (input - FM_INPUT_SUMMARY) % 2 ? "high" : "low", slot % FM_MAX_SUMMARIES);
}

static void print_input(const fm_printer *self, fm_id id, int input) {
  const char *const names[FM_INPUT_SUMMARY] = {
      [FM_INPUT_B] = "b",
      [FM_INPUT_H] = "h",
      [FM_INPUT_Q] = self->q,
      [FM_INPUT_KV] = self->kv,
      [FM_INPUT_BATCH] = "batch",
      [FM_INPUT_HEADS] = "heads",
      [FM_INPUT_KV_HEADS] = "kv_heads",
      [FM_INPUT_Q_LEN] = "q_len",
      [FM_INPUT_KV_LEN] = "kv_len",
      [FM_INPUT_HEAD_DIM] = "head_dim",
      [FM_INPUT_Q_OFFSET] = "q_offset",
      [FM_INPUT_KV_OFFSET] = "kv_offset",
      [FM_INPUT_TERM] = "term",
      [FM_INPUT_DOT] = "dot",
      [FM_INPUT_SCALE] = "scale",
      [FM_INPUT_DISTANCE] = self->distance,
      [FM_INPUT_KV_BASE] = "element.kv_base",
      [FM_INPUT_KV_STEP] = "element.kv_step",
      [FM_INPUT_DISTANCE_BASE] = "element.distance_base",
      [FM_INPUT_DISTANCE_STEP] = "element.distance_step",
      [FM_INPUT_REACH] = "reach",
      [FM_INPUT_LIMIT] = "limit",
      [FM_INPUT_Q_FIRST] = "box.q_first",
      [FM_INPUT_Q_LAST] = "box.q_last",
      [FM_INPUT_KV_FIRST] = "box.kv_first",
      [FM_INPUT_KV_LAST] = "box.kv_last",
  };
  if (input >= FM_INPUT_SUMMARY) {
    print_summary(self, id, input);
    return;
  }
  if (self->variant->work.facts[id].level == FM_LEVEL_HEAD) fm_text_add(self->text, self->scope);
  fm_text_add(self->text, names[input]);
}

static void print_hoisted(const fm_printer *self, fm_id id, int position) {
  static const char *const holders[FM_LEVEL_ELEMENT] = {"head", "row", "column", "diagonal"};
  const fm_work *work = &self->variant->work;
  fm_level level = work->facts[id].level;
  if (self->staged && level >= FM_LEVEL_COLUMN) {
    fm_text_format(self->text, "fm_unstage_%s(%s + %d)", fm_kind_name(work, id), holders[level],
                   fm_staged_word(work, &self->given.at[level], position));
  } else {
    fm_text_format(self->text, "%s.v%d", holders[level], id);
  }
}

static void print_value(const fm_printer *self, fm_id id) {
  const fm_work *work = &self->variant->work;
  const fm_node *node = &work->graph.nodes[id];
  int position = fm_split_find(work, &self->given, id);
  if (position >= 0) {
    print_hoisted(self, id, position);
  } else if (node->op == FM_OP_CONSTANT) {
    print_constant(self->text, node);
  } else if (node->op == FM_OP_INPUT) {
    print_input(self, id, node->index);
  } else if (node->op == FM_OP_COUNTER) {
    fm_text_format(self->text, "i%d", node->index);
  } else {
    fm_text_format(self->text, "v%d", id);
  }
}

void fm_print(const fm_printer *self, const char *pattern, const fm_id *ids) {
  for (const char *mark = strchr(pattern, '$'); mark; mark = strchr(pattern, '$')) {
    fm_text_append(self->text, pattern, (size_t)(mark - pattern));
    print_value(self, ids[mark[1] - '0']);
    pattern = mark + 2;
  }
  fm_text_add(self->text, pattern);
}

/* A mod's names appear only in comments, and only as letters, digits and underscores. */
static void print_name_comment(fm_text *text, const char *name) {
  fm_text_add(text, "  // ");
  for (; *name; name++) {
    bool plain = (*name >= 'a' && *name <= 'z') || (*name >= 'A' && *name <= 'Z') ||
                 (*name >= '0' && *name <= '9');
    fm_text_append(text, plain ? name : "_", 1);
  }
}

/* Floats are held as their bits, since C has no constant for every one of them. */
static void print_table(fm_text *text, const fm_work *work, fm_id id) {
  const fm_node *node = &work->graph.nodes[id];
  const fm_table *table = node->value.table;
  bool floats = node->type == FM_TYPE_FLOAT;
  fm_text_format(text, "  static const %s table%d[] = {",
                 floats ? "unsigned" : fm_type_name(work, id), id);
  for (int i = 0; i < table->count; i++) {
    fm_text_add(text, i % 8 ? " " : "\n      ");
    if (floats) {
      fm_text_format(text, "0x%08" PRIx32 "U", (uint32_t)table->values[i].i);
    } else {
      print_constant(text, &(fm_node){.type = node->type, .value = table->values[i]});
    }
    fm_text_add(text, ",");
  }
  fm_text_add(text, "};\n");
}

static void print_at_depth(const fm_printer *self, const fm_id *roots, int root_count, int depth);

static void print_loop(const fm_printer *self, fm_id id) {
  const fm_work *work = &self->variant->work;
  const fm_node *node = &work->graph.nodes[id];
  const fm_id ids[] = {id, node->operands[0], node->operands[1]};
  fm_id_list body = fm_graph_body(&work->graph, node);
  bool is_outer = false;
  for (int i = 0; i < body.count; i++) is_outer |= fm_op_is_loop(work->graph.nodes[body.ids[i]].op);
  fm_text_format(self->text, "  %s v%d = 0;\n  FM_%s_LOOP for (int i%d = 0; i%d < ",
                 fm_type_name(work, id), id, is_outer ? "OUTER" : "INNER", node->index,
                 node->index);
  fm_print(self, "$2; ", ids);
  fm_text_format(self->text, "i%d++) {\n", node->index);
  print_at_depth(self, node->operands, 1, node->index);
  const char *step = node->op == FM_OP_ANY ? "  $0 |= $1;\n  }\n" : "  $0 += $1;\n  }\n";
  if (node->type == FM_TYPE_FLOAT && self->variant->exact[id])
    step = "  $0 = fm_add($0, $1);\n  }\n";
  if (work->facts[id].range.wraps) step = "  $0 = fm_add64($0, $1);\n  }\n";
  fm_print(self, step, ids);
}

static void print_statement(const fm_printer *self, fm_id id) {
  const fm_work *work = &self->variant->work;
  const fm_node *node = &work->graph.nodes[id];
  if (node->op == FM_OP_LOOKUP) print_table(self->text, work, id);
  fm_text_format(self->text, "  const %s v%d = ", fm_type_name(work, id), id);
  fm_print_expression(self, id);
  fm_text_add(self->text, ";");
  if (fm_op_is_bound(node->op)) {
    print_name_comment(self->text, work->program->declarations[node->index].name);
  }
  fm_text_add(self->text, "\n");
}

static void mark_needs(const fm_printer *self, fm_id id, bool *needed) {
  const fm_work *work = &self->variant->work;
  const fm_node *node = &work->graph.nodes[id];
  int fused = fm_fused_operand(work, &self->given, self->variant->exact, id);
  for (int i = 0; i < node->operand_count; i++) {
    if (i == fused) {
      const fm_node *product = &work->graph.nodes[node->operands[i]];
      needed[product->operands[0]] = needed[product->operands[1]] = true;
    } else {
      needed[node->operands[i]] = true;
    }
  }
}

/* Writes what belongs in the loop at this depth. What is less deep has been written already. */
static void print_at_depth(const fm_printer *self, const fm_id *roots, int root_count, int depth) {
  const fm_work *work = &self->variant->work;
  bool *needed = calloc((size_t)work->graph.count, sizeof *needed);
  if (!needed) {
    self->text->failed = true;
    return;
  }
  for (int i = 0; i < root_count; i++) needed[roots[i]] = true;
  for (fm_id id = work->graph.count - 1; id >= 0; id--) {
    const fm_node *node = &work->graph.nodes[id];
    needed[id] = needed[id] && node->op != FM_OP_CONSTANT && node->op != FM_OP_INPUT &&
                 node->op != FM_OP_COUNTER && fm_node_depth(node) >= depth &&
                 fm_split_find(work, &self->given, id) < 0;
    if (needed[id]) mark_needs(self, id, needed);
  }
  for (fm_id id = 0; id < work->graph.count; id++) {
    const fm_node *node = &work->graph.nodes[id];
    if (!needed[id] || fm_node_depth(node) != depth) continue;
    (fm_op_is_loop(node->op) ? print_loop : print_statement)(self, id);
  }
  free(needed);
}

void fm_print_statements(const fm_printer *self, const fm_id *roots, int root_count) {
  print_at_depth(self, roots, root_count, -1);
}
