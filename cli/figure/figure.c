/* Lays a figure out. One head gets a panel for its mask and one for its score change; of several,
 * each gets the one that says more. The mask in the kernel's order and a curve come last. */
#include "cli/figure/figure.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/data/files.h"
#include "cli/figure/font.h"
#include "cli/report.h"

/* In points. */
enum {
  MARGIN = 14,
  TITLE_TYPE = 13,
  HEADER_HEIGHT = 44,
  CAPTION_HEIGHT = 16,
  AXIS_HEIGHT = 30,
  SWATCH = 9,
  KEY_GAP = 14,
  LEGEND_LINE = 15,
  BAR_WIDTH = 200,
  BAR_HEIGHT = 40,
};

typedef struct key {
  colour swatch;
  char label[96];
  point at; /* within the legend */
} key;

typedef struct layout {
  const figure *of;
  bool has_masks, has_changes;
  int heatmaps, columns, rows, pixels_per_point;
  extent panel, pitch, whole;
  int left, legend_top, bar_top;
  key keys[5];
  int key_count;
} layout;

static int panel_side(int head_count) { return head_count <= 2 ? 256 : 128; }

static int pixels_per_point(int head_count) { return head_count <= 8 ? 4 : 2; }

int figure_most_samples(int head_count) {
  return 2 * panel_side(head_count) * pixels_per_point(head_count);
}

static void add_key(layout *plan, colour swatch, const char *label) {
  key *added = &plan->keys[plan->key_count++];
  added->swatch = swatch;
  snprintf(added->label, sizeof added->label, "%s", label);
}

static void list_keys(layout *plan) {
  const picture *first = plan->of->ordered ? plan->of->ordered : plan->of->heads;
  bool draws_mask = plan->has_masks || plan->of->ordered;
  bool tells_tiles = draws_mask && !is_sampled(first);
  if (draws_mask) add_key(plan, kept_colour, "kept");
  bool any_masked = first->range.any_masked;
  if (any_masked && tells_tiles) add_key(plan, visited_colour, "masked in a partial tile");
  if (any_masked)
    add_key(plan, skipped_colour, tells_tiles && !plan->has_changes ? "skipped" : "masked");
  if (plan->has_changes && first->range.any_not_finite) {
    add_key(plan, level_colour(NAN), "not finite");
  }
  int64_t down = tiles_per_grid_step(first->queries, plan->panel.height);
  int64_t across = tiles_per_grid_step(first->keys, plan->panel.width);
  char many[56] = "", label[96];
  if (down * across > 1)
    snprintf(many, sizeof many, "cell of %" PRId64 " \u00D7 %" PRId64 " ", down, across);
  snprintf(label, sizeof label, "%s%s %d \u00D7 %d", many, *many ? "tiles, each" : "tile of",
           first->queries.tile, first->keys.tile);
  add_key(plan, grid_colour, label);
}

/* Gives the legend's height. */
static int wrap_keys(layout *plan, double width) {
  point at = {0, 0};
  for (int i = 0; i < plan->key_count; i++) {
    double needed = SWATCH + 4 + font_width(plan->keys[i].label, SMALL_TYPE);
    if (at.x > 0 && at.x + needed > width) at = (point){0, at.y + LEGEND_LINE};
    plan->keys[i].at = at;
    at.x += ceil(needed) + KEY_GAP;
  }
  return (int)at.y + LEGEND_LINE;
}

static layout lay_out(const figure *drawn) {
  const picture *first = drawn->heads;
  change_range range = first->range;
  layout plan = {drawn, .has_changes = range.least < range.most || range.any_not_finite,
                 .pixels_per_point = pixels_per_point(drawn->head_count),
                 .panel = picture_fit(first, panel_side(drawn->head_count), 3)};
  plan.has_masks = !plan.has_changes || (drawn->head_count == 1 && range.any_masked);
  plan.heatmaps = drawn->head_count * (plan.has_masks + plan.has_changes);
  int count = plan.heatmaps + (drawn->ordered != NULL) + (drawn->curve != NULL),
      most_columns = count > 16 ? 8 : 4;
  plan.rows = (count - 1) / most_columns + 1;
  plan.columns = (count - 1) / plan.rows + 1;

  double axis = left_axis_width(plan.panel.height, position_scale(first->queries, "query"));
  if (drawn->curve)
    axis = fmax(axis, left_axis_width(plan.panel.height, curve_scale(drawn->curve)));
  plan.left = MARGIN + (int)axis;
  plan.pitch = (extent){plan.panel.width + (int)axis + (drawn->curve ? 14 : -2),
                        CAPTION_HEIGHT + plan.panel.height + AXIS_HEIGHT};
  double width = plan.pitch.width * (plan.columns - 1) + plan.panel.width + 6;
  width = fmax(width, fmax(font_width(drawn->title, TITLE_TYPE), BAR_WIDTH + 6));
  width = fmin(fmax(width, font_width(drawn->subtitle, SMALL_TYPE)), 2000);
  list_keys(&plan);
  plan.legend_top = HEADER_HEIGHT + plan.rows * plan.pitch.height + 4;
  plan.bar_top = plan.legend_top + wrap_keys(&plan, width) + 4;
  plan.whole = (extent){plan.left + (int)width + MARGIN,
                        plan.bar_top + (range.least < range.most ? BAR_HEIGHT : 4)};
  return plan;
}

static box panel_box(const layout *plan, int index) {
  int column = index % plan->columns, row = index / plan->columns;
  return (box){plan->left + column * plan->pitch.width,
               HEADER_HEIGHT + CAPTION_HEIGHT + row * plan->pitch.height, plan->panel.width,
               plan->panel.height};
}

static void draw_surround(canvas *on, box area, const char *caption, scale across, scale down) {
  draw_frame(on, area);
  draw_bottom_axis(on, area, across);
  draw_left_axis(on, area, down);
  on->text(on, (point){area.x, area.y - 5},
           (text_style){LABEL_TYPE, ink_colour, ANCHOR_START, false}, caption);
}

static void draw_panels(canvas *on, const layout *plan) {
  const figure *drawn = plan->of;
  char caption[96];
  for (int i = 0; i < plan->heatmaps; i++) {
    const picture *head = &drawn->heads[i % drawn->head_count];
    panel which = plan->has_masks && i < drawn->head_count ? MASK_PANEL : SCORE_PANEL;
    snprintf(caption, sizeof caption, "head %" PRId64, head->head);
    const char *kind = which == MASK_PANEL ? "mask" : "score change";
    draw_heatmap(on, panel_box(plan, i), head, which, plan->pixels_per_point);
    draw_surround(on, panel_box(plan, i), drawn->head_count == 1 ? kind : caption,
                  position_scale(head->keys, i + plan->columns >= plan->heatmaps ? "key" : NULL),
                  position_scale(head->queries, i % plan->columns ? NULL : "query"));
  }
  const picture *ordered = drawn->ordered;
  if (ordered) {
    draw_heatmap(on, panel_box(plan, plan->heatmaps), ordered, MASK_PANEL, plan->pixels_per_point);
    draw_surround(on, panel_box(plan, plan->heatmaps), "in the kernel's order",
                  position_scale(ordered->keys, "key slot"),
                  position_scale(ordered->queries, NULL));
  }
  const curve *line = drawn->curve;
  if (!line) return;
  box area = panel_box(plan, plan->heatmaps + (ordered != NULL));
  snprintf(caption, sizeof caption, "%s at (%" PRId64 ", %" PRId64 ")", line->entry_point, line->q,
           line->kv);
  draw_curve(on, area, line);
  draw_surround(on, area, caption, (scale){-CURVE_REACH, CURVE_REACH, false, "score"},
                curve_scale(line));
}

static void draw_legend(canvas *on, const layout *plan) {
  text_style style = {SMALL_TYPE, ink_colour, ANCHOR_START, false};
  for (int i = 0; i < plan->key_count; i++) {
    const key *each = &plan->keys[i];
    box swatch = {plan->left + each->at.x, plan->legend_top + each->at.y, SWATCH, SWATCH};
    if (i + 1 < plan->key_count) {
      on->fill(on, swatch, each->swatch, 1);
      draw_frame(on, swatch);
    } else {
      for (int line = 2; line < SWATCH; line += 5) {
        on->fill(on, (box){swatch.x + line - 0.25, swatch.y, 0.5, SWATCH}, each->swatch, 1);
        on->fill(on, (box){swatch.x, swatch.y + line - 0.25, SWATCH, 0.5}, each->swatch, 1);
      }
    }
    on->text(on, (point){swatch.x + SWATCH + 4, swatch.y + 7.5}, style, each->label);
  }
}

static void draw_colour_bar(canvas *on, const layout *plan) {
  change_range range = plan->of->heads->range;
  if (!(range.least < range.most)) return;
  colour levels[256];
  for (int i = 0; i < 256; i++) levels[i] = level_colour(i / 255.0);
  char label[64];
  snprintf(label, sizeof label, "added to a score of %g", plan->of->score);
  box bar = {plan->left, plan->bar_top, BAR_WIDTH, 7};
  on->paste(on, bar, (image){{256, 1}, levels});
  draw_frame(on, bar);
  draw_bottom_axis(on, bar, (scale){range.least, range.most, false, label});
}

static bool render(canvas *on, const layout *plan, file_contents *file) {
  if (!on) return FAIL("out of memory");
  on->text(on, (point){plan->left, 22}, (text_style){TITLE_TYPE, ink_colour, ANCHOR_START, false},
           plan->of->title);
  on->text(on, (point){plan->left, 36}, (text_style){SMALL_TYPE, faint_colour, ANCHOR_START, false},
           plan->of->subtitle);
  draw_panels(on, plan);
  draw_legend(on, plan);
  draw_colour_bar(on, plan);
  file->bytes = on->close(on, &file->size);
  return file->bytes || FAIL("out of memory");
}

bool figure_save(const figure *drawn, const char *png_path, const char *svg_path) {
  if (!png_path && !svg_path) return true;
  if (!font_open()) return false;
  layout plan = lay_out(drawn);
  file_contents files[] = {{.path = png_path}, {.path = svg_path}};
  bool ok =
      (!png_path || render(canvas_open_png(plan.whole, plan.pixels_per_point), &plan, &files[0])) &&
      (!svg_path || render(canvas_open_svg(plan.whole), &plan, &files[1])) &&
      files_write(png_path ? files : files + 1, png_path && svg_path ? 2 : 1);
  free((void *)files[0].bytes);
  free((void *)files[1].bytes);
  font_close();
  return ok;
}
