#include "dsl/symbol.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "dsl/limits.h"

enum { BUCKETS = 4096 };

fm_symbol *fm_symbol_intern(fm_source *source, int at, int size) {
  if (size > FM_MAX_NAME_BYTES) {
    FM_EXCEED(source, at, "this name is longer than the limit of %d bytes", FM_MAX_NAME_BYTES);
  }
  if (!source->symbols) source->symbols = FM_SOURCE_NEW(source, fm_symbol *, BUCKETS);
  const char *name = source->text + at;
  fm_hash hash = {0};
  fm_hash_add(&hash, name, (size_t)size);
  fm_symbol **bucket = &source->symbols[hash.low % BUCKETS];
  for (fm_symbol *symbol = *bucket; symbol; symbol = symbol->next) {
    if (strncmp(symbol->text, name, (size_t)size) == 0 && !symbol->text[size]) return symbol;
  }
  fm_symbol *symbol = FM_SOURCE_NEW(source, fm_symbol, 1);
  symbol->text = memcpy(FM_SOURCE_NEW(source, char, size + 1), name, (size_t)size);
  symbol->next = *bucket;
  *bucket = symbol;
  return symbol;
}

const char *fm_spelling_hint(fm_source *source, const fm_spelling *spelling,
                             const char *otherwise) {
  if (!spelling->best) return otherwise;
  size_t size = sizeof "; did you mean ''?" + strlen(spelling->best);
  char *hint = FM_SOURCE_NEW(source, char, size);
  (void)snprintf(hint, size, "; did you mean '%s'?", spelling->best);
  return hint;
}
