#include "cli/figure/panels.h"

#include <math.h>
#include <stdlib.h>

const colour skipped_colour = {255, 255, 255}, visited_colour = {253, 226, 190},
             grid_colour = {150, 158, 172};

/* A tick marks the edge where its position starts; among a few positions, it marks the middle. */
scale position_scale(picture_axis along, const char *label) {
  double start = (double)along.first - (along.length < 32 ? 0.5 : 0);
  return (scale){start, start + (double)along.length, true, label};
}

int64_t tiles_per_grid_step(picture_axis along, double length) {
  double points = length * along.tile / (double)along.length;
  int64_t tiles = 1;
  while (points < 7 && points * (double)tiles < 14) tiles *= 2;
  return tiles;
}

static void draw_grid(canvas *on, box area, const picture *drawn) {
  const double width = 0.5, opacity = 0.45;
  picture_axis keys = drawn->keys, queries = drawn->queries;
  if (keys.tile == 1) return;
  int64_t step = tiles_per_grid_step(keys, area.width) * keys.tile;
  for (int64_t at = step; at < keys.length; at += step) {
    double x = area.x + area.width * (double)at / (double)keys.length;
    on->fill(on, (box){x - width / 2, area.y, width, area.height}, grid_colour, opacity);
  }
  step = tiles_per_grid_step(queries, area.height) * queries.tile;
  for (int64_t at = step; at < queries.length; at += step) {
    double y = area.y + area.height * (double)at / (double)queries.length;
    on->fill(on, (box){area.x, y - width / 2, area.width, width}, grid_colour, opacity);
  }
}

static int tile_of(const picture *drawn, int row, int column) {
  int across = (drawn->keys.samples - 1) / drawn->keys.tile + 1;
  return row / drawn->queries.tile * across + column / drawn->keys.tile;
}

static void paint(const picture *drawn, panel which, bool *visited, image into) {
  int rows = drawn->queries.samples, columns = drawn->keys.samples;
  for (int at = 0; !is_sampled(drawn) && at < rows * columns; at++) {
    if (drawn->kept[at]) visited[tile_of(drawn, at / columns, at % columns)] = true;
  }
  extent size = into.size;
  for (int y = 0; y < size.height; y++) {
    for (int x = 0; x < size.width; x++) {
      int tile = tile_of(drawn, y * rows / size.height, x * columns / size.width);
      cell under = picture_cell(drawn, size, x, y);
      bool is_wasted = visited[tile] && which == MASK_PANEL;
      *into.pixels++ = cell_colour(under, which, is_wasted ? visited_colour : skipped_colour);
    }
  }
}

void draw_heatmap(canvas *on, box area, const picture *drawn, panel which, int pixels_per_point) {
  int rows = drawn->queries.samples, columns = drawn->keys.samples;
  extent size = {(int)fmin(columns, area.width * pixels_per_point),
                 (int)fmin(rows, area.height * pixels_per_point)};
  image heat = {size, calloc((size_t)size.width * (size_t)size.height, sizeof(colour))};
  bool *visited = calloc((size_t)tile_of(drawn, rows - 1, columns - 1) + 1, sizeof(bool));
  if (heat.pixels && visited) {
    paint(drawn, which, visited, heat);
    on->paste(on, area, heat);
  } else {
    on->failed = true;
  }
  free(visited);
  free(heat.pixels);
  draw_grid(on, area, drawn);
}

bool curve_is_shift(const curve *drawn) {
  double shift = drawn->results[CURVE_REACH];
  for (int i = 0; i < CURVE_POINTS; i++) {
    if (fabs(drawn->results[i] - shift - (i - CURVE_REACH)) > 1e-3 + 1e-6 * fabs(shift))
      return false;
  }
  return true;
}

scale curve_scale(const curve *drawn) {
  double least = INFINITY, most = -INFINITY;
  for (int i = 0; i < CURVE_POINTS; i++) {
    if (!isfinite(drawn->results[i])) continue;
    least = fmin(least, drawn->results[i]);
    most = fmax(most, drawn->results[i]);
  }
  if (least > most) least = most = 0;
  double margin = most > least ? (most - least) / 8 : fmax(fabs(most), 1);
  return (scale){most + margin, least - margin, false, "result"};
}

void draw_curve(canvas *on, box area, const curve *drawn) {
  scale results = curve_scale(drawn);
  double zero = scale_share(results, 0);
  on->fill(on, (box){area.x + area.width / 2 - 0.25, area.y, 0.5, area.height}, grid_colour, 0.55);
  if (zero > 0 && zero < 1) {
    on->fill(on, (box){area.x, area.y + zero * area.height - 0.25, area.width, 0.5}, grid_colour,
             0.55);
  }
  point points[CURVE_POINTS];
  for (int i = 0, count = 0; i <= CURVE_POINTS; i++) {
    if (i < CURVE_POINTS && isfinite(drawn->results[i])) {
      points[count++] = (point){area.x + area.width * i / (CURVE_POINTS - 1),
                                area.y + area.height * scale_share(results, drawn->results[i])};
    } else if (count) {
      on->stroke(on, points, count, 1.5, kept_colour);
      count = 0;
    }
  }
}
