#include "runtime/launch/splits/stream_k.h"

#include "runtime/launch/splits/merge.h"

enum {
  MOST_MULTIPROCESSORS = 192, /* that a workspace has room for */
  MOST_ROUNDS = 4,
  WORK_TILES_PER_ROUND = 256,
  MERGE_WAVES = 2,
  /* A part with more rows than this costs as much to write and merge as a tile does to read. */
  FEW_ROWS = 32,
};

/* The share of the blocks that it is worth leaving idle so that an even batch needs no merging. */
static const double MOST_IDLE = 0.06;

static int64_t work_tiles_of(const fm_tiling *tiling) { return tiling->head_groups * tiling->rows; }

/* No line of the call's tiles is longer. */
static double longest_line(const fm_tiling *tiling) {
  return (double)tiling->head_groups * (double)tiling->rows * (double)(tiling->kv_tiles + 1);
}

/* Rounds keep K and V in L2, which matters only where several rows of tiles read them. */
static int64_t most_rounds(const fm_launch_config *config, const fm_tiling *tiling) {
  if (config->tile_q <= FM_MOST_DECODE_ROWS || tiling->rows == 1) return 1;
  return fm_clamp(work_tiles_of(tiling) / WORK_TILES_PER_ROUND, 1, MOST_ROUNDS);
}

static int64_t most_blocks(const fm_launch_config *config, const fm_tiling *tiling,
                           int multiprocessors) {
  int64_t blocks = fm_clamp(multiprocessors, 1, MOST_MULTIPROCESSORS) * config->resident_blocks;
  return longest_line(tiling) < (double)blocks ? (int64_t)longest_line(tiling) : blocks;
}

static int64_t tile_rows(const fm_shape *shape, const fm_tiling *tiling) {
  return tiling->packed_heads * fm_clamp(shape->q_len, 1, tiling->tile_queries);
}

static int64_t split_tiles(const fm_launch_config *config, const fm_shape *shape) {
  return fm_divide_up(shape->split_keys, config->tile_kv);
}

/* fm_stream_k's slot_rows. */
static int64_t slot_rows(const fm_launch_config *config, const fm_shape *shape,
                         const fm_tiling *tiling) {
  if (!shape->split_keys) return tile_rows(shape, tiling);
  int64_t parts = fm_divide_up(tiling->kv_tiles, split_tiles(config, shape));
  return parts > 1 ? fm_clamp(parts * shape->q_len, 0, FM_FIXED_SPLIT_ROWS) : 0;
}

static int64_t cut_count(const fm_launch_config *config, const fm_shape *shape,
                         const fm_tiling *tiling, int64_t blocks) {
  return shape->split_keys ? work_tiles_of(tiling) : blocks * most_rounds(config, tiling);
}

static int64_t partial_rows(const fm_launch_config *config, const fm_shape *shape,
                            const fm_tiling *tiling) {
  int64_t shares = most_blocks(config, tiling, INT32_MAX) * most_rounds(config, tiling);
  int64_t slots = shape->split_keys ? (int64_t)shape->batch * shape->heads : 2 * shares;
  return fm_clamp(slots, 0, UINT32_MAX) * slot_rows(config, shape, tiling);
}

fm_parts_layout fm_stream_k_layout(const fm_launch_config *config, const fm_shape *shape,
                                   const fm_tiling *tiling, size_t start) {
  if (longest_line(tiling) > (double)INT64_MAX / 2) return (fm_parts_layout){.end = start};
  int64_t cuts = cut_count(config, shape, tiling, most_blocks(config, tiling, INT32_MAX));
  int64_t rows = partial_rows(config, shape, tiling);
  fm_parts_layout layout = {.cuts = start, .weights = fm_after(start, cuts, sizeof(fm_cut))};
  layout.sums = fm_after(layout.weights, rows, sizeof(fm_row_weight));
  size_t pitch = (size_t)FM_PARTIAL_PITCH(config->spec.value_dim);
  layout.end = fm_after(layout.sums, rows, pitch * sizeof(float));
  return layout;
}

/* Nearly all the blocks that fit. If they go evenly into the work tiles, or the reverse, the shares
 * of an even batch end where its work tiles do. If the head groups go evenly into them, those with
 * the same keys read them together. */
static int64_t block_count(const fm_tiling *tiling, int64_t most, int64_t groups) {
  if (tiling->rows > 1) return most;
  int64_t work_tiles = work_tiles_of(tiling), least = (int64_t)((double)most * (1 - MOST_IDLE)) + 1;
  int64_t blocks =
      work_tiles <= most ? most - most % work_tiles : work_tiles / fm_divide_up(work_tiles, most);
  if (blocks >= least && (work_tiles <= most || work_tiles % blocks == 0)) return blocks;
  blocks = most - most % groups;
  return blocks >= least ? blocks : most;
}

fm_kernel_launch fm_merge_cuts_launch(const fm_loaded *loaded, const fm_call *call,
                                      const fm_forward_args *args, int64_t cuts, int64_t rows,
                                      fm_merge_cuts_args *merge_args) {
  int64_t tasks = rows * fm_divide_up(call->v.sizes[3], FM_MERGE_COLUMNS);
  int64_t blocks_per_cut = fm_clamp(
      (int64_t)MERGE_WAVES * FM_MERGE_RESIDENT_BLOCKS * loaded->device.multiprocessors / cuts, 1,
      fm_divide_up(tasks, FM_MERGE_THREADS));
  *merge_args = (fm_merge_cuts_args){.target = fm_merge_target_of(&call->out, &call->lse, 0),
                                     .cuts = args->stream_k.cuts,
                                     .weights = args->stream_k.weights,
                                     .sums = args->stream_k.sums,
                                     .blocks_per_cut = (unsigned)blocks_per_cut,
                                     .max_scores = args->max_scores};
  return (fm_kernel_launch){
      loaded->merge, {cuts * blocks_per_cut, FM_MERGE_THREADS, 0}, {merge_args}};
}

fm_status fm_stream_k_prepare(const fm_loaded *loaded, const fm_launch_config *config,
                              const fm_job *job, const fm_tiling *tiling, size_t start,
                              fm_forward_args *args, fm_grid *grid, fm_merge_cuts_args *merge_args,
                              fm_kernel_launch *merge, fm_fault *fault) {
  const fm_shape *shape = &job->shape;
  if (!fm_stream_k_can_count(tiling) || partial_rows(config, shape, tiling) > UINT32_MAX) {
    return FM_FAIL(fault, FM_ERROR_LIMIT,
                   "the call may make more than 2^32 tiles, which a kernel that splits its keys "
                   "cannot share out; set max_length, or leave split_keys at 0");
  }
  int multiprocessors = loaded->device.multiprocessors;
  int64_t groups = shape->kv_heads * tiling->groups_per_kv_head;
  int64_t per_group = work_tiles_of(tiling) / groups, rows = tile_rows(shape, tiling);
  bool groups_differ = config->has_mask && config->mask_uses_head;
  grid->blocks = block_count(tiling, most_blocks(config, tiling, multiprocessors), groups);

  fm_parts_layout layout = fm_stream_k_layout(config, shape, tiling, start);
  char *memory = job->call->workspace;
  args->schedule.split_tiles = (int)split_tiles(config, shape);
  args->stream_k =
      (fm_stream_k){.cuts = (void *)(memory + layout.cuts),
                    .weights = (void *)(memory + layout.weights),
                    .sums = (void *)(memory + layout.sums),
                    .work_tiles_per_group = fm_index_divisor_of(per_group),
                    .rows = fm_index_divisor_of(tiling->rows),
                    .period = (unsigned)(groups_differ ? per_group * groups : per_group),
                    .periods = groups_differ ? 1 : (unsigned)groups,
                    .most_rounds = (unsigned)most_rounds(config, tiling),
                    .least_share_log2 = rows > FEW_ROWS,
                    .slot_rows = (unsigned)slot_rows(config, shape, tiling)};

  int64_t cuts = cut_count(config, shape, tiling, grid->blocks);
  *merge = fm_merge_cuts_launch(loaded, job->call, args, cuts, rows, merge_args);
  return FM_OK;
}
