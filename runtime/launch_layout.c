#include "runtime/launch_layout.h"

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

/* The packing that needs the fewest items. Among equals the most heads win, since fewer queries in
 * a tile follow a mask more closely. */
fm_tiling fm_tiling_of(const fm_recipe *recipe, const fm_shape *shape) {
  int slabs = recipe->tile_q / FM_SLAB_ROWS;
  int group = shape->kv_heads && !recipe->mask_uses_head ? shape->heads / shape->kv_heads : 1;
  fm_tiling best = {0};
  for (int heads = 1; heads <= slabs && (heads == 1 || heads < 2 * group); ++heads) {
    if (slabs % heads) continue;
    fm_tiling tiling = {.packed_heads = heads, .tile_queries = recipe->tile_q / heads};
    tiling.rows = fm_divide_up(shape->q_len, tiling.tile_queries);
    tiling.units_per_kv_head =
        shape->kv_heads ? fm_divide_up(shape->heads / shape->kv_heads, heads) : 0;
    if (heads == 1 ||
        tiling.rows * tiling.units_per_kv_head <= best.rows * best.units_per_kv_head) {
      best = tiling;
    }
  }
  best.units = (int64_t)shape->batch * shape->kv_heads * best.units_per_kv_head;
  best.kv_tiles = fm_divide_up(shape->kv_len, recipe->tile_kv);
  return best;
}

/* Saturates, so that an absurd shape asks for more than any device has. */
static size_t after(size_t offset, int64_t count, size_t element_bytes) {
  const size_t too_much = (size_t)1 << 60;
  size_t bytes;
  if (__builtin_mul_overflow(count, element_bytes, &bytes) || bytes > too_much) bytes = too_much;
  return (offset + bytes + PLAN_ALIGNMENT - 1) / PLAN_ALIGNMENT * PLAN_ALIGNMENT;
}

fm_plan_layout fm_plan_layout_of(const fm_recipe *recipe, const fm_shape *shape,
                                 const fm_tiling *tiling) {
  fm_plan_layout layout = {0};
  if (!recipe->has_mask || !tiling->units || !tiling->rows) return layout;
  layout.slices = (int64_t)(recipe->mask_uses_batch ? shape->batch : 1) *
                  (recipe->mask_uses_head ? shape->heads : 1);
  int64_t rows = fm_clamp(layout.slices, 1, INT32_MAX) * tiling->rows;
  rows = fm_clamp(rows, 1, (int64_t)1 << 32); /* a launch refuses more */

  int64_t affordable_runs = RUN_BUDGET_BYTES / (int64_t)sizeof(fm_run) / rows;
  int least_runs =
      tiling->tile_queries > LEAST_RUNS_PER_ROW ? tiling->tile_queries : LEAST_RUNS_PER_ROW;
  layout.runs_per_row = fm_clamp(affordable_runs, least_runs, tiling->kv_tiles);

  int64_t queries = rows * tiling->tile_queries;
  int64_t slot_bytes =
      tiling->tile_queries / FM_SLAB_ROWS * FM_MASK_WORDS(recipe->tile_kv) * 32L * 4;
  int64_t pool_bytes = fm_clamp(POOL_BUDGET_BYTES, queries * LEAST_POOL_BYTES_PER_QUERY,
                                queries * MOST_POOL_BYTES_PER_QUERY);
  layout.slots =
      fm_clamp(pool_bytes / slot_bytes, 0, fm_clamp(rows * tiling->kv_tiles, 0, 1 << 30));

  layout.sizes = after(0, layout.slices, sizeof(unsigned long long));
  layout.order = after(layout.sizes, rows, sizeof(fm_row_size));
  layout.runs = after(layout.order, rows, sizeof(fm_ranked_row));
  layout.pool = after(layout.runs, rows * layout.runs_per_row, sizeof(fm_run));
  layout.bytes = after(layout.pool, layout.slots, (size_t)slot_bytes);
  return layout;
}

int fm_launch_tile_queries(const fm_recipe *recipe, const fm_shape *shape) {
  return fm_tiling_of(recipe, shape).tile_queries;
}

size_t fm_launch_plan_size(const fm_recipe *recipe, const fm_shape *shape) {
  fm_tiling tiling = fm_tiling_of(recipe, shape);
  return fm_plan_layout_of(recipe, shape, &tiling).bytes;
}

size_t fm_launch_workspace_size(const fm_recipe *recipe, const fm_shape *shape, bool has_plan) {
  size_t plan = fm_launch_plan_size(recipe, shape);
  return plan ? FM_COUNTER_BYTES + (has_plan ? 0 : plan) : 0;
}
