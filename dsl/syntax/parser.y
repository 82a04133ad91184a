/* The grammar of a .mod file. An action that finds a fault does not return: see source.h. */

%require "3.6"
%define api.pure full
%define api.prefix {fm_yy}
%define api.token.prefix {TOKEN_}
%define api.value.type {fm_semantic}
%define api.location.type {int}
%define parse.error custom
/* So that an error is found in the state that knows exactly what may come next. */
%define lr.type canonical-lr
%define lr.default-reduction consistent
%locations
%param {fm_parser *parser}
%expect 0

%code requires {
#include "dsl/syntax/syntax.h"
}

%code {
/* The stacks never grow, so a jump out of the parser leaves nothing behind. */
#define YYINITDEPTH (4 * FM_MAX_NESTING)
#define YYMAXDEPTH YYINITDEPTH

#define YYLLOC_DEFAULT(at, parts, count) ((at) = YYRHSLOC(parts, (count) ? 1 : 0))

#define SOURCE (parser->source)
#define NODE(kind, place, ...) fm_ast_new(SOURCE, (fm_ast){kind, .at = (place), __VA_ARGS__})
#define EMPTY ((fm_ast_list){0})

static void yyerror(const int *at, fm_parser *parser, const char *message);
}

%token NEWLINE "the end of the line" INDENT "an indented block" DEDENT "the end of the block"
%token DEF "'def'" RETURN "'return'" IF "'if'" ELSE "'else'" FOR "'for'" IN "'in'"
%token AND OR NOT POWER ARROW ELLIPSIS IMPORT RESERVED
%token <ast> NAME "a name" LITERAL "a value"
%token <op> COMPARE SHIFT SIGN PRODUCT PREFIX UPDATE

%type <list> lines line simple_line statements body parameters parameter_list
%type <list> several members arguments argument_list
%type <ast> def statement parameter expressions expression disjunction conjunction negation
%type <ast> comparison arithmetic primary argument generator

%left '|'
%left '^'
%left '&'
%left SHIFT
%left SIGN
%left PRODUCT
%precedence PREFIX
%right POWER

%%

file
  : %empty
  | lines  { parser->statements = $1; }
  ;

lines
  : line
  | lines line  { $$ = fm_ast_join($1, $2); }
  ;

line
  : simple_line
  | def  { $$ = fm_ast_append(EMPTY, $1); }
  ;

simple_line
  : statements NEWLINE
  | statements ';' NEWLINE
  ;

statements
  : statement                 { $$ = fm_ast_append(EMPTY, $1); }
  | statements ';' statement  { $$ = fm_ast_append($1, $3); }
  ;

statement
  : expressions '=' expressions     { $$ = fm_ast_assignment(SOURCE, $1, $3); }
  | expressions UPDATE expressions  { $$ = fm_ast_update(SOURCE, $1, $2, @2, $3); }
  | NAME ':' expression  { $$ = NODE(FM_AST_DECLARATION, @1, .name = $1->name, .left = $3); }
  | NAME ':' expression '=' expressions {
      $$ = NODE(FM_AST_DECLARATION, @1, .name = $1->name, .left = $3, .right = $5);
    }
  | RETURN expressions {
      if (!parser->in_def) FM_REJECT(SOURCE, @1, "'return' belongs in a 'def', indented under it");
      $$ = NODE(FM_AST_RETURN, @1, .right = $2);
    }
  | IMPORT  { $$ = NULL; }
  | expressions {
      if ($1->kind != FM_AST_STRING) {
        FM_REJECT(SOURCE, @1, "this value is not used; assign it to a name%s",
                  parser->in_def ? ", or 'return' it" : "");
      }
      $$ = NULL;
    }
  ;

def
  : def_keyword NAME '(' parameters ')' result ':' body {
      $$ = fm_ast_def(SOURCE, $2, $4, $8);
      parser->in_def = false;
    }
  ;

def_keyword
  : DEF {
      if (parser->in_def) {
        FM_REJECT(SOURCE, @1, "a 'def' cannot be nested; move it to the top level, and pass it "
                              "what it needs or declare that as a parameter or tensor");
      }
      parser->in_def = true;
    }
  ;

parameters
  : %empty  { $$ = EMPTY; }
  | parameter_list optional_comma
  ;

parameter_list
  : parameter                     { $$ = fm_ast_append(EMPTY, $1); }
  | parameter_list ',' parameter  { $$ = fm_ast_append($1, $3); }
  ;

parameter
  : NAME
  | NAME ':' expression
  | parameter '=' {
      FM_REJECT(SOURCE, @2, "a 'def' takes no defaults; pass '%s' in each call, or define it at "
                            "the top level", $1->name->text);
      $$ = NULL;
    }
  ;

result: %empty | ARROW expression;

optional_comma: %empty | ',';

body
  : simple_line
  | NEWLINE INDENT lines DEDENT  { $$ = $3; }
  ;

expressions
  : expression
  | expression ','          { $$ = NODE(FM_AST_TUPLE, @1, .items = fm_ast_append(EMPTY, $1)); }
  | several optional_comma  { $$ = NODE(FM_AST_TUPLE, @1, .items = $1); }
  ;

several
  : expression ',' expression  { $$ = fm_ast_append(fm_ast_append(EMPTY, $1), $3); }
  | several ',' expression     { $$ = fm_ast_append($1, $3); }
  ;

expression
  : disjunction
  | disjunction IF disjunction ELSE expression {
      $$ = NODE(FM_AST_CONDITIONAL, @1, .left = $1, .condition = $3, .right = $5);
    }
  ;

disjunction
  : conjunction
  | disjunction OR conjunction  { $$ = fm_ast_binary(SOURCE, $1, FM_OR, @2, $3); }
  ;

conjunction
  : negation
  | conjunction AND negation  { $$ = fm_ast_binary(SOURCE, $1, FM_AND, @2, $3); }
  ;

negation
  : arithmetic
  | comparison
  | NOT negation  { $$ = NODE(FM_AST_UNARY, @1, .op = FM_NOT, .left = $2); }
  ;

comparison
  : arithmetic COMPARE arithmetic {
      $$ = fm_ast_compare(SOURCE, NODE(FM_AST_COMPARISON, @1, .left = $1), $2, @2, $3);
    }
  | comparison COMPARE arithmetic  { $$ = fm_ast_compare(SOURCE, $1, $2, @2, $3); }
  ;

arithmetic
  : primary
  | arithmetic '|' arithmetic      { $$ = fm_ast_binary(SOURCE, $1, FM_BIT_OR, @2, $3); }
  | arithmetic '^' arithmetic      { $$ = fm_ast_binary(SOURCE, $1, FM_BIT_XOR, @2, $3); }
  | arithmetic '&' arithmetic      { $$ = fm_ast_binary(SOURCE, $1, FM_BIT_AND, @2, $3); }
  | arithmetic SHIFT arithmetic    { $$ = fm_ast_binary(SOURCE, $1, $2, @2, $3); }
  | arithmetic SIGN arithmetic     { $$ = fm_ast_binary(SOURCE, $1, $2, @2, $3); }
  | arithmetic PRODUCT arithmetic  { $$ = fm_ast_binary(SOURCE, $1, $2, @2, $3); }
  | arithmetic POWER arithmetic    { $$ = fm_ast_binary(SOURCE, $1, FM_POWER, @2, $3); }
  | SIGN arithmetic %prec PREFIX   { $$ = NODE(FM_AST_UNARY, @1, .op = $1, .left = $2); }
  | PREFIX arithmetic              { $$ = NODE(FM_AST_UNARY, @1, .op = $1, .left = $2); }
  ;

primary
  : NAME
  | LITERAL
  | '(' expressions ')'          { $$ = fm_ast_set_in($2, FM_BRACKETED); }
  | '(' generator ')'            { $$ = $2; }
  | '[' generator ']'            { $$ = $2; }
  | '[' members ']'              { $$ = NODE(FM_AST_LIST, @1, .items = $2); }
  | ELLIPSIS                     { $$ = NODE(FM_AST_ELLIPSIS, @1); }
  | primary '.' NAME             { $$ = NODE(FM_AST_ATTRIBUTE, @3, .left = $1, .name = $3->name); }
  | primary '[' expressions ']'  { $$ = NODE(FM_AST_INDEX, @1, .left = $1, .right = $3); }
  | primary '(' arguments ')'    { $$ = NODE(FM_AST_CALL, @1, .left = $1, .items = $3); }
  ;

members
  : %empty                     { $$ = EMPTY; }
  | expression optional_comma  { $$ = fm_ast_append(EMPTY, $1); }
  | several optional_comma
  ;

arguments
  : %empty     { $$ = EMPTY; }
  | generator  { $$ = fm_ast_append(EMPTY, $1); }
  | argument_list optional_comma
  ;

argument_list
  : argument                    { $$ = fm_ast_append(EMPTY, $1); }
  | argument_list ',' argument  { $$ = fm_ast_append($1, $3); }
  ;

argument
  : expression
  | NAME '=' expression  { $$ = NODE(FM_AST_KEYWORD, @1, .name = $1->name, .right = $3); }
  ;

generator
  : expression FOR NAME IN disjunction {
      $$ = NODE(FM_AST_GENERATOR, @1, .left = $1, .name = $3->name, .right = $5);
    }
  | generator IF {
      FM_REJECT(SOURCE, @2, "a reduction takes no filter; write 'term if condition else 0', or "
                            "join the condition to the term with 'and'");
      $$ = NULL;
    }
  | generator FOR {
      FM_REJECT(SOURCE, @2, "a reduction takes one 'for'; put one reduction inside another");
      $$ = NULL;
    }
  ;

%%

/* Bison calls this only when its stack is full. */
static void yyerror(const int *at, fm_parser *parser, const char *message) {
  (void)message;
  FM_EXCEED(SOURCE, *at, "this expression nests deeper than the limit of %d", FM_MAX_NESTING);
}

/* Of the tokens that could have come next, the one most worth asking for. */
static const char *expectation(const yypcontext_t *context) {
  const yysymbol_kind_t preferred[] = {YYSYMBOL_LITERAL, YYSYMBOL_NAME,    YYSYMBOL_ELSE,
                                       YYSYMBOL_NEWLINE, YYTRANSLATE(')'), YYTRANSLATE(']'),
                                       YYTRANSLATE(':')};
  yysymbol_kind_t expected[YYNTOKENS];
  int count = yypcontext_expected_tokens(context, expected, YYNTOKENS);
  for (size_t rank = 0; rank < sizeof preferred / sizeof *preferred; rank++) {
    for (int i = 0; i < count; i++) {
      if (expected[i] == preferred[rank]) return yysymbol_name(expected[i]);
    }
  }
  return count > 0 ? yysymbol_name(expected[0]) : "something else";
}

static int yyreport_syntax_error(const yypcontext_t *context, fm_parser *parser) {
  bool indented = yypcontext_token(context) == YYSYMBOL_INDENT;
  fm_reject_token(parser, indented ? TOKEN_INDENT : parser->scanned.kind, expectation(context));
}

fm_ast_list fm_parse(fm_source *source) {
  fm_parser parser = {.source = source, .top_indent = -1};
  fm_scanner_open(&parser);
  (void)yyparse(&parser);
  return parser.statements;
}
