/* Edit distance, in which case is ignored and swapping two neighbours is one edit. */
#include "base/spelling.h"

#include <stdbool.h>
#include <string.h>

enum { MAX_EDITS = 3 };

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
