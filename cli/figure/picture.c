/* Shrinking a grid of samples to characters or pixels, and colouring them. */
#include "cli/figure/picture.h"

#include <math.h>

const colour masked_colour = {232, 234, 238}, kept_colour = {24, 82, 160};

extent picture_fit(const picture *drawn, int longest, double flattest) {
  double aspect = (double)drawn->queries.length / (double)drawn->keys.length;
  aspect = fmin(fmax(aspect, 1 / flattest), flattest);
  return aspect > 1 ? (extent){(int)ceil(longest / aspect), longest}
                    : (extent){longest, (int)ceil(longest * aspect)};
}

cell picture_cell(const picture *drawn, extent size, int x, int y) {
  int rows = drawn->queries.samples, columns = drawn->keys.samples;
  int top = y * rows / size.height, bottom = (y + 1) * rows / size.height;
  int left = x * columns / size.width, right = (x + 1) * columns / size.width;
  double pairs = 0, kept = 0, finite = 0, sum = 0;
  for (int row = top; row == top || row < bottom; row++) {
    for (int column = left; column == left || column < right; column++) {
      int index = row * columns + column;
      pairs++;
      if (!drawn->kept[index]) continue;
      kept++;
      if (!isfinite(drawn->changes[index])) continue;
      finite++;
      sum += drawn->changes[index];
    }
  }
  if (finite == 0) return (cell){kept / pairs, NAN};
  double span = (double)drawn->range.most - drawn->range.least;
  return (cell){kept / pairs,
                span > 0 ? fmin(fmax((sum / finite - drawn->range.least) / span, 0), 1) : 0.5};
}

colour colour_blend(colour from, colour to, double share) {
  return (colour){(uint8_t)lround(from.red + (to.red - from.red) * share),
                  (uint8_t)lround(from.green + (to.green - from.green) * share),
                  (uint8_t)lround(from.blue + (to.blue - from.blue) * share)};
}

/* Dark to bright, so that it also reads in grey or without colour vision. */
colour level_colour(double level) {
  static const colour stops[] = {
      {66, 10, 90}, {58, 82, 140}, {34, 144, 140}, {95, 200, 98}, {250, 228, 40}};
  if (isnan(level)) return (colour){220, 40, 60};
  int stop = level < 1 ? (int)(level * 4) : 3;
  return colour_blend(stops[stop], stops[stop + 1], level * 4 - stop);
}

colour cell_colour(cell under, panel which, colour masked) {
  /* The square root keeps a thin band visible. */
  return colour_blend(masked, which == MASK_PANEL ? kept_colour : level_colour(under.level),
                      sqrt(under.kept));
}
