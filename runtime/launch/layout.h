/* How a shape is cut into work, and where a plan's parts lie. */
#ifndef FM_RUNTIME_LAUNCH_LAYOUT_H
#define FM_RUNTIME_LAUNCH_LAYOUT_H

#include "base/integer.h"
#include "runtime/launch/launch.h"
#include "templates/abi/arguments.h"

/* The aligned offset that follows an array. Saturates, so that an absurd shape asks for more than
 * any device has. */
size_t fm_after(size_t offset, int64_t count, size_t element_bytes);

typedef struct fm_tiling {
  int packed_heads, tile_queries;
  int64_t groups_per_kv_head, head_groups;
  int64_t rows, kv_tiles;
  bool shares_rows; /* as in fm_problem; a head group then spans the whole batch */
} fm_tiling;

fm_tiling fm_tiling_of(const fm_launch_config *config, const fm_shape *shape);

/* Stream-K counts a call's tiles, and one more for each work tile, in 32 bits. */
static inline bool fm_stream_k_can_count(const fm_tiling *tiling) {
  double work_tiles = (double)tiling->head_groups * (double)tiling->rows;
  return work_tiles * (double)(tiling->kv_tiles + 1) < UINT32_MAX;
}

/* With no tiles to skip, a plan only deals a packed batch's shared rows out to its sequences. */
static inline bool fm_needs_plan(const fm_launch_config *config, const fm_tiling *tiling) {
  bool skips_tiles = config->has_mask && !config->scans_mask;
  return fm_config_has_plan(config) && (skips_tiles || tiling->shares_rows);
}

/* Offsets are in bytes. */
typedef struct fm_plan_layout {
  int64_t slices, rows, runs_per_row, slots; /* rows: over all slices */
  int64_t bounded_tiles;                     /* for each head of each sequence */
  size_t sizes, order, runs, pool, bounds, bytes;
} fm_plan_layout;

fm_plan_layout fm_plan_layout_of(const fm_launch_config *config, const fm_shape *shape,
                                 const fm_tiling *tiling);

#endif
