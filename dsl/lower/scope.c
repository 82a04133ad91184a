/* What a name means: a local, else a top-level name, else a predefined one. */
#include <math.h>
#include <string.h>

#include "dsl/lower/lower.h"

static const struct {
  const char *name;
  fm_input input; /* FM_INPUT_COUNT for a constant */
  float value;
} predefined[] = {
    {"B", FM_INPUT_BATCH, 0},
    {"H", FM_INPUT_HEADS, 0},
    {"H_KV", FM_INPUT_KV_HEADS, 0},
    {"Q_LEN", FM_INPUT_Q_LEN, 0},
    {"KV_LEN", FM_INPUT_KV_LEN, 0},
    {"HEAD_DIM", FM_INPUT_HEAD_DIM, 0},
    {"Q_OFFSET", FM_INPUT_Q_OFFSET, 0},
    {"inf", FM_INPUT_COUNT, INFINITY},
    {"pi", FM_INPUT_COUNT, (float)M_PI},
};

enum { PREDEFINED_COUNT = sizeof predefined / sizeof *predefined };

void fm_bind(fm_lowering *lowering, fm_symbol *name, fm_item item) {
  fm_local *local = lowering->spare_locals;
  if (local) {
    lowering->spare_locals = local->older;
  } else {
    local = FM_SOURCE_NEW(lowering->source, fm_local, 1);
  }
  *local = (fm_local){name, item, lowering->frame, name->local, .older = lowering->locals};
  name->local = lowering->locals = local;
  lowering->steps++;
}

void fm_unbind_to(fm_lowering *lowering, const fm_local *mark) {
  while (lowering->locals != mark) {
    fm_local *local = lowering->locals;
    local->name->local = local->shadowed;
    lowering->locals = local->older;
    local->older = lowering->spare_locals;
    lowering->spare_locals = local;
  }
}

fm_local *fm_find_local(const fm_lowering *lowering, const fm_symbol *name) {
  return name->local && name->local->frame == lowering->frame ? name->local : NULL;
}

bool fm_is_named(const fm_ast *ast, const char *name) {
  return ast->kind == FM_AST_NAME && strcmp(ast->name->text, name) == 0;
}

bool fm_is_prefix(const fm_ast *ast) {
  if (fm_is_named(ast, "F")) return !ast->name->global && !ast->name->local;
  return fm_is_named(ast, "torch") || fm_is_named(ast, "math");
}

/* Gives an unknown item if there is none of this name. */
static fm_item find_predefined(fm_lowering *lowering, const fm_ast *ast) {
  fm_graph *graph = lowering->graph;
  for (int i = 0; i < PREDEFINED_COUNT; i++) {
    if (strcmp(predefined[i].name, ast->name->text) != 0) continue;
    bool constant = predefined[i].input == FM_INPUT_COUNT;
    fm_id node = constant ? fm_graph_float(graph, predefined[i].value)
                          : fm_graph_input(graph, (int)predefined[i].input, FM_TYPE_INT);
    return fm_scalar(lowering, node, constant, ast->at);
  }
  return fm_unknown(ast->at);
}

static _Noreturn void reject_function(fm_lowering *lowering, const fm_ast *ast) {
  FM_REJECT(lowering->source, ast->at, "'%s' is a function, not a value; call it, as in '%s(...)'",
            ast->name->text, ast->name->text);
}

static _Noreturn void reject_name(fm_lowering *lowering, const fm_ast *ast) {
  fm_source *source = lowering->source;
  const char *name = ast->name->text;
  if (ast->name->global) {
    FM_REJECT(source, ast->at, "'%s' is used before its definition on line %d; move that up", name,
              fm_source_line(source, ast->name->global->at));
  }
  if (fm_is_builtin(name)) reject_function(lowering, ast);
  fm_spelling spelling = {.typed = name};
  for (const fm_local *local = lowering->locals; local; local = local->older) {
    if (local->frame == lowering->frame) fm_spelling_offer(&spelling, local->name->text);
  }
  for (const fm_global *global = lowering->globals; global; global = global->next) {
    fm_spelling_offer(&spelling, global->name->text);
  }
  for (int i = 0; i < PREDEFINED_COUNT; i++) fm_spelling_offer(&spelling, predefined[i].name);
  FM_REJECT(source, ast->at, "unknown name '%s'%s", name,
            fm_spelling_hint(source, &spelling, fm_source_comment_hint(source, ast->at)));
}

fm_item fm_lower_name(fm_lowering *lowering, const fm_ast *name) {
  fm_local *local = fm_find_local(lowering, name->name);
  if (local) {
    local->used = true;
    return local->item;
  }
  fm_global *global = name->name->global;
  if (global && global->statement->kind == FM_AST_DEF) reject_function(lowering, name);
  if (global && global->ready) {
    global->used = true;
    return global->item;
  }
  fm_item item = find_predefined(lowering, name);
  if (item.kind == FM_ITEM_UNKNOWN) reject_name(lowering, name);
  return item;
}

fm_item fm_lower_attribute(fm_lowering *lowering, const fm_ast *attribute) {
  const char *name = attribute->name->text;
  if (strcmp(name, "shape") == 0) return fm_shape_of(lowering, fm_lower(lowering, attribute->left));
  if (fm_is_builtin(name)) reject_function(lowering, attribute);
  if (!fm_is_prefix(attribute->left)) {
    FM_REJECT(lowering->source, attribute->at, "the only attribute is a tensor's 'shape', not '%s'",
              name);
  }
  fm_item item = find_predefined(lowering, attribute);
  if (!item.constant) {
    FM_REJECT(lowering->source, attribute->at,
              "unknown name '%s.%s'; the predefined floats are 'inf' and 'pi'",
              attribute->left->name->text, name);
  }
  return item;
}
