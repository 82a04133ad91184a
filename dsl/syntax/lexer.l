/* Splits the text into tokens. layout.c decides which line ends and indents matter. */

%option reentrant prefix="fm_scan_" extra-type="fm_parser *"
%option 8bit never-interactive nodefault warn
%option noyywrap noinput nounput noyyalloc noyyrealloc noyyfree

%top{
#include "dsl/syntax/syntax.h"
}

%{
#include "parser.h"

#define TOKEN (yyextra->scanned)
#define SOURCE (yyextra->source)
#define YY_USER_ACTION (TOKEN.at += TOKEN.size, TOKEN.size = yyleng);
#define OPERATOR(kind, which) (TOKEN.value.op = (which), (kind))
#define NODE(...) (TOKEN.value.ast = fm_ast_new(SOURCE, (fm_ast){__VA_ARGS__, .at = TOKEN.at}))

/* The whole text is in memory, so the scanner can only fail to allocate. */
#define YY_FATAL_ERROR(message) \
  ((void)yy_fatal_error, fm_source_out_of_memory(yyget_extra(yyscanner)->source))
%}

DIGITS    [0-9](_?[0-9])*
EXPONENT  [eE][-+]?{DIGITS}
FLOAT     ({DIGITS}"."{DIGITS}?|"."{DIGITS}){EXPONENT}?|{DIGITS}{EXPONENT}
INT       {DIGITS}|0[xX](_?[0-9a-fA-F])+|0[oO](_?[0-7])+|0[bB](_?[01])+

/* The alphabets of UTF-8, without its blocks of punctuation and mathematical signs. */
TAIL      [\x80-\xbf]
ALPHABET  \xc3[\x80-\x96\x98-\xb6\xb8-\xbf]|[\xc4-\xdf]{TAIL}|[\xe0\xe1\xe4-\xed]{TAIL}{TAIL}
LETTER    [A-Za-z_]|{ALPHABET}|\xe3[\x81-\xbf]{TAIL}

WORD      [-+]?[A-Za-z]{1,8}
ESCAPE    \\(.|\n)
SHORT     \"([^"\\\n]|{ESCAPE})*\"|'([^'\\\n]|{ESCAPE})*'
LONG      \"{3}(\"{0,2}([^"\\]|{ESCAPE}))*\"{3}|'{3}('{0,2}([^'\\]|{ESCAPE}))*'{3}

%%

[ \t\f]+|#.*|\\[ \t]*\n  ;
\n                       return TOKEN_NEWLINE;

"def"            return TOKEN_DEF;
"return"         return TOKEN_RETURN;
"if"             return TOKEN_IF;
"else"           return TOKEN_ELSE;
"for"            return TOKEN_FOR;
"in"             return TOKEN_IN;
"import"|"from"  return TOKEN_IMPORT;
"and"|"&&"       return TOKEN_AND;
"or"|"||"        return TOKEN_OR;
"not"            return TOKEN_NOT;
"True"|"true"    { NODE(FM_AST_LITERAL, .type = FM_TYPE_BOOL, .value.i = 1); return TOKEN_LITERAL; }
"False"|"false"  { NODE(FM_AST_LITERAL, .type = FM_TYPE_BOOL); return TOKEN_LITERAL; }
"None"           { NODE(FM_AST_NONE); return TOKEN_LITERAL; }

as|assert|async|await|break|class|continue|del|elif|except|finally|global |
is|lambda|nonlocal|pass|raise|try|while|with|yield  return TOKEN_RESERVED;

{LETTER}({LETTER}|[0-9])* {
  NODE(FM_AST_NAME, .name = fm_symbol_intern(SOURCE, TOKEN.at, yyleng));
  return TOKEN_NAME;
}

{INT}    { TOKEN.value.ast = fm_read_int(SOURCE, TOKEN.at, yyleng); return TOKEN_LITERAL; }
{FLOAT}  { TOKEN.value.ast = fm_read_float(SOURCE, TOKEN.at, yyleng); return TOKEN_LITERAL; }
({INT}|{FLOAT})[A-Za-z0-9_]+ {
  FM_REJECT(SOURCE, TOKEN.at, "'%.40s' is not a number; numbers take no suffix%s", yytext,
            fm_source_comment_hint(SOURCE, TOKEN.at));
}

\"{WORD}\"|'{WORD}' {
  NODE(FM_AST_STRING, .name = fm_symbol_intern(SOURCE, TOKEN.at + 1, yyleng - 2));
  return TOKEN_LITERAL;
}
[rRuU]?({SHORT}|{LONG})  { NODE(FM_AST_STRING); return TOKEN_LITERAL; }
[rRuU]?(\"{3}|'{3})|["'] {
  FM_REJECT(SOURCE, TOKEN.at, "this string is never closed%s",
            fm_source_comment_hint(SOURCE, TOKEN.at));
}

"<"    return OPERATOR(TOKEN_COMPARE, FM_LESS);
"<="   return OPERATOR(TOKEN_COMPARE, FM_LESS_EQUAL);
">"    return OPERATOR(TOKEN_COMPARE, FM_GREATER);
">="   return OPERATOR(TOKEN_COMPARE, FM_GREATER_EQUAL);
"=="   return OPERATOR(TOKEN_COMPARE, FM_EQUAL);
"!="   return OPERATOR(TOKEN_COMPARE, FM_NOT_EQUAL);
"<<"   return OPERATOR(TOKEN_SHIFT, FM_SHIFT_LEFT);
">>"   return OPERATOR(TOKEN_SHIFT, FM_SHIFT_RIGHT);
"+"    return OPERATOR(TOKEN_SIGN, FM_PLUS);
"-"    return OPERATOR(TOKEN_SIGN, FM_MINUS);
"*"    return OPERATOR(TOKEN_PRODUCT, FM_TIMES);
"/"    return OPERATOR(TOKEN_PRODUCT, FM_DIVIDE);
"//"   return OPERATOR(TOKEN_PRODUCT, FM_FLOOR_DIVIDE);
"%"    return OPERATOR(TOKEN_PRODUCT, FM_MODULO);
"~"    return OPERATOR(TOKEN_PREFIX, FM_INVERT);
"!"    return OPERATOR(TOKEN_PREFIX, FM_NOT);
"+="   return OPERATOR(TOKEN_UPDATE, FM_PLUS);
"-="   return OPERATOR(TOKEN_UPDATE, FM_MINUS);
"*="   return OPERATOR(TOKEN_UPDATE, FM_TIMES);
"/="   return OPERATOR(TOKEN_UPDATE, FM_DIVIDE);
"//="  return OPERATOR(TOKEN_UPDATE, FM_FLOOR_DIVIDE);
"%="   return OPERATOR(TOKEN_UPDATE, FM_MODULO);
"**="  return OPERATOR(TOKEN_UPDATE, FM_POWER);
"<<="  return OPERATOR(TOKEN_UPDATE, FM_SHIFT_LEFT);
">>="  return OPERATOR(TOKEN_UPDATE, FM_SHIFT_RIGHT);
"&="   return OPERATOR(TOKEN_UPDATE, FM_BIT_AND);
"|="   return OPERATOR(TOKEN_UPDATE, FM_BIT_OR);
"^="   return OPERATOR(TOKEN_UPDATE, FM_BIT_XOR);
"**"   return TOKEN_POWER;
"->"   return TOKEN_ARROW;
"..."  return TOKEN_ELLIPSIS;

[][()&|^=,.:;]  return yytext[0];

"/*"|[\xc2-\xf4]{TAIL}{1,3}|.  fm_reject_character(yyextra);

<<EOF>>  { TOKEN.at += TOKEN.size; TOKEN.size = 0; return TOKEN_YYEOF; }

%%

void *yyalloc(yy_size_t size, yyscan_t scanner) {
  return fm_source_allocate(yyget_extra(scanner)->source, size, 1);
}

/* Only a scanner that reads a stream, or stacks buffers, grows anything. */
void *yyrealloc(void *memory, yy_size_t size, yyscan_t scanner) {
  (void)memory, (void)size, (void)scanner;
  return NULL;
}

void yyfree(void *memory, yyscan_t scanner) { (void)memory, (void)scanner; }

void fm_scanner_open(fm_parser *parser) {
  if (yylex_init_extra(parser, &parser->scanner)) fm_source_out_of_memory(parser->source);
  yy_scan_bytes(parser->source->text, parser->source->size, parser->scanner);
}

void fm_scanner_next(fm_parser *parser) { parser->scanned.kind = yylex(parser->scanner); }
