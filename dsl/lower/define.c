/* Overrides of constants. Each "NAME=value" is parsed as a one-line file of its own. */
#include <string.h>

#include "dsl/lower/lower.h"

static const fm_ast *parse_define(fm_source *source, const char *define) {
  const char *text = source->text;
  int size = source->size;
  if (!strchr(define, '=')) FM_REJECT(source, FM_NOWHERE, "write NAME=value");
  fm_source_decode(source, define, strlen(define));
  fm_ast_list statements = fm_parse(source);
  source->text = text;
  source->size = size;
  const fm_ast *statement = statements.first;
  if (statements.count != 1 || statement->kind != FM_AST_ASSIGNMENT ||
      statement->left->kind != FM_AST_NAME) {
    FM_REJECT(source, FM_NOWHERE, "write NAME=value");
  }
  return statement;
}

static _Noreturn void reject_target(fm_lowering *lowering, const fm_symbol *name) {
  fm_source *source = lowering->source;
  const fm_ast *statement = name->global ? name->global->statement : NULL;
  if (statement && statement->kind == FM_AST_DECLARATION) {
    FM_REJECT(source, FM_NOWHERE, "'%s' is not a constant; it gets its value at launch%s",
              name->text, statement->left->kind == FM_AST_NAME ? ", from --set or a binding" : "");
  }
  fm_spelling spelling = {.typed = name->text};
  for (const fm_global *global = lowering->globals; global; global = global->next) {
    if (global->statement->kind == FM_AST_ASSIGNMENT) {
      fm_spelling_offer(&spelling, global->name->text);
    }
  }
  FM_REJECT(source, FM_NOWHERE, "%s has no constant '%s'%s", source->file_name, name->text,
            fm_spelling_hint(source, &spelling, ""));
}

void fm_read_define(fm_lowering *lowering, const char *define) {
  lowering->source->define = define ? define : "(null)";
  const fm_ast *statement = parse_define(lowering->source, lowering->source->define);
  fm_global *global = statement->left->name->global;
  if (!global || global->statement->kind != FM_AST_ASSIGNMENT) {
    reject_target(lowering, statement->left->name);
  }
  global->define = define;
  global->override = statement->right;
  lowering->source->define = NULL;
}

/* CAP=30 leaves a float a float, and CAUSAL=0 leaves a bool a bool. */
static fm_item keep_type(fm_lowering *lowering, fm_item item, fm_type type) {
  if (item.kind != FM_ITEM_SCALAR || item.type != FM_TYPE_INT) return item;
  bool flag = item.constant && (uint64_t)fm_constant_value(lowering, item).i <= 1;
  return type == FM_TYPE_FLOAT || flag ? fm_convert(lowering, item, type) : item;
}

fm_item fm_apply_define(fm_lowering *lowering, const fm_global *global, fm_item original) {
  if (!global->define) return original;
  lowering->source->define = global->define;
  fm_item item = fm_lower(lowering, global->override);
  if (original.kind == FM_ITEM_SCALAR) {
    if (item.kind != FM_ITEM_SCALAR) {
      FM_REJECT(lowering->source, FM_NOWHERE, "'%s' is %s, and this is %s", global->name->text,
                fm_describe(original), fm_describe(item));
    }
    item = keep_type(lowering, item, original.type);
  }
  lowering->source->define = NULL;
  return item;
}
