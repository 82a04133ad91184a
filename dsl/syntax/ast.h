/* The syntax tree of a .mod file. */
#ifndef FM_DSL_SYNTAX_AST_H
#define FM_DSL_SYNTAX_AST_H

#include "dsl/ir/graph.h"
#include "dsl/syntax/symbol.h"

typedef enum fm_operator {
  FM_PLUS,
  FM_MINUS,
  FM_TIMES,
  FM_DIVIDE,
  FM_FLOOR_DIVIDE,
  FM_MODULO,
  FM_POWER,
  FM_SHIFT_LEFT,
  FM_SHIFT_RIGHT,
  FM_BIT_AND,
  FM_BIT_OR,
  FM_BIT_XOR,
  FM_INVERT,
  FM_AND,
  FM_OR,
  FM_NOT,
  FM_LESS,
  FM_LESS_EQUAL,
  FM_GREATER,
  FM_GREATER_EQUAL,
  FM_EQUAL,
  FM_NOT_EQUAL
} fm_operator;

typedef enum fm_ast_kind {
  FM_AST_LITERAL, /* type, value */
  FM_AST_STRING,  /* name holds the contents of a one-word string, and is otherwise NULL */
  FM_AST_NONE,
  FM_AST_NAME,  /* name */
  FM_AST_TUPLE, /* items */
  FM_AST_LIST,  /* items */
  FM_AST_ELLIPSIS,
  FM_AST_UNARY,       /* op left */
  FM_AST_CHAIN,       /* left, then each link of items in turn: a long sum is not a deep tree */
  FM_AST_COMPARISON,  /* left, and links that each compare two neighbours */
  FM_AST_LINK,        /* op right; setting, in the last of a chain */
  FM_AST_CONDITIONAL, /* left if condition else right */
  FM_AST_ATTRIBUTE,   /* left.name */
  FM_AST_INDEX,       /* left[right] */
  FM_AST_CALL,        /* left(items) */
  FM_AST_KEYWORD,     /* name=right, as an argument */
  FM_AST_GENERATOR,   /* left for name in right */

  FM_AST_ASSIGNMENT,  /* left = right */
  FM_AST_DECLARATION, /* name: left = right, where right is optional */
  FM_AST_RETURN,      /* return right */
  FM_AST_DEF          /* def name(left's items): items, of which the last is the only return */
} fm_ast_kind;

/* What stands directly around a chain. */
typedef enum fm_setting {
  FM_ELSEWHERE,
  FM_BRACKETED,
  FM_BESIDE_COMPARISON,
  FM_BETWEEN_COMPARISONS
} fm_setting;

typedef struct fm_ast fm_ast;

typedef struct fm_ast_list {
  fm_ast *first, *last;
  int count;
} fm_ast_list;

struct fm_ast {
  fm_ast_kind kind;
  int at; /* where it starts; for an attribute, where its name does */
  fm_operator op;
  fm_type type;
  union { /* a large file has over a million nodes, and no kind needs two of these */
    fm_value value;
    fm_symbol *name;
    fm_ast *condition;
    fm_setting setting;
  };
  fm_ast *left, *right;
  fm_ast_list items;
  fm_ast *next; /* in a list */
};

/* The top-level statements of the source's text. */
fm_ast_list fm_parse(fm_source *source);

#endif
