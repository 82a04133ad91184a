/* Finds what a call names, and inlines a def by running its statements. */
#include "dsl/lower/lower.h"

void fm_lower_assignment(fm_lowering *lowering, const fm_ast *statement, fm_binder *bind) {
  fm_item value = fm_lower(lowering, statement->right);
  const fm_ast *target = statement->kind == FM_AST_DECLARATION ? statement : statement->left;
  if (target->kind != FM_AST_TUPLE) {
    bind(lowering, target->name, value);
    return;
  }
  int count = target->items.count;
  if (value.kind == FM_ITEM_TUPLE && value.count != count) {
    FM_REJECT(lowering->source, value.at, "this tuple has %d value%s, for %d name%s", value.count,
              fm_plural(value.count), count, fm_plural(count));
  }
  if (value.kind != FM_ITEM_TUPLE && value.kind != FM_ITEM_UNKNOWN) {
    FM_REJECT(lowering->source, value.at, "only a tuple can be unpacked, and this is %s",
              fm_describe(value));
  }
  int i = 0;
  for (const fm_ast *name = target->items.first; name; name = name->next) {
    bind(lowering, name->name, value.kind == FM_ITEM_TUPLE ? value.parts[i++] : value);
  }
}

fm_item fm_inline(fm_lowering *lowering, fm_global *def, const fm_item *arguments, int call_site) {
  fm_source *source = lowering->source;
  const fm_local *mark = lowering->locals;
  int outer_site = source->call_site;
  source->call_site = call_site;
  def->active = true;
  lowering->frame++;

  for (const fm_ast *name = def->statement->left->items.first; name; name = name->next) {
    if (fm_find_local(lowering, name->name)) {
      FM_REJECT(source, name->at, "'%s' has two parameters named '%s'", def->name->text,
                name->name->text);
    }
    fm_bind(lowering, name->name, *arguments++);
  }
  const fm_ast *statement = def->statement->items.first;
  for (; statement->next; statement = statement->next) {
    fm_lower_assignment(lowering, statement, fm_bind);
    const fm_ast *target = statement->kind == FM_AST_DECLARATION ? statement : statement->left;
    if (target->kind != FM_AST_TUPLE) lowering->locals->target = target;
  }
  fm_item result = fm_lower(lowering, statement->right);

  if (!def->checked) fm_warn_of_unread_locals(lowering, mark);
  fm_unbind_to(lowering, mark);
  lowering->frame--;
  def->active = false;
  def->checked = true;
  source->call_site = outer_site;
  return result;
}

static fm_item call_def(fm_lowering *lowering, const fm_ast *call, fm_global *def) {
  const char *name = def->name->text;
  if (def->active) {
    FM_REJECT(lowering->source, call->at,
              "'%s' ends up calling itself, and there is no recursion; write the steps out, or "
              "use 'sum', 'any' or 'all' over 'range(N)'",
              name);
  }
  int count = def->statement->left->items.count;
  if (call->items.count != count) {
    FM_REJECT(lowering->source, call->at, "'%s' takes %d argument%s, not %d", name, count,
              fm_plural(count), call->items.count);
  }
  def->used = true;
  fm_warn_of_argument_order(lowering, call, def->statement);
  const fm_item *arguments = fm_lower_list(lowering, call->items);
  if (lowering->checking && def->checked) return fm_unknown(call->at);
  return fm_inline(lowering, def, arguments, call->at);
}

static _Noreturn void reject_function(fm_lowering *lowering, const fm_ast *callee) {
  fm_spelling spelling = {.typed = callee->name->text};
  bool plain = callee->kind == FM_AST_NAME;
  for (const fm_global *global = lowering->globals; plain && global; global = global->next) {
    if (global->statement->kind == FM_AST_DEF) fm_spelling_offer(&spelling, global->name->text);
  }
  fm_offer_builtins(&spelling);
  const char *advice = fm_source_comment_hint(lowering->source, callee->at);
  if (fm_is_named(callee, "and_masks") || fm_is_named(callee, "or_masks")) {
    advice = "; call each mask from 'mask_mod', and join the results with 'and' or 'or'";
  }
  FM_REJECT(lowering->source, callee->at, "unknown function '%s'%s", spelling.typed,
            fm_spelling_hint(lowering->source, &spelling, advice));
}

fm_item fm_lower_call(fm_lowering *lowering, const fm_ast *call) {
  const fm_ast *callee = call->left;
  if (callee->kind != FM_AST_NAME && callee->kind != FM_AST_ATTRIBUTE) {
    FM_REJECT(lowering->source, call->at, "only a function can be called; is a '*' missing?");
  }
  const char *name = callee->name->text;
  if (callee->kind == FM_AST_NAME) {
    fm_global *global = callee->name->global;
    bool local = fm_find_local(lowering, callee->name) != NULL;
    if (!local && global && global->statement->kind == FM_AST_DEF) {
      return call_def(lowering, call, global);
    }
    if (local || (global && global->ready)) {
      FM_REJECT(lowering->source, call->at, "'%s' is a value here, not a function; %s", name,
                fm_is_builtin(name) ? "a 'torch.' prefix names the built-in"
                                    : "a tensor is indexed with '[...]'");
    }
  }
  if (!fm_is_builtin(name)) reject_function(lowering, callee);
  bool method = callee->kind == FM_AST_ATTRIBUTE && !fm_is_prefix(callee->left);
  return fm_lower_builtin(lowering, call, method ? callee->left : NULL);
}
