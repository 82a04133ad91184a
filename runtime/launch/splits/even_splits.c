#include "runtime/launch/splits/even_splits.h"

#include "runtime/launch/splits/merge.h"

enum {
  MOST_WORK_TILES = 1024,
  RAGGED_WAVES = 4, /* of work tiles, so that long sequences even out against short ones */
  LEAST_RAGGED_KEYS = 1024,
};

int64_t fm_even_split_count(const fm_launch_config *config, const fm_shape *shape,
                            const fm_tiling *tiling, int multiprocessors) {
  int64_t most = tiling->kv_tiles ? tiling->kv_tiles : 1;
  if (!config->splits || config->stream_k || !tiling->head_groups || !tiling->rows) return 1;
  if (shape->split_keys)
    return fm_divide_up(most, fm_divide_up(shape->split_keys, config->tile_kv));
  int64_t wave = fm_clamp((int64_t)multiprocessors * config->resident_blocks, 1, MOST_WORK_TILES);
  int64_t count = wave / tiling->head_groups / tiling->rows;
  if ((config->spec.features & FM_FEATURE_RAGGED) && shape->batch > 1) {
    int64_t work_tiles = fm_clamp(RAGGED_WAVES * wave, 1, MOST_WORK_TILES);
    count = fm_clamp(shape->kv_len / LEAST_RAGGED_KEYS, count,
                     work_tiles / tiling->head_groups / tiling->rows);
  }
  return fm_clamp(count, 1, most);
}

/* The sums start at `start`, and the weights at what this returns. */
static size_t lay_out(const fm_launch_config *config, const fm_shape *shape,
                      const fm_tiling *tiling, size_t start, size_t *end) {
  int64_t splits = fm_even_split_count(config, shape, tiling, MOST_WORK_TILES);
  int64_t queries =
      shape->packed_queries ? shape->packed_queries : (int64_t)shape->batch * shape->q_len;
  size_t parts = (size_t)splits * (size_t)shape->heads;
  size_t weights =
      fm_after(start, queries, fm_after(0, config->spec.value_dim, parts * sizeof(float)));
  *end = fm_after(weights, queries, parts * sizeof(fm_row_weight));
  return weights;
}

size_t fm_even_splits_end(const fm_launch_config *config, const fm_shape *shape,
                          const fm_tiling *tiling, size_t start) {
  size_t end = 0;
  lay_out(config, shape, tiling, start, &end);
  return end;
}

/* One split's contiguous part, with a row of `width` for each of out's. */
static fm_view partial_view(void *memory, const fm_tensor *out, int64_t width) {
  return (fm_view){.data = memory,
                   .batch_stride = out->sizes[0] == 1 ? 0 : out->sizes[1] * out->sizes[2] * width,
                   .head_stride = out->sizes[2] * width,
                   .row_stride = width,
                   .column_stride = 1};
}

fm_status fm_even_splits_prepare(const fm_loaded *loaded, const fm_launch_config *config,
                                 const fm_job *job, const fm_tiling *tiling, size_t start,
                                 fm_forward_args *args, fm_merge_splits_args *merge_args,
                                 fm_kernel_launch *merge, fm_fault *fault) {
  const fm_call *call = job->call;
  const fm_tensor *out = &call->out;
  char *memory = call->workspace;
  size_t end = 0, weights = lay_out(config, &job->shape, tiling, start, &end);
  int64_t splits = args->schedule.splits.value, blocks = 0;
  int64_t strips = fm_divide_up(out->sizes[3], (int64_t)FM_MERGE_TEAM * FM_MERGE_COLUMNS);
  FM_TRY(fm_count_merged_pieces(out, strips, &blocks, fault));
  args->schedule.split_tiles = (int)fm_divide_up(job->shape.split_keys, config->tile_kv);
  args->out = partial_view(memory + start, out, out->sizes[3]);
  args->lse = partial_view(memory + weights, out, 1);
  args->split_rows = blocks / strips;
  *merge_args = (fm_merge_splits_args){.target = fm_merge_target_of(out, &call->lse, splits),
                                       .sums = args->out.data,
                                       .weights = args->lse.data,
                                       .rows = args->split_rows,
                                       .starts = call->queries.starts,
                                       .sequences = job->shape.batch,
                                       .strips = (int)strips};
  int64_t threads = fm_clamp(32 * fm_divide_up(splits * FM_MERGE_TEAM, 32), 32, FM_MERGE_THREADS);
  *merge = (fm_kernel_launch){loaded->merge, {blocks, (int)threads, 0}, {merge_args}};
  return FM_OK;
}
