/* How a shape is cut into work, and where a plan's parts lie.
 * Standalone: ahead-of-time output includes this file and launch_layout.c. */
#ifndef FM_RUNTIME_LAUNCH_LAYOUT_H
#define FM_RUNTIME_LAUNCH_LAYOUT_H

#include "runtime/launch.h"
#include "templates/arguments.h"

static inline int64_t fm_divide_up(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

static inline int64_t fm_clamp(int64_t value, int64_t least, int64_t most) {
  if (value < least) value = least;
  return value > most ? most : value;
}

/* A workspace holds the counter of claimed items, then the launch's own plan. */
enum { FM_COUNTER_BYTES = 128 };

typedef struct fm_tiling {
  int packed_heads, tile_queries;
  int64_t units_per_kv_head, units;
  int64_t rows, kv_tiles;
} fm_tiling;

fm_tiling fm_tiling_of(const fm_recipe *recipe, const fm_shape *shape);

/* Offsets are in bytes. */
typedef struct fm_plan_layout {
  int64_t slices, runs_per_row, slots;
  size_t sizes, order, runs, pool, bytes;
} fm_plan_layout;

fm_plan_layout fm_plan_layout_of(const fm_recipe *recipe, const fm_shape *shape,
                                 const fm_tiling *tiling);

#endif
