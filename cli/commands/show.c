/* flashmod show: samples a mod for a picture, and says how the kernel will treat it. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/data/inputs.h"
#include "cli/data/problem.h"
#include "cli/picture.h"
#include "cli/report.h"

/* Every position of a short sequence. A long one is sampled at an odd prime step, which is unlikely
 * to fall in with the period of a mask. */
static int64_t sampling_step(int64_t length) {
  const int64_t most_samples = 1536;
  int64_t step = ((length + most_samples - 1) / most_samples) | 1;
  for (int64_t divisor = 3; divisor * divisor <= step; divisor += 2) {
    if (step % divisor) continue;
    step += 2;
    divisor = 1;
  }
  return step;
}

static fm_sample_desc sampling_grid(const options *given, const shape *sizes) {
  fm_sample_desc grid = {.struct_size = sizeof grid,
                         .b = given->batch,
                         .h = given->head,
                         .score = given->score,
                         .q_step = sampling_step(sizes->q_len),
                         .kv_step = sampling_step(sizes->kv_len)};
  grid.q_count = (sizes->q_len + grid.q_step - 1) / grid.q_step;
  grid.kv_count = (sizes->kv_len + grid.kv_step - 1) / grid.kv_step;
  return grid;
}

/* Turns sampled scores into changes. Returns the index of the last kept pair, or -1. */
static int find_changes(float score, picture *drawn) {
  int last_kept = -1;
  drawn->least = INFINITY;
  drawn->most = -INFINITY;
  for (int i = 0; i < drawn->rows * drawn->columns; i++) {
    if (!drawn->kept[i]) continue;
    last_kept = i;
    float change = drawn->changes[i] -= score;
    drawn->has_changes |= change != 0;
    if (!isfinite(change)) continue;
    drawn->least = fminf(drawn->least, change);
    drawn->most = fmaxf(drawn->most, change);
  }
  return last_kept;
}

/* A picture at one score cannot show a curve such as a soft cap, so list some points on it. */
static bool print_curve(const problem *shown, fm_sample_desc pair, int index) {
  static const float scores[] = {-100, -10, 0, 10, 100};
  enum { COUNT = sizeof scores / sizeof *scores };
  float results[COUNT];
  pair.q_first = index / pair.kv_count * pair.q_step;
  pair.kv_first = index % pair.kv_count * pair.kv_step;
  pair.q_count = pair.kv_count = 1;
  pair.kept = NULL;
  bool is_identity = true;
  for (int i = 0; i < COUNT; i++) {
    pair.score = scores[i];
    pair.scores = &results[i];
    if (!succeeded(fm_mod_sample(shown->mod, &shown->call, &pair))) return false;
    is_identity &= results[i] == scores[i];
  }
  if (is_identity) return true;
  printf("score_mod at q = %" PRId64 ", kv = %" PRId64 ":", pair.q_first, pair.kv_first);
  for (int i = 0; i < COUNT; i++) printf("%s %g -> %.4g", i ? "," : "", scores[i], results[i]);
  putchar('\n');
  return true;
}

static bool draw_samples(const options *given, const problem *shown, const fm_sample_desc *grid,
                         picture *drawn) {
  if (!succeeded(fm_mod_sample(shown->mod, &shown->call, grid))) return false;
  int last_kept = find_changes(given->score, drawn);
  printf("%s: batch element %" PRId64 ", head %" PRId64 ", %" PRId64 " queries, %" PRId64
         " keys%s\n\n",
         given->operand, grid->b, grid->h, shown->shape.q_len, shown->shape.kv_len,
         grid->q_step > 1 || grid->kv_step > 1 ? " (sampled)" : "");
  picture_print(drawn);
  putchar('\n');
  if (drawn->has_changes && drawn->least == drawn->most) {
    printf("score change: %.4g wherever it is finite, at a score of %g\n", drawn->least,
           given->score);
  } else if (drawn->has_changes && drawn->least < drawn->most) {
    printf("score change: from %.4g to %.4g, at a score of %g\n", drawn->least, drawn->most,
           given->score);
  }
  return (last_kept < 0 || print_curve(shown, *grid, last_kept)) &&
         (!given->png || picture_save_png(drawn, given->png));
}

static bool draw(const options *given, const problem *shown) {
  const shape *sizes = &shown->shape;
  if (!sizes->q_len || !sizes->kv_len)
    return FAIL("there is nothing to draw without queries and keys");
  if (given->batch >= sizes->batch || given->head >= sizes->heads) {
    return FAIL("--batch must be below %" PRId64 " and --head below %" PRId64, sizes->batch,
                sizes->heads);
  }
  fm_sample_desc grid = sampling_grid(given, sizes);
  size_t count = (size_t)(grid.q_count * grid.kv_count);
  picture drawn = {.rows = (int)grid.q_count,
                   .columns = (int)grid.kv_count,
                   .aspect = (double)sizes->q_len / (double)sizes->kv_len};
  grid.kept = drawn.kept = malloc(count);
  grid.scores = drawn.changes = malloc(count * sizeof(float));
  bool ok = drawn.kept && drawn.changes ? draw_samples(given, shown, &grid, &drawn)
                                        : FAIL("out of memory");
  free(drawn.kept);
  free(drawn.changes);
  return ok;
}

static bool print_analysis(const options *given, const problem *shown) {
  fm_kernel_desc desc = kernel_for_any_machine(given);
  fm_analysis found = {.struct_size = sizeof found};
  if (!succeeded(fm_mod_analyse(shown->mod, &desc, &shown->call, &found))) return false;
  const shape *sizes = &shown->shape;
  double pairs =
      (double)sizes->batch * (double)sizes->heads * (double)sizes->q_len * (double)sizes->kv_len;
  printf("pairs: %" PRIu64 " kept (%.1f%%), over all batch elements and heads\n", found.kept_pairs,
         100 * (double)found.kept_pairs / pairs);
  printf("tiles: %" PRIu64 " skipped, %" PRIu64 " full, %" PRIu64 " partial, of %d x %d each\n",
         found.skipped_tiles, found.full_tiles, found.partial_tiles, found.tile_q, found.tile_kv);
  if (found.notes && *found.notes) printf("optimiser:\n");
  for (const char *line = found.notes; line && *line;) {
    int length = (int)strcspn(line, "\n");
    printf("  %.*s\n", length, line);
    line += length + (line[length] != 0);
  }
  return true;
}

static bool show(const options *given) {
  problem shown = {0};
  bool ok = mod_load(given, &shown.mod) && problem_describe(given, &shown) && draw(given, &shown) &&
            print_analysis(given, &shown);
  problem_free(&shown);
  return ok;
}

const command show_command = {
    .name = "show",
    .operand = "F.mod",
    .summary = "Draw the mask and the score change, and count tiles; needs no GPU",
    .accepted = PROBLEM_OPTIONS | OPTION(PNG) | OPTION(BATCH) | OPTION(HEAD) | OPTION(SCORE),
    .misuse = problem_misuse,
    .run = show,
};
