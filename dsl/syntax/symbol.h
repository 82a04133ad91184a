/* Names. Each spelling has one symbol, which also holds what the name means at present. */
#ifndef FM_DSL_SYNTAX_SYMBOL_H
#define FM_DSL_SYNTAX_SYMBOL_H

#include "base/spelling.h"
#include "dsl/syntax/source.h"

typedef struct fm_symbol {
  const char *text;
  struct fm_local *local;        /* the innermost, which may belong to a caller */
  struct fm_global *global;      /* the file's own top-level definition */
  struct fm_symbol *children[4]; /* in a tree where each level takes two bits of the hash */
} fm_symbol;

/* The symbol for the name at this place in the text. */
fm_symbol *fm_symbol_intern(fm_source *source, int at, int size);

/* "; did you mean 'x'?", or `otherwise`. */
const char *fm_spelling_hint(fm_source *source, const fm_spelling *spelling, const char *otherwise);

#endif
