/* A picture as characters. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/figure/picture.h"

static char cell_character(cell under, panel which) {
  if (under.kept == 0) return '.';
  if (which == MASK_PANEL) return under.kept == 1 ? '#' : '+';
  return isnan(under.level) ? '!' : (char)('0' + lround(under.level * 9));
}

/* A character is twice as tall as it is wide: in colour, a half block holds two cells. */
static void print_character(const picture *drawn, extent size, panel which, int x, int y,
                            bool in_colour) {
  if (!in_colour) {
    putchar(cell_character(picture_cell(drawn, size, x, y), which));
    return;
  }
  size.height *= 2;
  colour upper = cell_colour(picture_cell(drawn, size, x, 2 * y), which, masked_colour);
  colour lower = cell_colour(picture_cell(drawn, size, x, 2 * y + 1), which, masked_colour);
  printf("\033[38;2;%d;%d;%d;48;2;%d;%d;%dm\u2580\033[0m", upper.red, upper.green, upper.blue,
         lower.red, lower.green, lower.blue);
}

void picture_print(const picture *drawn) {
  enum { PANEL_WIDTH = 36, GAP = 4 };
  const char *no_colour = getenv("NO_COLOR");
  bool in_colour = isatty(STDOUT_FILENO) && !(no_colour && *no_colour);
  bool has_changes = drawn->range.any_nonzero;
  extent size = picture_fit(drawn, PANEL_WIDTH, 8);
  size.height = (size.height + 1) / 2;
  printf("%-*s%s\n", has_changes ? size.width + GAP : 0, "mask", has_changes ? "score change" : "");
  for (int y = 0; y < size.height; y++) {
    for (int x = 0; x < size.width; x++) print_character(drawn, size, MASK_PANEL, x, y, in_colour);
    if (has_changes) {
      printf("%*s", GAP, "");
      for (int x = 0; x < size.width; x++)
        print_character(drawn, size, SCORE_PANEL, x, y, in_colour);
    }
    putchar('\n');
  }
  printf("Queries run down and keys across. %s\n",
         in_colour ? "Blue is kept, and grey masked." : "# kept, + partly kept, . masked.");
  if (!has_changes) return;
  printf("%s\n", in_colour
                     ? "The change runs from purple (least) to yellow (most); red is not finite."
                     : "The change runs from 0 (least) to 9 (most); ! is not finite.");
}
