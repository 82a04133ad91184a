#include "runtime/launch/layout.h"

#include "runtime/launch/order/ordered.h"

/* A plan may take these budgets whatever the length, and never more than a linear share beyond
 * them: 53 MB for one slice of 2^20 queries, and 59 MB when its heads are packed. */
enum {
  RUN_BUDGET_BYTES = 12 << 20,
  LEAST_RUNS_PER_ROW = 16,
  POOL_BUDGET_BYTES = 32 << 20,
  LEAST_POOL_BYTES_PER_QUERY = 40,  /* two and a half partial tiles in each row */
  MOST_POOL_BYTES_PER_QUERY = 1024, /* 8,192 keys */
  ORDERED_POOL_FACTOR = 4,          /* most tiles of a neighbourhood are partial */
  PLAN_ALIGNMENT = 128,
};

static fm_tiling tiling_with(int heads, const fm_launch_config *config, const fm_shape *shape) {
  int queries = config->tile_q / heads;  // NOLINT(clang-analyzer-core.DivideZero): at least one
  if (config->pack_gqa && !shape->split_keys) queries = (int)fm_clamp(shape->q_len, 1, queries);
  fm_tiling tiling = {.packed_heads = heads,
                      .tile_queries = queries,
                      .kv_tiles = fm_divide_up(shape->kv_len, config->tile_kv)};
  tiling.rows = fm_divide_up(shape->q_len, tiling.tile_queries);
  int64_t shared_rows = (int64_t)shape->packed_queries / tiling.tile_queries + shape->batch;
  tiling.shares_rows =
      shape->packed_queries && shared_rows < tiling.rows * shape->batch && !config->owns_dq;
  if (tiling.shares_rows) tiling.rows = shared_rows;
  if (shape->kv_heads)
    tiling.groups_per_kv_head = fm_divide_up(shape->heads / shape->kv_heads, heads);
  tiling.head_groups =
      (tiling.shares_rows ? 1L : shape->batch) * shape->kv_heads * tiling.groups_per_kv_head;
  return tiling;
}

static double work_tiles_of(const fm_tiling *tiling) {
  return (double)tiling->rows * (double)tiling->head_groups;
}

/* The packings that need the fewest work tiles. Among equals the most heads win, since fewer
 * queries in a tile follow a mask more closely. */
static fm_tiling best_by_warp_tiles(const fm_launch_config *config, const fm_shape *shape) {
  int warp_tiles = config->tile_q / FM_WARP_TILE_ROWS;
  bool packs = !config->mask_uses_head && !fm_config_is_backward(config) && !config->ordered;
  int group = shape->kv_heads && packs ? shape->heads / shape->kv_heads : 1;
  fm_tiling best = tiling_with(1, config, shape);
  for (int heads = 2; heads <= warp_tiles && heads / 2 < group; ++heads) {
    if (warp_tiles % heads) continue;
    fm_tiling tiling = tiling_with(heads, config, shape);
    if (work_tiles_of(&tiling) <= work_tiles_of(&best)) best = tiling;
  }
  return best;
}

/* Here a single row of tiles comes before the most heads: stream-K has head groups read their keys
 * together, but not rows. */
static fm_tiling best_by_rows(const fm_launch_config *config, const fm_shape *shape) {
  int64_t group = shape->kv_heads && shape->heads ? shape->heads / shape->kv_heads : 1;
  fm_tiling best = {0};
  for (int64_t heads = config->tile_q; heads; --heads) {
    heads = fm_divide_up(group, fm_divide_up(group, heads)); /* as even as so many groups can be */
    fm_tiling tiling = tiling_with((int)heads, config, shape);
    double gain = best.packed_heads ? work_tiles_of(&best) - work_tiles_of(&tiling) : 1;
    if (gain > 0 || (gain == 0 && tiling.rows == 1 && best.rows > 1)) best = tiling;
  }
  return best;
}

fm_tiling fm_tiling_of(const fm_launch_config *config, const fm_shape *shape) {
  fm_tiling (*best)(const fm_launch_config *, const fm_shape *) =
      config->pack_gqa ? best_by_rows : best_by_warp_tiles;
  if (!shape->split_keys || !config->stream_k) return best(config, shape);
  /* What a work tile holds decides its parts, so it must not depend on the batch. */
  fm_shape step = {.batch = 1, .heads = shape->heads, .kv_heads = shape->kv_heads, .q_len = 1};
  return tiling_with(best(config, &step).packed_heads, config, shape);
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
  int64_t heads = config->mask_uses_head ? shape->kv_heads * tiling->groups_per_kv_head : 1;
  layout.slices = (by_batch ? shape->batch : 1) * heads;
  int64_t rows = fm_clamp(tiling->shares_rows ? heads : layout.slices, 1, INT32_MAX) * tiling->rows;
  layout.rows = rows = fm_clamp(rows, 1, (int64_t)1 << 32); /* a launch refuses more */

  int64_t affordable_runs = RUN_BUDGET_BYTES / (int64_t)sizeof(fm_run) / rows;
  int least_runs =
      tiling->tile_queries > LEAST_RUNS_PER_ROW ? tiling->tile_queries : LEAST_RUNS_PER_ROW;
  layout.runs_per_row =
      fm_clamp(affordable_runs, least_runs, config->has_mask ? tiling->kv_tiles : 1);

  int64_t queries = rows * tiling->tile_queries;
  int64_t slot_bytes = fm_divide_up(tiling->tile_queries, FM_WARP_TILE_ROWS) *
                       FM_MASK_WORDS(config->tile_kv) * 32L * 4;
  int64_t pool_bytes = fm_clamp(POOL_BUDGET_BYTES, queries * LEAST_POOL_BYTES_PER_QUERY,
                                queries * MOST_POOL_BYTES_PER_QUERY);
  if (config->ordered) pool_bytes *= ORDERED_POOL_FACTOR;
  layout.slots =
      fm_clamp(pool_bytes / slot_bytes, 0, fm_clamp(rows * tiling->kv_tiles, 0, 1 << 30));

  if (!config->has_mask || config->pack_gqa) layout.slots = 0;
  if (fm_config_plans_patterns(config)) {
    layout.runs_per_row = fm_divide_up(tiling->kv_tiles, FM_PATTERN_TILES);
    layout.slots = 0;
  }

  layout.sizes = fm_after(0, layout.slices, sizeof(unsigned long long));
  layout.order = fm_after(layout.sizes, rows, sizeof(fm_row_size));
  layout.runs = fm_after(layout.order, rows, sizeof(fm_ranked_row));
  layout.pool = fm_after(layout.runs, rows * layout.runs_per_row, sizeof(fm_run));
  layout.bounds = fm_after(layout.pool, layout.slots, (size_t)slot_bytes);
  if (fm_config_has_tolerance(config)) {
    layout.bounded_tiles =
        fm_clamp(fm_divide_up(shape->q_len, tiling->tile_queries), tiling->kv_tiles, INT32_MAX);
  }
  layout.bytes =
      fm_after(layout.bounds, layout.slices, (size_t)layout.bounded_tiles * sizeof(fm_tile_bounds));
  return layout;
}

int fm_launch_tile_queries(const fm_launch_config *config, const fm_shape *shape) {
  return fm_tiling_of(config, shape).tile_queries;
}

int fm_launch_planned_heads(const fm_launch_config *config, const fm_shape *shape) {
  return config->pack_gqa ? fm_tiling_of(config, shape).packed_heads : 0;
}

size_t fm_launch_plan_size(const fm_launch_config *config, const fm_shape *shape) {
  fm_tiling tiling = fm_tiling_of(config, shape);
  return fm_order_table_bytes(config, shape) + fm_plan_layout_of(config, shape, &tiling).bytes;
}
