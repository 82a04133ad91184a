/* Reads the number literals that the scanner has matched. */
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "dsl/syntax/syntax.h"

static char *without_underscores(fm_source *source, int at, int size) {
  char *digits = FM_SOURCE_NEW(source, char, size + 1);
  char *out = digits;
  for (int i = at; i < at + size; i++) {
    if (source->text[i] != '_') *out++ = source->text[i];
  }
  return digits;
}

static unsigned base_of(const char *digits) {
  switch (digits[0] == '0' ? digits[1] : 0) {
    case 'x':
    case 'X':
      return 16;
    case 'o':
    case 'O':
      return 8;
    case 'b':
    case 'B':
      return 2;
    default:
      return 10;
  }
}

fm_ast *fm_read_int(fm_source *source, int at, int size) {
  const char *digits = without_underscores(source, at, size);
  unsigned base = base_of(digits);
  if (base == 10 && digits[0] == '0' && digits[strspn(digits, "0")]) {
    FM_REJECT(source, at, "an int cannot start with 0; drop it, or write 0o for octal");
  }
  uint64_t value = 0;
  for (const char *c = base == 10 ? digits : digits + 2; *c; c++) {
    unsigned digit = (unsigned)(*c <= '9' ? *c - '0' : (*c | ' ') - 'a' + 10);
    if (value > (UINT64_MAX - digit) / base) {
      FM_REJECT(source, at, "this int does not fit 64 bits; for a float, add '.0'");
    }
    value = value * base + digit;
  }
  return fm_ast_new(
      source, (fm_ast){FM_AST_LITERAL, .at = at, .type = FM_TYPE_INT, .value.i = (int64_t)value});
}

fm_ast *fm_read_float(fm_source *source, int at, int size) {
  const char *digits = without_underscores(source, at, size);
  locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
  if (!plain) fm_source_out_of_memory(source);
  /* Through a double, as the same literal goes in Python. */
  float value = (float)strtod_l(digits, NULL, plain);
  freelocale(plain);
  return fm_ast_new(source,
                    (fm_ast){FM_AST_LITERAL, .at = at, .type = FM_TYPE_FLOAT, .value.f = value});
}
