#include "cli/figure/axes.h"

#include <math.h>
#include <stdio.h>

#include "cli/figure/font.h"

const colour ink_colour = {32, 36, 44}, faint_colour = {104, 110, 120};

static const double line_width = 0.5, tick_length = 3;

enum { MOST_TICKS = 24 };

typedef struct ticks {
  int count;
  double shares[MOST_TICKS], widest;
  char labels[MOST_TICKS][24];
} ticks;

/* The least round step that is not under `least`. */
static double round_step(double least, bool is_positions) {
  if (is_positions) return exp2(fmax(ceil(log2(least)), 0));
  double decade = pow(10, floor(log10(least)));
  return decade * (least <= decade ? 1 : least <= 2 * decade ? 2 : least <= 5 * decade ? 5 : 10);
}

static ticks ticks_every(scale along, double step) {
  ticks made = {0};
  double low = fmin(along.start, along.end), high = fmax(along.start, along.end);
  int digits = (int)fmax(ceil(log10(fmax(fabs(low), fabs(high)) / step)) + 1, 6);
  for (; made.count < MOST_TICKS; made.count++) {
    double value = (ceil(low / step) + made.count) * step;
    if (value > high + step * 1e-6) break;
    char *label = made.labels[made.count];
    bool in_thousands = along.is_positions && step >= 1024 && high >= 8192 && value > 0;
    snprintf(label, sizeof *made.labels, "%s%.*g%s", value < 0 ? "\u2212" : "", digits,
             fabs(value) / (in_thousands ? 1024 : 1), in_thousands ? "K" : "");
    made.shares[made.count] = scale_share(along, value);
    made.widest = fmax(made.widest, font_width(label, SMALL_TYPE));
  }
  return made;
}

/* As many as leave room for their labels. */
static ticks choose_ticks(scale along, double length, bool side_by_side) {
  double per_point = fabs(along.end - along.start) / length;
  double step = round_step(per_point * fmax(length / 7, 16), along.is_positions);
  ticks made = ticks_every(along, step);
  while (side_by_side && made.count > 1 && step / per_point < made.widest + 8) {
    step = round_step(step * 1.5, along.is_positions);
    made = ticks_every(along, step);
  }
  return made;
}

void draw_frame(canvas *on, box area) {
  double left = area.x - line_width, top = area.y - line_width;
  double width = area.width + 2 * line_width, height = area.height + 2 * line_width;
  on->fill(on, (box){left, top, width, line_width}, ink_colour, 1);
  on->fill(on, (box){left, area.y + area.height, width, line_width}, ink_colour, 1);
  on->fill(on, (box){left, top, line_width, height}, ink_colour, 1);
  on->fill(on, (box){area.x + area.width, top, line_width, height}, ink_colour, 1);
}

void draw_bottom_axis(canvas *on, box area, scale along) {
  ticks marks = choose_ticks(along, area.width, true);
  double bottom = area.y + area.height;
  text_style style = {SMALL_TYPE, ink_colour, ANCHOR_MIDDLE, false};
  for (int i = 0; i < marks.count; i++) {
    double x = area.x + marks.shares[i] * area.width;
    on->fill(on, (box){x - line_width / 2, bottom, line_width, tick_length}, ink_colour, 1);
    on->text(on, (point){x, bottom + 12}, style, marks.labels[i]);
  }
  style.size = LABEL_TYPE;
  if (along.label) on->text(on, (point){area.x + area.width / 2, bottom + 24}, style, along.label);
}

double left_axis_width(double height, scale along) {
  return ceil(choose_ticks(along, height, false).widest) + 6 + (along.label ? 15 : 0);
}

void draw_left_axis(canvas *on, box area, scale along) {
  ticks marks = choose_ticks(along, area.height, false);
  for (int i = 0; i < marks.count; i++) {
    double y = area.y + marks.shares[i] * area.height;
    on->fill(on, (box){area.x - tick_length, y - line_width / 2, tick_length, line_width},
             ink_colour, 1);
    on->text(on, (point){area.x - 5, y + 3},
             (text_style){SMALL_TYPE, ink_colour, ANCHOR_END, false}, marks.labels[i]);
  }
  if (!along.label) return;
  on->text(on, (point){area.x - marks.widest - 12, area.y + area.height / 2},
           (text_style){LABEL_TYPE, ink_colour, ANCHOR_MIDDLE, true}, along.label);
}
