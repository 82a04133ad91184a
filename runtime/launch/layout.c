#include "runtime/launch/layout.h"

/* A plan may take these budgets whatever the length, and never more than a linear share beyond
 * them: 53 MB for one slice of 2^20 queries, and 59 MB when its heads are packed. */
enum {
  RUN_BUDGET_BYTES = 12 << 20,
  LEAST_RUNS_PER_ROW = 16,
  POOL_BUDGET_BYTES = 32 << 20,
  LEAST_POOL_BYTES_PER_QUERY = 40,  /* two and a half partial tiles in each row */
  MOST_POOL_BYTES_PER_QUERY = 1024, /* 8,192 keys */
  PLAN_ALIGNMENT = 128,
};

enum {
  MOST_SPLIT_WORK_TILES = 1024,
  RAGGED_WAVES = 4, /* of work tiles, so that long sequences even out against short ones */
  LEAST_RAGGED_SPLIT_KEYS = 1024,
};

static fm_tiling tiling_with(int heads, const fm_launch_config *config, const fm_shape *shape) {
  fm_tiling tiling = {.packed_heads = heads,
                      .tile_queries = config->tile_q / heads,
                      .kv_tiles = fm_divide_up(shape->kv_len, config->tile_kv)};
  tiling.rows = fm_divide_up(shape->q_len, tiling.tile_queries);
  int64_t shared_rows = (int64_t)shape->packed_queries / tiling.tile_queries + shape->batch;
  tiling.shares_rows = shape->packed_queries && shared_rows < tiling.rows * shape->batch;
  if (tiling.shares_rows) tiling.rows = shared_rows;
  if (shape->kv_heads)
    tiling.groups_per_kv_head = fm_divide_up(shape->heads / shape->kv_heads, heads);
  tiling.head_groups =
      (tiling.shares_rows ? 1L : shape->batch) * shape->kv_heads * tiling.groups_per_kv_head;
  return tiling;
}

/* The packing that needs the fewest work tiles. Among equals the most heads win, since fewer
 * queries in a tile follow a mask more closely. */
fm_tiling fm_tiling_of(const fm_launch_config *config, const fm_shape *shape) {
  int warp_tiles = config->tile_q / FM_WARP_TILE_ROWS;
  bool packs = !config->mask_uses_head && !(config->spec.features & FM_FEATURE_BACKWARD);
  int group = shape->kv_heads && packs ? shape->heads / shape->kv_heads : 1;
  fm_tiling best = tiling_with(1, config, shape);
  for (int heads = 2; heads <= warp_tiles && heads / 2 < group; ++heads) {
    if (warp_tiles % heads) continue;
    fm_tiling tiling = tiling_with(heads, config, shape);
    if ((double)tiling.rows * (double)tiling.head_groups <=
        (double)best.rows * (double)best.head_groups) {
      best = tiling;
    }
  }
  return best;
}

fm_splits fm_splits_of(const fm_launch_config *config, const fm_shape *shape,
                       const fm_tiling *tiling, int multiprocessors) {
  int64_t most = tiling->kv_tiles ? tiling->kv_tiles : 1;
  if (!config->splits || !tiling->head_groups || !tiling->rows) return (fm_splits){1, 0};
  if (shape->split_keys) {
    int64_t tiles = fm_divide_up(shape->split_keys, config->tile_kv);
    return (fm_splits){fm_divide_up(most, tiles), tiles};
  }
  int64_t wave =
      fm_clamp((int64_t)multiprocessors * config->resident_blocks, 1, MOST_SPLIT_WORK_TILES);
  int64_t count = wave / tiling->head_groups / tiling->rows;
  if ((config->spec.features & FM_FEATURE_RAGGED) && shape->batch > 1) {
    int64_t work_tiles = fm_clamp(RAGGED_WAVES * wave, 1, MOST_SPLIT_WORK_TILES);
    count = fm_clamp(shape->kv_len / LEAST_RAGGED_SPLIT_KEYS, count,
                     work_tiles / tiling->head_groups / tiling->rows);
  }
  return (fm_splits){fm_clamp(count, 1, most), 0};
}

size_t fm_after(size_t offset, int64_t count, size_t element_bytes) {
  const size_t too_much = (size_t)1 << 60;
  size_t bytes;
  if (__builtin_mul_overflow(count, element_bytes, &bytes) || bytes > too_much) bytes = too_much;
  return (offset + bytes + PLAN_ALIGNMENT - 1) / PLAN_ALIGNMENT * PLAN_ALIGNMENT;
}

fm_plan_layout fm_plan_layout_of(const fm_launch_config *config, const fm_shape *shape,
                                 const fm_tiling *tiling) {
  fm_plan_layout layout = {0};
  if (!fm_needs_plan(config, tiling) || !tiling->head_groups || !tiling->rows) return layout;
  bool by_batch = config->mask_uses_batch || (config->spec.features & FM_FEATURE_RAGGED);
  int64_t heads = config->mask_uses_head ? shape->heads : 1;
  layout.slices = (by_batch ? shape->batch : 1) * heads;
  int64_t rows = fm_clamp(tiling->shares_rows ? heads : layout.slices, 1, INT32_MAX) * tiling->rows;
  layout.rows = rows = fm_clamp(rows, 1, (int64_t)1 << 32); /* a launch refuses more */

  int64_t affordable_runs = RUN_BUDGET_BYTES / (int64_t)sizeof(fm_run) / rows;
  int least_runs =
      tiling->tile_queries > LEAST_RUNS_PER_ROW ? tiling->tile_queries : LEAST_RUNS_PER_ROW;
  layout.runs_per_row =
      fm_clamp(affordable_runs, least_runs, config->has_mask ? tiling->kv_tiles : 1);

  int64_t queries = rows * tiling->tile_queries;
  int64_t slot_bytes =
      tiling->tile_queries / FM_WARP_TILE_ROWS * FM_MASK_WORDS(config->tile_kv) * 32L * 4;
  int64_t pool_bytes = fm_clamp(POOL_BUDGET_BYTES, queries * LEAST_POOL_BYTES_PER_QUERY,
                                queries * MOST_POOL_BYTES_PER_QUERY);
  layout.slots =
      fm_clamp(pool_bytes / slot_bytes, 0, fm_clamp(rows * tiling->kv_tiles, 0, 1 << 30));

  if (!config->has_mask) layout.slots = 0;

  layout.sizes = fm_after(0, layout.slices, sizeof(unsigned long long));
  layout.order = fm_after(layout.sizes, rows, sizeof(fm_row_size));
  layout.runs = fm_after(layout.order, rows, sizeof(fm_ranked_row));
  layout.pool = fm_after(layout.runs, rows * layout.runs_per_row, sizeof(fm_run));
  layout.bytes = fm_after(layout.pool, layout.slots, (size_t)slot_bytes);
  return layout;
}

fm_workspace_layout fm_workspace_layout_of(const fm_launch_config *config, const fm_shape *shape,
                                           const fm_tiling *tiling, size_t plan_bytes) {
  fm_workspace_layout layout = {0};
  if (!tiling->head_groups || !tiling->rows) return layout;
  layout.plan = fm_after(0, config->has_mask || fm_config_has_plan(config), sizeof(uint64_t));
  layout.bytes = layout.sums = fm_after(layout.plan, 1, plan_bytes);
  if (!config->splits) return layout;
  int64_t splits = fm_splits_of(config, shape, tiling, MOST_SPLIT_WORK_TILES).count;
  int64_t queries =
      shape->packed_queries ? shape->packed_queries : (int64_t)shape->batch * shape->q_len;
  size_t parts = (size_t)splits * (size_t)shape->heads;
  layout.weights =
      fm_after(layout.sums, queries, fm_after(0, config->spec.value_dim, parts * sizeof(float)));
  layout.bytes = fm_after(layout.weights, queries, parts * sizeof(fm_row_weight));
  return layout;
}

int fm_launch_tile_queries(const fm_launch_config *config, const fm_shape *shape) {
  return fm_tiling_of(config, shape).tile_queries;
}

size_t fm_launch_plan_size(const fm_launch_config *config, const fm_shape *shape) {
  fm_tiling tiling = fm_tiling_of(config, shape);
  return fm_plan_layout_of(config, shape, &tiling).bytes;
}

size_t fm_forward_workspace_size(const fm_launch_config *config, const fm_job *job, bool has_plan) {
  const fm_shape *shape = &job->shape;
  fm_tiling tiling = fm_tiling_of(config, shape);
  size_t plan = has_plan ? 0 : fm_plan_layout_of(config, shape, &tiling).bytes;
  return fm_workspace_layout_of(config, shape, &tiling, plan).bytes;
}
