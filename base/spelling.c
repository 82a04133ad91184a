/* Edit distance, in which case is ignored and swapping two neighbours is one edit. */
#include "base/spelling.h"

#include <string.h>

enum { LONGEST_WORD = 64 };

static int same_letter(char a, char b) {
  return a == b || ((a ^ b) == ('a' ^ 'A') && (a | b) >= 'a' && (a | b) <= 'z');
}

static int fewer(int a, int b) { return a < b ? a : b; }

static int edit_distance(const char *a, int a_size, const char *b, int b_size) {
  int rows[3][LONGEST_WORD + 1] = {{0}};
  for (int j = 0; j <= b_size; j++) rows[0][j] = j;
  for (int i = 1; i <= a_size; i++) {
    int *row = rows[i % 3];
    const int *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
    row[0] = i;
    for (int j = 1; j <= b_size; j++) {
      row[j] =
          fewer(fewer(above[j], row[j - 1]) + 1, above[j - 1] + !same_letter(a[i - 1], b[j - 1]));
      if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1])) {
        row[j] = fewer(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return rows[a_size % 3][b_size];
}

void fm_spelling_offer(fm_spelling *spelling, const char *name) {
  size_t word_size = strlen(spelling->word), name_size = strlen(name);
  if (word_size > LONGEST_WORD || name_size > LONGEST_WORD) return;
  int distance = edit_distance(spelling->word, (int)word_size, name, (int)name_size);
  int allowed = (int)(word_size > name_size ? word_size : name_size) / 3;
  if (distance <= allowed && (!spelling->best || distance < spelling->distance)) {
    spelling->best = name;
    spelling->distance = distance;
  }
}
