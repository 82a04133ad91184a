/* What a figure is drawn on: an SVG document, or the pixels of a PNG. Lengths are in points, from
 * the top left. A failure is sticky, and is reported when the canvas is closed. */
#ifndef FM_CLI_FIGURE_CANVAS_H
#define FM_CLI_FIGURE_CANVAS_H

#include <stddef.h>

#include "cli/figure/picture.h"

typedef struct point {
  double x, y;
} point;

typedef struct box {
  double x, y, width, height;
} box;

typedef enum text_anchor { ANCHOR_START, ANCHOR_MIDDLE, ANCHOR_END } text_anchor;

typedef struct text_style {
  double size;
  colour ink;
  text_anchor anchor;
  bool is_upright; /* reads from bottom to top */
} text_style;

typedef struct image {
  extent size;
  colour *pixels; /* row by row */
} image;

typedef struct canvas canvas;

struct canvas {
  void (*fill)(canvas *self, box area, colour ink, double opacity);
  void (*stroke)(canvas *self, const point *points, int count, double width, colour ink);
  void (*text)(canvas *self, point baseline, text_style style, const char *utf8);
  void (*paste)(canvas *self, box area, image pixels);
  /* Frees the canvas, and gives the file's bytes for the caller to free; NULL on failure. */
  void *(*close)(canvas *self, size_t *size);
  bool failed;
};

/* NULL when out of memory. */
canvas *canvas_open_png(extent size, int pixels_per_point);
canvas *canvas_open_svg(extent size);

/* A PNG file, for the caller to free; NULL on failure. */
void *png_encode(image pixels, size_t *size);

#endif
