/* Words the errors of the scanner and the grammar, with the fix where the intent is plain. */
#include <string.h>

#include "dsl/syntax/syntax.h"
#include "parser.h"

#define NO_LOOPS "there are no loops; write 'sum(term for i in range(N))', or 'any' or 'all'"
#define NO_MEMBERSHIP "there is no 'in' test; write 'low <= x < high' or 'x == a or x == b'"
#define NO_BRANCHES "there are no 'if' statements; write 'a if condition else b'"

static const struct {
  const char *token, *advice;
} foreign_tokens[] = {
    {"?", "there is no 'c ? a : b'; write 'a if c else b'"},
    {"/*", "a comment starts with '#', not '/*'"},
    {"{", "there are no braces; end a 'def' line with ':' and indent its body"},
    {"@", "there are no decorators or matrix products; remove the '@'"},
    {"\\", "a '\\' continues a line only at its very end"},
    {"for", NO_LOOPS},
    {"while", NO_LOOPS},
    {"if", NO_BRANCHES},
    {"elif", NO_BRANCHES},
    {"else", NO_BRANCHES},
    {"lambda", "there is no 'lambda'; write a 'def' at the top level"},
    {"pass", "there is no 'pass'; a 'def' must end with a 'return'"},
    {"is", "there is no 'is'; compare with '==' or '!='"},
    {"in", NO_MEMBERSHIP},
    {"\u2264", "write '<=' for '\u2264'"},
    {"\u2265", "write '>=' for '\u2265'"},
    {"\u2260", "write '!=' for '\u2260'"},
    {"\u00d7", "write '*' for '\u00d7'"},
    {"\u2212", "this is a typographic minus; write '-'"},
    {"\u2013", "this is a dash; write '-'"},
};

static void reject_if_foreign(fm_parser *parser) {
  const fm_token *token = &parser->scanned;
  for (size_t i = 0; i < sizeof foreign_tokens / sizeof *foreign_tokens; i++) {
    const char *spelling = foreign_tokens[i].token;
    if (strlen(spelling) == (size_t)token->size &&
        memcmp(parser->source->text + token->at, spelling, strlen(spelling)) == 0) {
      FM_REJECT(parser->source, token->at, "%s%s", foreign_tokens[i].advice,
                fm_source_comment_hint(parser->source, token->at));
    }
  }
}

void fm_reject_character(fm_parser *parser) {
  reject_if_foreign(parser);
  fm_source *source = parser->source;
  int at = parser->scanned.at;
  int size = parser->scanned.size;
  const char *hint = fm_source_comment_hint(source, at);
  unsigned lead = (unsigned char)source->text[at];
  if (lead < ' ' || lead == 0x7f) {
    FM_REJECT(source, at, "unexpected control character 0x%02X%s; remove it%s", lead,
              lead == 0x1b ? ", such as starts a terminal's colour code" : "", hint);
  }
  if (size == 1 && lead > '~') {
    FM_REJECT(source, at, "unexpected byte 0x%02X; save the file as UTF-8 text%s", lead, hint);
  }
  if (size == 1) FM_REJECT(source, at, "unexpected character '%c'%s", (char)lead, hint);
  unsigned code = lead & (0x7fU >> size);
  for (int i = 1; i < size; i++) code = code << 6 | ((unsigned char)source->text[at + i] & 0x3fU);
  FM_REJECT(source, at, "unexpected character '%.*s' (U+%04X)%s", size, source->text + at, code,
            hint);
}

static const char *advice_for(const fm_parser *parser, int kind, const char *expected) {
  const char *comment = fm_source_comment_hint(parser->source, parser->scanned.at);
  if (*comment) return comment;
  if (kind == '=') return "; to compare, write '=='";
  if (kind == ':' && strcmp(expected, "']'") == 0) return "; a tensor cannot be sliced";
  if (kind == ',' && strcmp(expected, "'in'") == 0)
    return "; a 'for' takes one name, so index it, as in 'pair[0]'";
  if (kind == TOKEN_NOT && strcmp(expected, "a value") != 0) return "; " NO_MEMBERSHIP;
  bool joins = kind == TOKEN_AND || kind == TOKEN_OR || kind == '&' || kind == '|';
  if (joins && strcmp(expected, "a value") == 0) return "; lines continue only inside brackets";
  return "";
}

void fm_reject_token(fm_parser *parser, int kind, const char *expected) {
  fm_source *source = parser->source;
  int at = parser->scanned.at;
  if (kind == TOKEN_INDENT) {
    FM_REJECT(source, at,
              "unexpected indent; line it up with the line above, or put brackets "
              "around an expression that continues");
  }
  reject_if_foreign(parser);
  const char *advice = advice_for(parser, kind, expected);
  if (kind == TOKEN_NEWLINE || kind == TOKEN_YYEOF) {
    FM_REJECT(source, at, "expected %s before the end of the %s%s", expected,
              kind == TOKEN_NEWLINE ? "line" : "file", advice);
  }
  const char *text = source->text + at;
  int size = (int)strcspn(text, "\n");
  if (size > parser->scanned.size) size = parser->scanned.size;
  if (size > FM_MAX_NAME_BYTES) size = FM_MAX_NAME_BYTES;
  if (kind == TOKEN_RESERVED) {
    FM_REJECT(source, at, "'%.*s' is a Python keyword that a mod cannot use%s", size, text, advice);
  }
  FM_REJECT(source, at, "expected %s, not '%.*s'%s", expected, size, text, advice);
}
