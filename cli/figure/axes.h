/* The frame of a panel, with its ticks and labels. */
#ifndef FM_CLI_FIGURE_AXES_H
#define FM_CLI_FIGURE_AXES_H

#include "cli/figure/canvas.h"

extern const colour ink_colour, faint_colour;

enum { SMALL_TYPE = 8, LABEL_TYPE = 9 };

/* The values at the left and right of a panel, or at its top and bottom. They differ. */
typedef struct scale {
  double start, end;
  bool is_positions; /* whole numbers, ticked at powers of two */
  const char *label; /* NULL for none */
} scale;

/* How far along it a value lies, from 0 to 1. */
static inline double scale_share(scale along, double value) {
  return (value - along.start) / (along.end - along.start);
}

void draw_frame(canvas *on, box area);
void draw_bottom_axis(canvas *on, box area, scale along);
void draw_left_axis(canvas *on, box area, scale along);

/* The room that draw_left_axis takes beside a panel of this height. */
double left_axis_width(double height, scale along);

#endif
