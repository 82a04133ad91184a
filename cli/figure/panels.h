/* What lies inside a figure's frames. */
#ifndef FM_CLI_FIGURE_PANELS_H
#define FM_CLI_FIGURE_PANELS_H

#include "cli/figure/axes.h"

enum { CURVE_REACH = 100, CURVE_POINTS = 2 * CURVE_REACH + 1 };

/* The mod's result at one pair, for each whole score from -CURVE_REACH to CURVE_REACH. */
typedef struct curve {
  const char *entry_point;
  int64_t q, kv;
  float results[CURVE_POINTS];
} curve;

/* Whether it only adds to the score, which a picture of the change already says. */
bool curve_is_shift(const curve *drawn);

extern const colour skipped_colour, visited_colour, grid_colour;

/* Skipped and partial tiles are told apart only in a picture that has every pair. */
static inline bool is_sampled(const picture *drawn) {
  return drawn->queries.step > 1 || drawn->keys.step > 1;
}

scale position_scale(picture_axis along, const char *label);
scale curve_scale(const curve *drawn); /* of its results */

/* How many tiles lie between two lines of the grid, which thins out rather than hide the picture.
 */
int64_t tiles_per_grid_step(picture_axis along, double length);

void draw_heatmap(canvas *on, box area, const picture *drawn, panel which, int pixels_per_point);
void draw_curve(canvas *on, box area, const curve *drawn);

#endif
