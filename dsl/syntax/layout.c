/* Between the scanner and the grammar: finds logical lines and blocks, and skips imports. */
#include "dsl/syntax/syntax.h"
#include "parser.h"

enum { TAB_STOP = 8, NO_TOKEN = -1 };

static _Noreturn void reject_open_bracket(fm_parser *parser) {
  int at = parser->brackets[parser->bracket_count - 1];
  FM_REJECT(parser->source, at, "this '%c' is never closed%s", parser->source->text[at],
            fm_source_comment_hint(parser->source, at));
}

static void track_brackets(fm_parser *parser) {
  int kind = parser->scanned.kind;
  if (kind == '(' || kind == '[') {
    if (parser->bracket_count == FM_MAX_BRACKETS) {
      FM_EXCEED(parser->source, parser->scanned.at, "brackets nest deeper than the limit of %d",
                FM_MAX_BRACKETS);
    }
    parser->brackets[parser->bracket_count++] = parser->scanned.at;
  } else if (parser->bracket_count > 0) {
    if (kind == ')' || kind == ']') parser->bracket_count--;
    if (kind == TOKEN_DEF || kind == TOKEN_RETURN || kind == TOKEN_YYEOF) {
      reject_open_bracket(parser);
    }
  }
}

/* Scans on, past blank lines and the line ends inside brackets. */
static void advance(fm_parser *parser) {
  do {
    fm_scanner_next(parser);
  } while (parser->scanned.kind == TOKEN_NEWLINE && (parser->bracket_count || !parser->in_line));
  track_brackets(parser);
}

static int indent_of(const fm_source *source, int at) {
  int width = 0;
  for (int i = fm_source_line_start(source, at); i < at; i++) {
    if (source->text[i] == ' ') width++;
    if (source->text[i] == '\t') width += TAB_STOP - width % TAB_STOP;
  }
  return width;
}

/* The token that a line's indent stands for. Only a def has a block, so there are two levels. */
static int begin_line(fm_parser *parser) {
  const fm_token *token = &parser->scanned;
  if (token->kind == TOKEN_PRODUCT && token->value.op == FM_FLOOR_DIVIDE) {
    FM_REJECT(parser->source, token->at, "a comment starts with '#', not '//'");
  }
  int width = indent_of(parser->source, token->at);
  if (parser->top_indent < 0) parser->top_indent = parser->indent = width;
  if (token->kind == TOKEN_YYEOF) width = parser->top_indent;
  int before = parser->indent;
  parser->indent = width;
  if (width == before) return NO_TOKEN;
  if (width == parser->top_indent) return TOKEN_DEDENT;
  if (width > before) {
    if (before != parser->top_indent) fm_reject_token(parser, TOKEN_INDENT, "");
    return TOKEN_INDENT;
  }
  FM_REJECT(parser->source, token->at,
            "this line's indent matches no line above it; check for a mix of tabs and spaces");
}

static bool ends_statement(int kind) {
  return kind == TOKEN_NEWLINE || kind == ';' || kind == TOKEN_YYEOF;
}

int fm_yylex(fm_semantic *value, int *at, fm_parser *parser) {
  if (!parser->held) advance(parser);
  parser->held = false;
  fm_token token = parser->scanned;
  *value = token.value;
  *at = token.at;
  if (!parser->in_line) {
    int block = begin_line(parser);
    parser->in_line = token.kind != TOKEN_YYEOF;
    parser->held = block != NO_TOKEN;
    if (parser->held) return block;
  }
  if (token.kind == TOKEN_IMPORT) {
    while (!ends_statement(parser->scanned.kind)) advance(parser);
    parser->held = true;
  }
  if (token.kind == TOKEN_NEWLINE) parser->in_line = false;
  return token.kind;
}
