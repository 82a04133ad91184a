/* Builds the syntax tree, and rejects the shapes that the grammar alone lets through. */
#include "dsl/syntax/syntax.h"

fm_ast *fm_ast_new(fm_source *source, fm_ast node) {
  fm_ast *ast = FM_SOURCE_NEW(source, fm_ast, 1);
  *ast = node;
  return ast;
}

fm_ast_list fm_ast_join(fm_ast_list front, fm_ast_list back) {
  if (!front.last) return back;
  if (!back.last) return front;
  front.last->next = back.first;
  return (fm_ast_list){front.first, back.last, front.count + back.count};
}

fm_ast_list fm_ast_append(fm_ast_list list, fm_ast *item) {
  return item ? fm_ast_join(list, (fm_ast_list){item, item, 1}) : list;
}

static fm_ast *add_link(fm_source *source, fm_ast *chain, fm_operator op, int at, fm_ast *right) {
  fm_ast *link = fm_ast_new(source, (fm_ast){FM_AST_LINK, .at = at, .op = op, .right = right});
  chain->items = fm_ast_append(chain->items, link);
  return chain;
}

fm_ast *fm_ast_binary(fm_source *source, fm_ast *left, fm_operator op, int at, fm_ast *right) {
  if (left->kind != FM_AST_CHAIN) {
    left = fm_ast_new(source, (fm_ast){FM_AST_CHAIN, .at = left->at, .left = left});
  }
  return add_link(source, left, op, at, right);
}

fm_ast *fm_ast_set_in(fm_ast *ast, fm_setting setting) {
  if (ast->kind == FM_AST_CHAIN && ast->items.last->setting != FM_BRACKETED) {
    ast->items.last->setting = setting;
  }
  return ast;
}

fm_ast *fm_ast_compare(fm_source *source, fm_ast *chain, fm_operator op, int at, fm_ast *right) {
  if (chain->items.last) {
    fm_ast_set_in(chain->items.last->right, FM_BETWEEN_COMPARISONS);
  } else {
    fm_ast_set_in(chain->left, FM_BESIDE_COMPARISON);
  }
  return add_link(source, chain, op, at, fm_ast_set_in(right, FM_BESIDE_COMPARISON));
}

static void expect_name(fm_source *source, const fm_ast *target) {
  if (target->kind == FM_AST_INDEX) {
    FM_REJECT(source, target->at, "a mod cannot write to a tensor; assign to a name");
  }
  if (target->kind != FM_AST_NAME) FM_REJECT(source, target->at, "only a name can be assigned to");
}

fm_ast *fm_ast_assignment(fm_source *source, fm_ast *target, fm_ast *value) {
  if (target->kind == FM_AST_TUPLE) {
    for (const fm_ast *item = target->items.first; item; item = item->next) {
      expect_name(source, item);
    }
  } else {
    expect_name(source, target);
  }
  return fm_ast_new(source,
                    (fm_ast){FM_AST_ASSIGNMENT, .at = target->at, .left = target, .right = value});
}

fm_ast *fm_ast_update(fm_source *source, fm_ast *target, fm_operator op, int at, fm_ast *value) {
  expect_name(source, target);
  return fm_ast_assignment(source, target, fm_ast_binary(source, target, op, at, value));
}

fm_ast *fm_ast_def(fm_source *source, fm_ast *name, fm_ast_list parameters, fm_ast_list body) {
  for (const fm_ast *statement = body.first; statement; statement = statement->next) {
    if (statement->kind == FM_AST_RETURN && statement->next) {
      FM_REJECT(source, statement->next->at, "nothing may follow the 'return' of '%s'",
                name->name->text);
    }
    if (statement->kind == FM_AST_DECLARATION && !statement->right) {
      FM_REJECT(source, statement->at, "declare '%s' at the top level, outside any 'def'",
                statement->name->text);
    }
  }
  if (!body.last || body.last->kind != FM_AST_RETURN) {
    FM_REJECT(source, name->at, "'%s' must end with a 'return'", name->name->text);
  }
  fm_ast *tuple = fm_ast_new(source, (fm_ast){FM_AST_TUPLE, .at = name->at, .items = parameters});
  return fm_ast_new(source, (fm_ast){FM_AST_DEF, .at = name->at, .name = name->name, .left = tuple,
                                     .items = body});
}
