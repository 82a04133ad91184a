#include "dsl/symbol.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "dsl/limits.h"

enum { BUCKETS = 4096, MAX_EDITS = 3 };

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

static int lower_case(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }

static bool same_letter(char a, char b) { return lower_case(a) == lower_case(b); }

/* Whether so many insertions, deletions, changes and swaps turn one into the other. */
static bool within(const char *a, const char *b, int edits) {
  while (*a && same_letter(*a, *b)) {
    a++;
    b++;
  }
  if (!*a || !*b) return strlen(a) + strlen(b) <= (size_t)edits;
  if (edits-- == 0) return false;
  bool swapped = same_letter(a[0], b[1]) && same_letter(a[1], b[0]);
  return within(a + 1, b + 1, edits) || within(a + 1, b, edits) || within(a, b + 1, edits) ||
         (swapped && within(a + 2, b + 2, edits));
}

void fm_spelling_offer(fm_spelling *spelling, const char *candidate) {
  size_t size = strlen(spelling->typed);
  int allowed = (int)(size > strlen(candidate) ? size + 1 : strlen(candidate) + 1) / 3;
  if (allowed > MAX_EDITS) allowed = MAX_EDITS;
  if (spelling->best && allowed >= spelling->distance) allowed = spelling->distance - 1;
  for (int edits = 0; edits <= allowed; edits++) {
    if (within(spelling->typed, candidate, edits)) {
      spelling->best = candidate;
      spelling->distance = edits;
      return;
    }
  }
}

const char *fm_spelling_hint(fm_source *source, const fm_spelling *spelling,
                             const char *otherwise) {
  if (!spelling->best) return otherwise;
  size_t size = sizeof "; did you mean ''?" + strlen(spelling->best);
  char *hint = FM_SOURCE_NEW(source, char, size);
  (void)snprintf(hint, size, "; did you mean '%s'?", spelling->best);
  return hint;
}
