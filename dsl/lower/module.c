/* Runs a file's top level, then its entry points, and checks the helpers that those left out. */
#include <string.h>

#include "dsl/lower/lower.h"

typedef struct entry_point {
  const char *name, *parameters;
  fm_input first, last; /* its arguments */
  fm_type type;
} entry_point;

static const entry_point score_mod = {"score_mod", "score, b, h, q, kv", FM_INPUT_SCORE,
                                      FM_INPUT_KV, FM_TYPE_FLOAT};
static const entry_point mask_mod = {"mask_mod", "b, h, q, kv", FM_INPUT_B, FM_INPUT_KV,
                                     FM_TYPE_BOOL};
static const entry_point sink_mod = {"sink_mod", "b, h, q", FM_INPUT_B, FM_INPUT_Q, FM_TYPE_FLOAT};

static const entry_point weight_mod = {"weight_mod", "score, b, h, q, kv", FM_INPUT_SCORE,
                                       FM_INPUT_KV, FM_TYPE_FLOAT};

static const entry_point *const entry_points[] = {&score_mod, &mask_mod, &sink_mod, &weight_mod,
                                                  NULL};

static int arity(const entry_point *entry) { return (int)entry->last - (int)entry->first + 1; }

/* Adds a name at the end of the list, and gives the new end. */
static fm_global **add_global(fm_source *source, fm_global **end, const fm_ast *statement,
                              const fm_ast *named) {
  fm_symbol *name = named->name;
  if (name->global) {
    FM_REJECT(source, named->at, "'%s' is already defined, on line %d", name->text,
              fm_source_line(source, name->global->at));
  }
  *end = name->global = FM_SOURCE_NEW(source, fm_global, 1);
  **end = (fm_global){name, statement, .at = named->at};
  return &(*end)->next;
}

static void collect_globals(fm_lowering *lowering, fm_ast_list statements) {
  fm_global **end = &lowering->globals;
  for (const fm_ast *statement = statements.first; statement; statement = statement->next) {
    const fm_ast *named = statement->kind == FM_AST_ASSIGNMENT ? statement->left : statement;
    if (named->kind != FM_AST_TUPLE) {
      end = add_global(lowering->source, end, statement, named);
      continue;
    }
    for (named = named->items.first; named; named = named->next) {
      end = add_global(lowering->source, end, statement, named);
    }
  }
}

static void bind_global(fm_lowering *lowering, fm_symbol *name, fm_item item) {
  name->global->item = fm_apply_define(lowering, name->global, item);
  name->global->ready = true;
}

static void run_top_level(fm_lowering *lowering, fm_ast_list statements) {
  fm_program *program = lowering->program;
  size_t count = 0;
  for (const fm_ast *statement = statements.first; statement; statement = statement->next) {
    count += statement->kind == FM_AST_DECLARATION;
  }
  program->declarations = FM_ARENA_NEW(&program->arena, fm_declaration, count);
  program->defaults = FM_ARENA_NEW(&program->arena, fm_id, count * FM_FORMULAS_EACH);
  if (!program->declarations || !program->defaults) fm_source_out_of_memory(lowering->source);
  program->dimensions = (fm_id(*)[FM_MAX_RANK])(program->defaults + count);

  for (const fm_ast *statement = statements.first; statement; statement = statement->next) {
    if (statement->kind == FM_AST_ASSIGNMENT) fm_lower_assignment(lowering, statement, bind_global);
    if (statement->kind == FM_AST_DECLARATION) {
      bind_global(lowering, statement->name, fm_declare(lowering, statement));
    }
  }
  for (const fm_global *global = lowering->globals; global; global = global->next) {
    if (global->statement->kind == FM_AST_DECLARATION && global->item.kind == FM_ITEM_TENSOR) {
      fm_declare_dimensions(lowering, global);
    }
  }
}

static fm_global *find_global(fm_lowering *lowering, const char *name) {
  fm_global *global = lowering->globals;
  while (global && strcmp(global->name->text, name) != 0) global = global->next;
  return global;
}

/* NULL where the file leaves it out. */
static fm_global *find_entry(fm_lowering *lowering, const entry_point *entry) {
  fm_global *global = find_global(lowering, entry->name);
  if (!global) return NULL;
  const fm_ast *def = global->statement;
  if (def->kind != FM_AST_DEF) {
    FM_REJECT(lowering->source, global->at,
              "'%s' must be a function; write 'def %s(%s):' and "
              "call any other mods from it",
              entry->name, entry->name, entry->parameters);
  }
  if (def->left->items.count != arity(entry)) {
    FM_REJECT(lowering->source, global->at, "'%s' takes %d parameters, not %d; write 'def %s(%s):'",
              entry->name, arity(entry), def->left->items.count, entry->name, entry->parameters);
  }
  return global;
}

/* `score` is the first argument where there is one, or FM_NO_NODE for the scaled dot product. */
static fm_id lower_entry(fm_lowering *lowering, const entry_point *entry, fm_global *def,
                         fm_id score) {
  if (!def) return FM_NO_NODE;
  def->used = true;
  fm_warn_of_parameter_order(lowering, def->statement, entry->first, entry->parameters);
  fm_item arguments[FM_INPUT_COUNT];
  for (int i = 0; i < arity(entry); i++) {
    int input = (int)entry->first + i;
    fm_type type = input == FM_INPUT_SCORE ? FM_TYPE_FLOAT : FM_TYPE_INT;
    arguments[i] =
        fm_scalar(lowering, fm_graph_input(lowering->graph, input, type), false, def->at);
  }
  if (score != FM_NO_NODE) arguments[0] = fm_scalar(lowering, score, false, def->at);
  fm_item result = fm_inline(lowering, def, arguments, FM_NOWHERE);
  (void)fm_check_scalar(lowering, result);
  if (entry->type == FM_TYPE_BOOL) {
    (void)fm_check_type(lowering, result, FM_TYPE_BOOL, "the result of 'mask_mod'");
  } else if (result.type == FM_TYPE_BOOL && entry != &weight_mod) {
    fm_warn(lowering, def->at,
            "'%s' returns a bool, which counts as 1 or 0 and masks nothing; a mask belongs in "
            "'mask_mod'",
            entry->name);
  }
  return fm_convert(lowering, result, entry->type).node;
}

static bool ends_with(const char *name, const char *end) {
  return strlen(name) >= strlen(end) && strcmp(name + strlen(name) - strlen(end), end) == 0;
}

/* A def that nothing calls is valid, but its writer most likely expects it to do something. */
static void warn_of_uncalled(fm_lowering *lowering, const fm_global *def) {
  const char *name = def->name->text;
  const entry_point *alike = NULL;
  fm_spelling spelling = {.typed = name};
  char known[256] = "", *end = known;
  for (const entry_point *const *entry = entry_points; *entry; entry++) {
    end = stpcpy(stpcpy(end, end == known ? "" : entry[1] ? ", " : " and "), (*entry)->name);
    if (!find_global(lowering, (*entry)->name)) fm_spelling_offer(&spelling, (*entry)->name);
    if (!alike && def->statement->left->items.count == arity(*entry)) alike = *entry;
  }
  const char *meant = spelling.best;
  if (!meant && ends_with(name, "_mod")) {
    fm_warn(lowering, def->at,
            "'%s' is not an entry point and nothing calls it, so it has no effect; the entry "
            "points are %s",
            name, known);
    return;
  }
  if (!meant && alike && !find_global(lowering, alike->name)) meant = alike->name;
  if (meant) {
    fm_warn(lowering, def->at,
            "nothing calls '%s', so it has no effect; did you mean to name it '%s'?", name, meant);
  } else {
    fm_warn(lowering, def->at,
            "nothing calls '%s', so it has no effect; call it from %s, or name it '_%s' to set it "
            "aside",
            name, alike ? alike->name : "an entry point", name);
  }
}

/* Checks each def that nothing has called, but for one. */
static void check_unused(fm_lowering *lowering, const fm_global *left_out) {
  lowering->checking = true;
  for (fm_global *def = lowering->globals; def; def = def->next) {
    if (def->statement->kind != FM_AST_DEF || def->checked || def == left_out) continue;
    const fm_item *unknowns =
        FM_SOURCE_NEW(lowering->source, fm_item, def->statement->left->items.count);
    (void)fm_inline(lowering, def, unknowns, FM_NOWHERE);
  }
  lowering->checking = false;
}

/* A file may use the name for anything else, such as a helper or a constant. So it is an entry
 * point only as a def with the right parameters, which nothing calls. */
static void lower_weight_mod(fm_lowering *lowering) {
  fm_program *program = lowering->program;
  fm_global *def = find_global(lowering, weight_mod.name);
  if (!def || def->statement->kind != FM_AST_DEF) return;
  check_unused(lowering, def);
  if (def->used) return;
  def->used = true;
  int count = def->statement->left->items.count;
  if (count != arity(&weight_mod)) {
    fm_warn(lowering, def->at,
            "'weight_mod' has no effect, as it takes %d parameter%s; write 'def weight_mod(%s):'",
            count, fm_plural(count), weight_mod.parameters);
  } else if (program->sink != FM_NO_NODE) {
    fm_warn(lowering, def->at,
            "'weight_mod' has no effect, as 'sink_mod' needs the softmax; remove one of them");
  } else {
    program->score = lower_entry(lowering, &weight_mod, def, program->score);
    program->no_softmax = true;
  }
}

static void warn_of_unused(fm_lowering *lowering) {
  for (const fm_global *global = lowering->globals; global; global = global->next) {
    if (global->statement->kind != FM_AST_DEF) {
      fm_warn_if_unread(lowering, global);
    } else if (!global->used && !fm_is_set_aside(global->name) && fm_can_warn(lowering)) {
      warn_of_uncalled(lowering, global);
    }
  }
}

void fm_lower_module(fm_lowering *lowering, fm_ast_list statements, const fm_mod_desc *desc) {
  collect_globals(lowering, statements);
  fm_global *mask = find_entry(lowering, &mask_mod);
  fm_global *score = find_entry(lowering, &score_mod);
  fm_global *sink = find_entry(lowering, &sink_mod);
  for (size_t i = 0; i < desc->define_count; i++) {
    fm_read_define(lowering, desc->defines ? desc->defines[i] : NULL);
  }
  run_top_level(lowering, statements);

  lowering->program->mask = lower_entry(lowering, &mask_mod, mask, FM_NO_NODE);
  lowering->program->score = lower_entry(lowering, &score_mod, score, FM_NO_NODE);
  lowering->program->sink = lower_entry(lowering, &sink_mod, sink, FM_NO_NODE);
  lower_weight_mod(lowering);

  /* A helper that only an uncalled def calls is not to blame, so all are checked first. */
  check_unused(lowering, NULL);
  warn_of_unused(lowering);
  fm_keep_warnings(lowering);
}
