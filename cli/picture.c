/* Shrinking a grid of samples to characters or pixels, and colouring them. */
#include "cli/picture.h"

#include <math.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/data/files.h"
#include "cli/report.h"

typedef enum panel { MASK_PANEL, SCORE_PANEL } panel;

typedef struct extent {
  int width, height;
} extent;

/* What lies under one character or pixel. */
typedef struct cell {
  double kept;  /* the share of its pairs */
  double level; /* their mean change, from 0 at the least to 1 at the most; NaN if none is finite */
} cell;

typedef struct colour {
  uint8_t red, green, blue;
} colour;

static const colour masked_colour = {232, 234, 238}, kept_colour = {24, 82, 160},
                    not_finite_colour = {220, 40, 60};

/* Keeps the problem's proportions, but leaves a very flat one thick enough to see. */
static extent fit(const picture *drawn, int longest) {
  double aspect = fmin(fmax(drawn->aspect, 1.0 / 8), 8);
  return aspect > 1 ? (extent){(int)ceil(longest / aspect), longest}
                    : (extent){longest, (int)ceil(longest * aspect)};
}

static cell cell_at(const picture *drawn, extent size, int x, int y) {
  int top = y * drawn->rows / size.height, bottom = (y + 1) * drawn->rows / size.height;
  int left = x * drawn->columns / size.width, right = (x + 1) * drawn->columns / size.width;
  double pairs = 0, kept = 0, finite = 0, sum = 0;
  for (int row = top; row == top || row < bottom; row++) {
    for (int column = left; column == left || column < right; column++) {
      int index = row * drawn->columns + column;
      pairs++;
      if (!drawn->kept[index]) continue;
      kept++;
      if (!isfinite(drawn->changes[index])) continue;
      finite++;
      sum += drawn->changes[index];
    }
  }
  if (finite == 0) return (cell){kept / pairs, NAN};
  double span = (double)drawn->most - drawn->least;
  return (cell){kept / pairs,
                span > 0 ? fmin(fmax((sum / finite - drawn->least) / span, 0), 1) : 0.5};
}

static colour blend(colour from, colour to, double share) {
  return (colour){(uint8_t)lround(from.red + (to.red - from.red) * share),
                  (uint8_t)lround(from.green + (to.green - from.green) * share),
                  (uint8_t)lround(from.blue + (to.blue - from.blue) * share)};
}

/* Dark to bright, so that it also reads without colour vision. */
static colour level_colour(double level) {
  static const colour stops[] = {{60, 20, 100}, {45, 110, 150}, {60, 180, 120}, {250, 225, 50}};
  if (isnan(level)) return not_finite_colour;
  int stop = level < 1 ? (int)(level * 3) : 2;
  return blend(stops[stop], stops[stop + 1], level * 3 - stop);
}

static colour cell_colour(cell under, panel which) {
  /* The square root keeps a thin band visible. */
  return blend(masked_colour, which == MASK_PANEL ? kept_colour : level_colour(under.level),
               sqrt(under.kept));
}

static char cell_character(cell under, panel which) {
  if (under.kept == 0) return '.';
  if (which == MASK_PANEL) return under.kept == 1 ? '#' : '+';
  return isnan(under.level) ? '!' : (char)('0' + lround(under.level * 9));
}

/* A character is twice as tall as it is wide: in colour, a half block holds two cells. */
static void print_character(const picture *drawn, extent size, panel which, int x, int y,
                            bool in_colour) {
  if (!in_colour) {
    putchar(cell_character(cell_at(drawn, size, x, y), which));
    return;
  }
  size.height *= 2;
  colour upper = cell_colour(cell_at(drawn, size, x, 2 * y), which);
  colour lower = cell_colour(cell_at(drawn, size, x, 2 * y + 1), which);
  printf("\033[38;2;%d;%d;%d;48;2;%d;%d;%dm\u2580\033[0m", upper.red, upper.green, upper.blue,
         lower.red, lower.green, lower.blue);
}

void picture_print(const picture *drawn) {
  enum { PANEL_WIDTH = 36, GAP = 4 };
  const char *no_colour = getenv("NO_COLOR");
  bool in_colour = isatty(STDOUT_FILENO) && !(no_colour && *no_colour);
  extent size = fit(drawn, PANEL_WIDTH);
  size.height = (size.height + 1) / 2;
  printf("%-*s%s\n", drawn->has_changes ? size.width + GAP : 0, "mask",
         drawn->has_changes ? "score change" : "");
  for (int y = 0; y < size.height; y++) {
    for (int x = 0; x < size.width; x++) print_character(drawn, size, MASK_PANEL, x, y, in_colour);
    if (drawn->has_changes) {
      printf("%*s", GAP, "");
      for (int x = 0; x < size.width; x++)
        print_character(drawn, size, SCORE_PANEL, x, y, in_colour);
    }
    putchar('\n');
  }
  printf("Queries run down and keys across. %s\n",
         in_colour ? "Blue is kept, and grey masked." : "# kept, + partly kept, . masked.");
  if (!drawn->has_changes) return;
  printf("%s\n", in_colour
                     ? "The change runs from purple (least) to yellow (most); red is not finite."
                     : "The change runs from 0 (least) to 9 (most); ! is not finite.");
}

static bool write_png(const colour *pixels, extent size, const char *path) {
  png_image image = {.version = PNG_IMAGE_VERSION,
                     .width = (png_uint_32)size.width,
                     .height = (png_uint_32)size.height,
                     .format = PNG_FORMAT_RGB};
  png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
  void *file = malloc(bytes);
  if (!file) return FAIL("out of memory");
  bool ok = png_image_write_to_memory(&image, file, &bytes, 0, pixels, 0, NULL)
                ? files_write(&(file_contents){path, file, bytes}, 1)
                : FAIL("cannot encode %s: %s", path, image.message);
  free(file);
  return ok;
}

bool picture_save_png(const picture *drawn, const char *path) {
  enum { PANEL_PIXELS = 512, MARGIN = 16 };
  int panels = drawn->has_changes ? 2 : 1;
  extent size = fit(drawn, PANEL_PIXELS);
  extent whole = {MARGIN + panels * (size.width + MARGIN), size.height + 2 * MARGIN};
  size_t bytes = sizeof(colour) * (size_t)whole.width * (size_t)whole.height;
  colour *pixels = malloc(bytes);
  if (!pixels) return FAIL("out of memory");
  memset(pixels, 255, bytes);
  for (int y = 0; y < size.height; y++) {
    for (int x = 0; x < size.width; x++) {
      cell under = cell_at(drawn, size, x, y);
      int index = (MARGIN + y) * whole.width + MARGIN + x;
      pixels[index] = cell_colour(under, MASK_PANEL);
      if (drawn->has_changes) pixels[index + size.width + MARGIN] = cell_colour(under, SCORE_PANEL);
    }
  }
  bool ok = write_png(pixels, whole, path);
  free(pixels);
  return ok;
}
