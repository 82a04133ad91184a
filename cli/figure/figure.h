/* A mod as a figure: a title, panels with axes and a tile grid, and a legend. */
#ifndef FM_CLI_FIGURE_FIGURE_H
#define FM_CLI_FIGURE_FIGURE_H

#include "cli/figure/panels.h"

typedef struct figure {
  const char *title, *subtitle;
  picture *heads; /* with the same axes and range */
  int head_count;
  picture *ordered; /* optional: the first head's mask, in the order of a kernel that has one */
  float score;      /* that the changes were taken at */
  curve *curve;     /* optional */
} figure;

/* More samples along a side than this would not show. */
int figure_most_samples(int head_count);

/* Either path may be NULL. Failures are reported. */
bool figure_save(const figure *drawn, const char *png_path, const char *svg_path);

#endif
