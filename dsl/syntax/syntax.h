/* What the scanner, the layout pass and the grammar share. */
#ifndef FM_DSL_SYNTAX_SYNTAX_H
#define FM_DSL_SYNTAX_SYNTAX_H

#include "dsl/ir/limits.h"
#include "dsl/syntax/ast.h"

typedef union fm_semantic {
  fm_ast *ast;
  fm_ast_list list;
  fm_symbol *symbol;
  fm_operator op;
} fm_semantic;

typedef struct fm_token {
  int kind;
  int at, size;
  fm_semantic value;
} fm_token;

typedef struct fm_parser {
  fm_source *source;
  void *scanner;
  fm_token scanned; /* the scanner's latest */
  bool held;        /* it has yet to reach the grammar */
  bool in_line;     /* a logical line has begun */
  int top_indent;   /* the first line's; negative until there is one */
  int indent;       /* the current block's */
  int bracket_count;
  int brackets[FM_MAX_BRACKETS]; /* where each was opened */
  bool in_def;
  fm_ast_list statements;
} fm_parser;

/* lexer.l. The scanner's memory is the source's, so there is nothing to close. */
void fm_scanner_open(fm_parser *parser);
void fm_scanner_next(fm_parser *parser);

/* number.c */
fm_ast *fm_read_int(fm_source *source, int at, int size);
fm_ast *fm_read_float(fm_source *source, int at, int size);

/* layout.c: the grammar's next token, with logical lines and blocks marked. */
int fm_yylex(fm_semantic *value, int *at, fm_parser *parser);

/* ast.c */
fm_ast *fm_ast_new(fm_source *source, fm_ast node);
fm_ast_list fm_ast_append(fm_ast_list list, fm_ast *item); /* a NULL item is left out */
fm_ast_list fm_ast_join(fm_ast_list front, fm_ast_list back);
fm_ast *fm_ast_binary(fm_source *source, fm_ast *left, fm_operator op, int at, fm_ast *right);
fm_ast *fm_ast_set_in(fm_ast *ast, fm_setting setting);
fm_ast *fm_ast_compare(fm_source *source, fm_ast *chain, fm_operator op, int at, fm_ast *right);
fm_ast *fm_ast_assignment(fm_source *source, fm_ast *target, fm_ast *value);
fm_ast *fm_ast_update(fm_source *source, fm_ast *target, fm_operator op, int at, fm_ast *value);
fm_ast *fm_ast_def(fm_source *source, fm_ast *name, fm_ast_list parameters, fm_ast_list body);

/* syntax_error.c. Each ends the compile, blaming the scanner's latest token. */
_Noreturn void fm_reject_character(fm_parser *parser);
_Noreturn void fm_reject_token(fm_parser *parser, int kind, const char *expected);

#endif
