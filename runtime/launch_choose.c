/* Picks a configuration from the shape, and from what the mask keeps in a few rows.
 * Standalone: ahead-of-time output includes this file. */
#include "runtime/launch_layout.h"

enum { SAMPLED_ROWS = 4, TESTS_PER_ROW = 192 };

typedef struct row_probe {
  fm_may_keep *may_keep;
  void *user;
  int q_first, q_last, tile_kv, kv_len;
  int tests_left;
} row_probe;

static bool may_keep_tiles(row_probe *probe, int64_t first, int64_t end) {
  --probe->tests_left;
  fm_box box = {probe->q_first, probe->q_last, (int)(first * probe->tile_kv),
                (int)fm_clamp(end * probe->tile_kv, 1, probe->kv_len) - 1};
  return probe->may_keep(probe->user, box);
}

/* Gallops over kept and dropped stretches alike, so that a long row takes few tests. A kept stretch
 * is judged by its last tile, which is enough for an estimate. */
static int64_t count_tiles(row_probe *probe, int64_t tiles) {
  int64_t kept = 0, at = 0;
  for (bool keeping = false; at < tiles && probe->tests_left > 0; keeping = !keeping) {
    bool growing = true;
    for (int64_t step = 1; step && at < tiles; step = growing ? step * 2 : step / 2) {
      int64_t end = fm_clamp(at + step, 0, tiles);
      if (may_keep_tiles(probe, keeping ? end - 1 : at, end) != keeping) {
        growing = false;
        continue;
      }
      if (keeping) kept += end - at;
      at = end;
    }
  }
  return at ? kept * tiles / at : tiles;
}

static double estimate_cycles(const fm_recipe *recipe, const fm_shape *shape, int multiprocessors,
                              fm_may_keep *may_keep, void *user) {
  fm_tiling tiling = fm_tiling_of(recipe, shape);
  if (!tiling.rows || !tiling.units) return 0;
  int64_t samples = may_keep ? fm_clamp(tiling.rows, 1, SAMPLED_ROWS) : 1;
  double mean = 0, longest = 0, shortest = 0;
  for (int64_t i = 0; i < samples; ++i) {
    int q = (int)((2 * i + 1) * tiling.rows / (2 * samples)) * tiling.tile_queries;
    int q_last = (int)fm_clamp(q + tiling.tile_queries, 1, shape->q_len) - 1;
    row_probe probe = {may_keep, user, q, q_last, recipe->tile_kv, shape->kv_len, TESTS_PER_ROW};
    int64_t tiles = may_keep ? count_tiles(&probe, tiling.kv_tiles) : tiling.kv_tiles;
    double cycles = (double)tiles * recipe->tile_cycles + recipe->row_cycles;
    mean += cycles / (double)samples;
    if (cycles > longest) longest = cycles;
    if (!i || cycles < shortest) shortest = cycles;
  }
  /* Equal rows run in whole waves. Unequal ones even out, down to the length of the shortest. */
  double items = (double)tiling.units * (double)tiling.rows;
  double whole_waves = items < 1e15 ? (double)fm_divide_up((int64_t)items, multiprocessors) : 0;
  double waves = items / multiprocessors;
  double total = waves * mean + (whole_waves > waves ? (whole_waves - waves) * shortest : 0);
  return total > longest ? total : longest;
}

int fm_launch_choose(const fm_recipe *recipes, int count, const fm_shape *shape,
                     int multiprocessors, fm_may_keep *may_keep, void *user) {
  int best = 0;
  double least = 0;
  for (int i = 0; i < count && count > 1; ++i) {
    double cycles = estimate_cycles(&recipes[i], shape, multiprocessors, may_keep, user);
    if (!i || cycles < least) {
      best = i;
      least = cycles;
    }
  }
  return best;
}
