#include "dsl/syntax/symbol.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "dsl/ir/limits.h"

fm_symbol *fm_symbol_intern(fm_source *source, int at, int size) {
  if (size > FM_MAX_NAME_BYTES) {
    FM_EXCEED(source, at, "this name is longer than the limit of %d bytes", FM_MAX_NAME_BYTES);
  }
  const char *name = source->text + at;
  fm_symbol **place = &source->symbols;
  for (uint64_t hash = fm_hash_of(name, (size_t)size).low; *place; hash >>= 2) {
    if (strncmp((*place)->text, name, (size_t)size) == 0 && !(*place)->text[size]) return *place;
    place = &(*place)->children[hash & 3];
  }
  *place = FM_SOURCE_NEW(source, fm_symbol, 1);
  (*place)->text = memcpy(FM_SOURCE_NEW(source, char, size + 1), name, (size_t)size);
  return *place;
}

const char *fm_spelling_hint(fm_source *source, const fm_spelling *spelling,
                             const char *otherwise) {
  if (!spelling->best) return otherwise;
  size_t size = sizeof "; did you mean ''?" + strlen(spelling->best);
  char *hint = FM_SOURCE_NEW(source, char, size);
  (void)snprintf(hint, size, "; did you mean '%s'?", spelling->best);
  return hint;
}
