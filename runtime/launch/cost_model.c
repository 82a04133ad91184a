/* Estimates a configuration's time from the shape, and from what the mask keeps in a few rows. */
#include <math.h>

#include "runtime/launch/splits/even_splits.h"

enum {
  SAMPLED_ROWS = 4,
  TESTS_PER_ROW = 192,
  PLAN_CYCLES = 6000,
  MERGE_CYCLES = 5000,
  CUT_ROWS = 8, /* what a block's full-height parts cost to write and merge, in rows of tiles */
  /* What device memory gives each multiprocessor when all of them read, and the most that one can
   * take. */
  SHARED_BYTES_PER_CYCLE = 14,
  MOST_BYTES_PER_CYCLE = 40,
  MOST_SHORT_KEYS = 128,
  FEW_QUERIES = 1 << 14, /* in all heads: one wave of work tiles */
};

/* Where the lengths of rows are known only on the device, they are taken to average this share of
 * the longest. */
static const double RAGGED_FILL = 0.6;

/* Without stream-K, a batch over a cache may wait for one long sequence. That is taken to cost this
 * share of the longest row, and as rows near LONG_ROW_TILES, this share of the whole. */
static const double STRAGGLING_ROW = 0.25, STRAGGLING_WHOLE = 0.1, LONG_ROW_TILES = 32;

/* Stream-K's shares are equal in tiles, but not quite in time. */
static const double STREAM_K_SLACK = 1.04;

/* The share of a tile's arithmetic that still shows when memory sets the pace. */
static const double UNHIDDEN_WORK = 0.05;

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
static int64_t count_kept_tiles(row_probe *probe, int64_t tiles) {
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

static double larger(double a, double b) { return a > b ? a : b; }

static bool reads_cache(const fm_launch_config *config, const fm_shape *shape) {
  return !fm_config_is_backward(config) && shape->kv_len / 2 > shape->q_len;
}

/* A mask can make a cache as uneven as lengths do, by padding or by a window for each head. Enough
 * queries even that out. */
static bool is_uneven(const fm_launch_config *config, const fm_shape *shape) {
  bool has_lengths = (config->spec.features & FM_FEATURE_RAGGED) && !shape->is_even;
  if (has_lengths && shape->batch > 1) return true;
  return reads_cache(config, shape) && !config->short_sequences &&
         (double)shape->batch * shape->heads * shape->q_len <= FEW_QUERIES &&
         (config->mask_uses_head || (config->mask_uses_batch && shape->batch > 1));
}

/* The most rows of tiles in a sequence for which the keys' bytes are counted. In an uneven batch,
 * a second row of full height may belong to one sequence alone. */
static int few_rows(const fm_launch_config *config, const fm_shape *shape) {
  if (config->short_sequences) return 1;
  return config->tile_q > FM_MOST_DECODE_ROWS && is_uneven(config, shape) ? 1 : 2;
}

/* The tiles that a row visits. */
typedef struct row_lengths {
  double mean, longest, shortest;
} row_lengths;

static row_lengths sample_rows(const fm_launch_config *config, const fm_shape *shape,
                               const fm_tiling *tiling, fm_may_keep *may_keep, void *user) {
  int64_t rows = fm_divide_up(shape->q_len, tiling->tile_queries);
  int64_t samples = may_keep ? fm_clamp(rows, 1, SAMPLED_ROWS) : 1;
  row_lengths found = {.shortest = (double)tiling->kv_tiles};
  for (int64_t i = 0; i < samples; ++i) {
    /* Ties round up and down in turn, or a mask whose rows grow would seem larger than it is. */
    int q = (int)(((2 * i + 1) * rows - i % 2) / (2 * samples)) * tiling->tile_queries;
    int q_last = (int)fm_clamp(q + tiling->tile_queries, 1, shape->q_len) - 1;
    row_probe probe = {may_keep, user, q, q_last, config->tile_kv, shape->kv_len, TESTS_PER_ROW};
    double tiles =
        (double)(may_keep ? count_kept_tiles(&probe, tiling->kv_tiles) : tiling->kv_tiles);
    found.mean += tiles / (double)samples;
    found.longest = larger(found.longest, tiles);
    if (tiles < found.shortest) found.shortest = tiles;
  }
  if (is_uneven(config, shape)) {
    found.mean *= RAGGED_FILL;
    found.shortest *= 2 * RAGGED_FILL - 1;
  }
  return found;
}

double fm_estimate_cycles(const fm_launch_config *config, const fm_shape *shape,
                          int multiprocessors, fm_may_keep *may_keep, void *user) {
  fm_tiling tiling = fm_tiling_of(config, shape);
  if (!tiling.rows || !tiling.head_groups) return 0;
  row_lengths rows = sample_rows(config, shape, &tiling, may_keep, user);
  if (config->stream_k && !fm_stream_k_can_count(&tiling)) return INFINITY;
  double splits = (double)fm_even_split_count(config, shape, &tiling, multiprocessors);
  double work_tiles = (double)tiling.head_groups * (double)tiling.rows * splits;
  double waves = work_tiles / multiprocessors;

  /* With few rows of tiles, device memory may set the pace. Rows that run side by side share their
   * keys, which those of stream-K do not. */
  double tile = config->tile_cycles;
  int64_t sequence_rows = fm_divide_up(shape->q_len, tiling.tile_queries);
  if (sequence_rows <= few_rows(config, shape)) {
    double bytes = (double)fm_spec_kv_bytes(&config->spec) * config->tile_kv *
                   (config->spec.head_dim + (config->latent ? 0 : config->spec.value_dim));
    double busy = config->stream_k ? waves * rows.mean : waves;
    if (busy > 1) busy = 1;
    int64_t readers = tiling.groups_per_kv_head * (config->stream_k ? 1 : sequence_rows);
    double shared = bytes * busy / (double)readers / SHARED_BYTES_PER_CYCLE;
    double loading = larger(shared, bytes / MOST_BYTES_PER_CYCLE);
    tile = larger(tile, loading + tile * UNHIDDEN_WORK);
  }

  double helpers =
      (fm_needs_plan(config, &tiling) ? PLAN_CYCLES : 0) + (config->splits ? MERGE_CYCLES : 0);
  if (config->stream_k) {
    double parts = config->tile_q > FM_MOST_DECODE_ROWS && waves > 1 ? CUT_ROWS : 1;
    return larger(waves * rows.mean, 1) * tile * STREAM_K_SLACK +
           (waves + parts) * config->row_cycles + helpers;
  }

  /* Equal rows run in whole waves. Unequal ones even out, down to the length of the shortest. */
  double idle =
      work_tiles < 1e15 ? (double)fm_divide_up((int64_t)work_tiles, multiprocessors) - waves : 0;
  double total = (waves * rows.mean + idle * rows.shortest) / splits * tile +
                 (waves + idle) * config->row_cycles;
  double longest = rows.longest / splits * tile;
  double lateness = rows.longest < LONG_ROW_TILES ? rows.longest / LONG_ROW_TILES : 1;
  if (reads_cache(config, shape) && is_uneven(config, shape))
    total += STRAGGLING_WHOLE * lateness * total + STRAGGLING_ROW * longest;
  return larger(total, longest + config->row_cycles) + helpers;
}

/* Its small blocks count on many others to hide their loads, which long rows would leave bare. */
double fm_estimate_short_cycles(const fm_launch_config *config, const fm_shape *shape,
                                int multiprocessors, fm_may_keep *may_keep, void *user) {
  (void)may_keep; /* it skips no tile */
  if (shape->kv_len > MOST_SHORT_KEYS) return INFINITY;
  /* fm_estimate_cycles counts the keys' bytes only where there is one row of tiles. */
  double bytes = (double)fm_spec_kv_bytes(&config->spec) * shape->batch * shape->kv_heads *
                 shape->kv_len * (config->spec.head_dim + config->spec.value_dim);
  if (shape->q_len <= fm_launch_tile_queries(config, shape)) bytes = 0;
  return fm_estimate_cycles(config, shape, multiprocessors, NULL, user) +
         bytes / SHARED_BYTES_PER_CYCLE / multiprocessors + FM_SHORT_MARGIN_CYCLES;
}

/* With more rows than one of its tiles holds, it would read each key several times. */
double fm_estimate_decode_cycles(const fm_launch_config *config, const fm_shape *shape,
                                 int multiprocessors, fm_may_keep *may_keep, void *user) {
  if ((int64_t)shape->q_len * shape->heads > (int64_t)config->tile_q * shape->kv_heads)
    return INFINITY;
  return fm_estimate_cycles(config, shape, multiprocessors, may_keep, user);
}
