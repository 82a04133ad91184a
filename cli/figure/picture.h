/* A mod's mask and score change for one head, sampled on a grid: queries run down, and keys across.
 */
#ifndef FM_CLI_FIGURE_PICTURE_H
#define FM_CLI_FIGURE_PICTURE_H

#include <stdbool.h>
#include <stdint.h>

typedef struct colour {
  uint8_t red, green, blue;
} colour;

typedef struct extent {
  int width, height;
} extent;

/* Along the queries or the keys. */
typedef struct picture_axis {
  int64_t first, length; /* positions, as the mod sees them */
  int64_t step;          /* between samples */
  int samples;           /* at least one */
  int tile;              /* 1 where the kernel's tiles are not of neighbouring positions */
} picture_axis;

/* Of the pairs that were sampled. */
typedef struct change_range {
  float least, most; /* of the finite changes of kept pairs; least > most if there are none */
  bool any_masked, any_nonzero, any_not_finite;
} change_range;

typedef struct picture {
  picture_axis queries, keys;
  int64_t head;
  uint8_t *kept;      /* row by row */
  float *changes;     /* what score_mod added to the score */
  change_range range; /* shared by all the heads that are drawn together */
} picture;

typedef enum panel { MASK_PANEL, SCORE_PANEL } panel;

/* What lies under one character or pixel. */
typedef struct cell {
  double kept;  /* the share of its pairs */
  double level; /* their mean change, from 0 at the least to 1 at the most; NaN if none is finite */
} cell;

extern const colour masked_colour, kept_colour;

/* Keeps the problem's proportions, but leaves a very flat one thick enough to see. */
extent picture_fit(const picture *drawn, int longest, double flattest);

cell picture_cell(const picture *drawn, extent size, int x, int y);

colour colour_blend(colour from, colour to, double share);
colour level_colour(double level);
colour cell_colour(cell under, panel which, colour masked);

/* terminal.c: in colour on a terminal, and in ASCII elsewhere. */
void picture_print(const picture *drawn);

#endif
