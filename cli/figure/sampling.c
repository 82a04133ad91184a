#include "cli/figure/sampling.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "cli/data/sequences.h"
#include "cli/report.h"

/* Every position of a short sequence. A long one is sampled at an odd prime step, which is unlikely
 * to fall in with the period of a mask. */
static picture_axis sample_axis(int64_t first, int64_t length, int tile, int most_samples) {
  int64_t step = ((length + most_samples - 1) / most_samples) | 1;
  for (int64_t divisor = 3; divisor * divisor <= step; divisor += 2) {
    if (step % divisor) continue;
    step += 2;
    divisor = 1;
  }
  return (picture_axis){first, length, step, (int)((length + step - 1) / step), tile};
}

static size_t samples_of(const picture *drawn) {
  return (size_t)drawn->queries.samples * (size_t)drawn->keys.samples;
}

/* In bands of rows, so that a slow mod can show its progress. */
static bool sample_head(const options *given, const problem *shown, figure *drawn, int index) {
  enum { BAND = 64 };
  picture *head = &drawn->heads[index];
  head->kept = calloc(samples_of(head), 1);
  head->changes = calloc(samples_of(head), sizeof(float));
  if (!head->kept || !head->changes) return FAIL("out of memory");
  size_t rows = (size_t)head->queries.samples, columns = (size_t)head->keys.samples;
  for (size_t row = 0; row < rows; row += BAND) {
    fm_sample_desc band = {sizeof band,
                           given->batch,
                           head->head,
                           .q_first = (int64_t)row * head->queries.step,
                           .q_step = head->queries.step,
                           .q_count = (int64_t)(rows - row < BAND ? rows - row : BAND),
                           .kv_step = head->keys.step,
                           .kv_count = head->keys.samples,
                           .kept = head->kept + row * columns,
                           .scores = head->changes + row * columns,
                           .score = given->score};
    if (!succeeded(fm_mod_sample(shown->mod, &shown->call, &band))) return false;
    report_progress(NULL, (size_t)index * rows + row, (size_t)drawn->head_count * rows, "drawing");
  }
  return true;
}

static void turn_scores_into_changes(figure *drawn) {
  change_range range = {.least = INFINITY, .most = -INFINITY};
  for (picture *head = drawn->heads; head < drawn->heads + drawn->head_count; head++) {
    for (size_t i = 0; i < samples_of(head); i++) {
      range.any_masked |= !head->kept[i];
      if (!head->kept[i]) continue;
      float change = head->changes[i] -= drawn->score;
      range.any_nonzero |= change != 0;
      range.any_not_finite |= !isfinite(change);
      if (isfinite(change) && change < range.least) range.least = change;
      if (isfinite(change) && change > range.most) range.most = change;
    }
  }
  for (int i = 0; i < drawn->head_count; i++) drawn->heads[i].range = range;
}

/* A picture at one score cannot show a bend such as a soft cap, so follow the last kept pair. */
static bool sample_curve(const options *given, const problem *shown, figure *drawn) {
  const picture *head = drawn->heads;
  int64_t last = (int64_t)samples_of(head) - 1;
  while (last >= 0 && !head->kept[last]) last--;
  if (last < 0) return true;
  curve *line = drawn->curve = malloc(sizeof *line);
  if (!line) return FAIL("out of memory");
  fm_sample_desc pair = {sizeof pair,  given->batch,
                         head->head,   .q_first = last / head->keys.samples * head->queries.step,
                         .q_count = 1, .kv_first = last % head->keys.samples * head->keys.step,
                         .kv_count = 1};
  *line = (curve){fm_mod_has_softmax(shown->mod) ? "score_mod" : "weight_mod",
                  .q = head->queries.first + pair.q_first, .kv = pair.kv_first};
  for (int i = 0; i < CURVE_POINTS; i++) {
    pair.score = i - CURVE_REACH;
    pair.scores = &line->results[i];
    if (!succeeded(fm_mod_sample(shown->mod, &shown->call, &pair))) return false;
  }
  return true;
}

static bool sample_ordered(const options *given, const problem *shown, const fm_kernel_desc *kernel,
                           figure *drawn) {
  picture *mask = drawn->ordered = malloc(sizeof *mask);
  if (!mask) return FAIL("out of memory");
  *mask = *drawn->heads;
  mask->range.any_nonzero = false;
  for (int i = 0; i < drawn->head_count; i++)
    drawn->heads[i].queries.tile = drawn->heads[i].keys.tile = 1;
  mask->kept = calloc(samples_of(mask), 1);
  mask->changes = calloc(samples_of(mask), sizeof(float));
  if (!mask->kept || !mask->changes) return FAIL("out of memory");
  fm_sample_desc all = {sizeof all,
                        given->batch,
                        mask->head,
                        .q_step = mask->queries.step,
                        .q_count = mask->queries.samples,
                        .kv_step = mask->keys.step,
                        .kv_count = mask->keys.samples,
                        .kept = mask->kept,
                        .order_of = kernel};
  return succeeded(fm_mod_sample(shown->mod, &shown->call, &all));
}

bool figure_sample(const options *given, const problem *shown, const fm_kernel_desc *kernel,
                   const fm_analysis *tiles, figure *drawn) {
  const number_list *heads = &given->heads;
  sequence at = sequence_of(shown, given->batch);
  if (!at.queries || !at.keys) return FAIL("there is nothing to draw without queries and keys");
  drawn->score = given->score;
  drawn->heads = calloc(heads->count, sizeof *drawn->heads);
  if (!drawn->heads) return FAIL("out of memory");
  drawn->head_count = (int)heads->count;
  int most = figure_most_samples(drawn->head_count);
  for (int i = 0; i < drawn->head_count; i++) {
    drawn->heads[i] =
        (picture){sample_axis(at.first_query, at.queries, tiles->tile_q, most),
                  sample_axis(0, at.keys, tiles->tile_kv, most), .head = heads->items[i]};
    if (!sample_head(given, shown, drawn, i)) return false;
  }
  turn_scores_into_changes(drawn);
  if (*tiles->order && !sample_ordered(given, shown, kernel, drawn)) return false;
  return sample_curve(given, shown, drawn);
}

static void free_pictures(picture *pictures, int count) {
  for (int i = 0; pictures && i < count; i++) {
    free(pictures[i].kept);
    free(pictures[i].changes);
  }
  free(pictures);
}

void figure_free(figure *drawn) {
  free_pictures(drawn->heads, drawn->head_count);
  free_pictures(drawn->ordered, 1);
  free(drawn->curve);
}
