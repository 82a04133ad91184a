/* A canvas that writes SVG. Text and lines stay editable, and each panel is an embedded PNG. */
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/figure/canvas.h"
#include "cli/figure/font.h"

typedef struct document {
  canvas base;
  FILE *stream;
  char *bytes;
  size_t size;
} document;

static FILE *stream_of(canvas *base) { return ((document *)base)->stream; }

static void write_colour(FILE *to, const char *attribute, colour ink) {
  fprintf(to, " %s=\"#%02x%02x%02x\"", attribute, ink.red, ink.green, ink.blue);
}

static void open_box(FILE *to, const char *element, box area) {
  fprintf(to, "<%s x=\"%g\" y=\"%g\" width=\"%g\" height=\"%g\"", element, area.x, area.y,
          area.width, area.height);
}

static void fill(canvas *base, box area, colour ink, double opacity) {
  FILE *to = stream_of(base);
  open_box(to, "rect", area);
  write_colour(to, "fill", ink);
  if (opacity < 1) fprintf(to, " fill-opacity=\"%g\"", opacity);
  fputs("/>\n", to);
}

static void stroke(canvas *base, const point *points, int count, double width, colour ink) {
  FILE *to = stream_of(base);
  fprintf(to, "<polyline fill=\"none\" stroke-linejoin=\"round\" stroke-width=\"%g\"", width);
  write_colour(to, "stroke", ink);
  fputs(" points=\"", to);
  for (int i = 0; i < count; i++) fprintf(to, "%.2f,%.2f ", points[i].x, points[i].y);
  fputs("\"/>\n", to);
}

static void text(canvas *base, point baseline, text_style style, const char *utf8) {
  static const char *const anchors[] = {"start", "middle", "end"};
  FILE *to = stream_of(base);
  fprintf(to, "<text transform=\"translate(%g %g)%s\" font-size=\"%g\" text-anchor=\"%s\"",
          baseline.x, baseline.y, style.is_upright ? " rotate(-90)" : "", style.size,
          anchors[style.anchor]);
  write_colour(to, "fill", style.ink);
  fputc('>', to);
  while (*utf8) {
    unsigned character = font_next_character(&utf8);
    bool is_plain = character <= '~' && character != '<' && character != '>' && character != '&';
    fprintf(to, is_plain ? "%c" : "&#%u;", character);
  }
  fputs("</text>\n", to);
}

static void paste(canvas *base, box area, image pixels) {
  FILE *to = stream_of(base);
  size_t size = 0;
  void *file = png_encode(pixels, &size);
  char *encoded = file ? malloc(2 * size) : NULL;
  if (encoded && b64_ntop(file, size, encoded, 2 * size) > 0) {
    open_box(to, "image", area);
    fprintf(to,
            " preserveAspectRatio=\"none\" image-rendering=\"optimizeSpeed\""
            " style=\"image-rendering:pixelated\" xlink:href=\"data:image/png;base64,%s\"/>\n",
            encoded);
  } else {
    base->failed = true;
  }
  free(encoded);
  free(file);
}

static void *close_svg(canvas *base, size_t *size) {
  document *self = (document *)base;
  fputs("</svg>\n", self->stream);
  bool failed = base->failed || ferror(self->stream);
  failed |= fclose(self->stream) != 0;
  char *bytes = self->bytes;
  *size = self->size;
  free(self);
  if (!failed) return bytes;
  free(bytes);
  return NULL;
}

canvas *canvas_open_svg(extent size) {
  document *self = malloc(sizeof *self);
  if (!self) return NULL;
  *self = (document){.base = {fill, stroke, text, paste, close_svg, false}};
  self->stream = open_memstream(&self->bytes, &self->size);
  if (!self->stream) {
    free(self);
    return NULL;
  }
  fprintf(self->stream,
          "<svg xmlns=\"http://www.w3.org/2000/svg\" xmlns:xlink=\"http://www.w3.org/1999/xlink\""
          " width=\"%dpt\" height=\"%dpt\" viewBox=\"0 0 %d %d\""
          " font-family=\"'%s', Verdana, sans-serif\">\n",
          size.width, size.height, size.width, size.height, font_family());
  fill(&self->base, (box){0, 0, size.width, size.height}, (colour){255, 255, 255}, 1);
  return &self->base;
}
