/* Picks the name that a misspelt word most likely meant. */
#ifndef FM_BASE_SPELLING_H
#define FM_BASE_SPELLING_H

/* Set what was typed, zero the rest, and offer each known name. */
typedef struct fm_spelling {
  const char *typed;
  const char *best; /* NULL until a name is close enough; the first wins a tie */
  int distance;
} fm_spelling;

void fm_spelling_offer(fm_spelling *spelling, const char *candidate);

#endif
