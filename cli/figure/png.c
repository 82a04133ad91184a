/* A canvas of pixels. */
#include <math.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

#include "cli/figure/canvas.h"
#include "cli/figure/font.h"

typedef struct raster {
  canvas base;
  image sheet;
  double scale;
} raster;

static int to_pixels(const raster *self, double points) {
  return (int)lround(points * self->scale);
}

static void plot(const raster *self, int x, int y, colour ink, double opacity) {
  extent size = self->sheet.size;
  if (x < 0 || y < 0 || x >= size.width || y >= size.height) return;
  colour *pixel = &self->sheet.pixels[(size_t)y * (size_t)size.width + (size_t)x];
  *pixel = opacity < 1 ? colour_blend(*pixel, ink, opacity) : ink;
}

static void fill(canvas *base, box area, colour ink, double opacity) {
  const raster *self = (raster *)base;
  int left = to_pixels(self, area.x), right = to_pixels(self, area.x + area.width);
  int top = to_pixels(self, area.y), bottom = to_pixels(self, area.y + area.height);
  for (int y = top; y == top || y < bottom; y++) {
    for (int x = left; x == left || x < right; x++) plot(self, x, y, ink, opacity);
  }
}

/* A pixel is covered by how far it lies from the segment. */
static void stroke_segment(const raster *self, point from, point to, double radius, colour ink) {
  double dx = to.x - from.x, dy = to.y - from.y, margin = radius + 1;
  for (int y = to_pixels(self, fmin(from.y, to.y) - margin);
       y <= to_pixels(self, fmax(from.y, to.y) + margin); y++) {
    for (int x = to_pixels(self, fmin(from.x, to.x) - margin);
         x <= to_pixels(self, fmax(from.x, to.x) + margin); x++) {
      point at = {(x + 0.5) / self->scale - from.x, (y + 0.5) / self->scale - from.y};
      double along = fmin(fmax((at.x * dx + at.y * dy) / (dx * dx + dy * dy), 0), 1);
      double inside = (radius - hypot(at.x - along * dx, at.y - along * dy)) * self->scale + 0.5;
      if (inside > 0) plot(self, x, y, ink, inside);
    }
  }
}

static void stroke(canvas *base, const point *points, int count, double width, colour ink) {
  for (int i = 1; i < count; i++) {
    stroke_segment((raster *)base, points[i - 1], points[i], width / 2, ink);
  }
}

typedef struct pen {
  const raster *on;
  int x, y;
  text_style style;
} pen;

static void plot_glyph(void *user, int x, int y, double coverage) {
  const pen *at = user;
  bool turned = at->style.is_upright;
  plot(at->on, at->x + (turned ? y : x), at->y + (turned ? -x : y), at->style.ink, coverage);
}

static void text(canvas *base, point baseline, text_style style, const char *utf8) {
  const raster *self = (raster *)base;
  double back = font_width(utf8, style.size) * style.anchor / ANCHOR_END;
  pen start = {self, to_pixels(self, baseline.x - (style.is_upright ? 0 : back)),
               to_pixels(self, baseline.y + (style.is_upright ? back : 0)), style};
  font_draw(utf8, style.size * self->scale, plot_glyph, &start);
}

static void paste(canvas *base, box area, image from) {
  const raster *self = (raster *)base;
  int left = to_pixels(self, area.x), width = to_pixels(self, area.width);
  int top = to_pixels(self, area.y), height = to_pixels(self, area.height);
  for (int y = 0; y < height; y++) {
    int first = y * from.size.height / height * from.size.width;
    for (int x = 0; x < width; x++) {
      plot(self, left + x, top + y, from.pixels[first + x * from.size.width / width], 1);
    }
  }
}

void *png_encode(image pixels, size_t *size) {
  png_image header = {.version = PNG_IMAGE_VERSION,
                      .width = (png_uint_32)pixels.size.width,
                      .height = (png_uint_32)pixels.size.height,
                      .format = PNG_FORMAT_RGB};
  *size = PNG_IMAGE_PNG_SIZE_MAX(header);
  void *file = malloc(*size);
  if (file && png_image_write_to_memory(&header, file, size, 0, pixels.pixels, 0, NULL)) {
    return file;
  }
  free(file);
  return NULL;
}

static void *close_png(canvas *base, size_t *size) {
  raster *self = (raster *)base;
  void *file = base->failed ? NULL : png_encode(self->sheet, size);
  free(self);
  return file;
}

canvas *canvas_open_png(extent size, int pixels_per_point) {
  extent pixels = {size.width * pixels_per_point, size.height * pixels_per_point};
  size_t bytes = sizeof(colour) * (size_t)pixels.width * (size_t)pixels.height;
  raster *self = malloc(sizeof *self + bytes);
  if (!self) return NULL;
  *self = (raster){{fill, stroke, text, paste, close_png, false},
                   {pixels, memset(self + 1, 255, bytes)},
                   pixels_per_point};
  return &self->base;
}
