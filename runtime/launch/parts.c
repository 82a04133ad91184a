#include "runtime/launch/parts.h"

#include "runtime/launch/splits/even_splits.h"
#include "templates/mod/dropout_bits.h"

enum {
  TAIL_WAVES = 4,      /* of work tiles sorted by length, to even out the end of the grid */
  MOST_PLAN_WAVES = 4, /* of blocks, most of them idle, where one sequence may hold most rows */
  PLAN_BLOCK_TILES = 2048,
};

bool fm_has_vectors(const fm_tensor *tensor) {
  int64_t step = FM_VECTOR_BYTES / (int64_t)fm_dtype_size((fm_dtype)tensor->dtype);
  bool aligned = (uintptr_t)tensor->data % FM_VECTOR_BYTES == 0 && tensor->strides[3] == 1;
  for (int i = 0; i < 3; ++i)
    aligned &= tensor->sizes[i] == 1 || !(tensor->strides[i] & (step - 1));
  return aligned;
}

fm_view fm_view_of(const fm_tensor *tensor) {
  if (!tensor->rank) return (fm_view){0};
  bool has_columns = tensor->rank > 3;
  return (fm_view){.data = tensor->data,
                   .batch_stride = tensor->sizes[0] == 1 ? 0 : tensor->strides[0],
                   .head_stride = tensor->strides[1],
                   .row_stride = tensor->strides[2],
                   .column_stride = has_columns ? tensor->strides[3] : 0,
                   .vectors = has_columns && fm_has_vectors(tensor)};
}

fm_scales fm_scales_of(const fm_tensor *scales) {
  if (!scales->rank) return (fm_scales){0};
  int64_t strides[3] = {0};
  for (int i = 0; i < scales->rank; i++)
    strides[scales->rank == 1 ? 1 : i] = scales->sizes[i] == 1 ? 0 : scales->strides[i];
  return (fm_scales){scales->data, strides[0], strides[1], strides[2],
                     .per_token = scales->rank == 3};
}

fm_forward_args fm_forward_args_of(const fm_call *call) {
  const fm_dropout *dropout = &call->dropout;
  return (fm_forward_args){
      .q = fm_view_of(&call->q),
      .k = fm_view_of(&call->k),
      .v = fm_view_of(&call->v),
      .out = fm_view_of(&call->out),
      .lse = fm_view_of(&call->lse),
      .max_scores = fm_view_of(&call->max_scores),
      .q_scale = fm_scales_of(&call->q_scale),
      .k_scale = fm_scales_of(&call->k_scale),
      .v_scale = fm_scales_of(&call->v_scale),
      .use_sink = !(call->flags & FM_CALL_NO_SINK),
      .dropout = {dropout->seed, dropout->offset, (const unsigned long long *)dropout->device_seed,
                  (const unsigned long long *)dropout->device_offset,
                  fm_dropout_threshold(dropout->probability),
                  (float)fm_dropout_scale(dropout->probability)}};
}

fm_status fm_check_workspace(const fm_call *call, size_t needed, fm_fault *fault) {
  size_t given = call->workspace ? call->workspace_size : 0;
  if (given < needed) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "workspace has %zu bytes, but this call needs %zu; see fm_workspace_size", given,
                   needed);
  }
  if (needed && (uintptr_t)call->workspace % FM_VECTOR_BYTES) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "workspace must be aligned to 16 bytes");
  }
  return FM_OK;
}

fm_pages fm_pages_of(const fm_tensor *table, const fm_tensor *pool) {
  if (!table->rank) return (fm_pages){0};
  return (fm_pages){table->data, table->strides[0], table->strides[1], (int)pool->sizes[2],
                    (int)pool->sizes[0]};
}

fm_extent_args fm_extent_args_of(const fm_extent *extent, int packed_rows) {
  return (fm_extent_args){.starts = extent->starts,
                          .lengths = extent->lengths,
                          .positions = extent->positions,
                          .global_lengths = extent->global_lengths,
                          .packed_rows = packed_rows,
                          .position = extent->position,
                          .global_length = extent->global_length};
}

fm_problem fm_problem_of(const fm_job *job) {
  const fm_shape *shape = &job->shape;
  return (fm_problem){.batch = shape->batch,
                      .heads = shape->heads,
                      .kv_heads = shape->kv_heads,
                      .q_len = shape->q_len,
                      .kv_len = shape->kv_len,
                      .scale = job->scale,
                      .queries_at_end = (job->call->flags & FM_CALL_QUERIES_AT_END) != 0,
                      .queries = fm_extent_args_of(&job->call->queries, shape->packed_queries),
                      .keys = fm_extent_args_of(&job->call->keys, shape->packed_keys)};
}

fm_status fm_geometry_of(const fm_launch_config *config, const fm_job *job, fm_geometry *geometry,
                         fm_fault *fault) {
  const fm_shape *shape = &job->shape;
  fm_tiling tiling = geometry->tiling = fm_tiling_of(config, shape);
  int64_t splits = fm_even_split_count(config, shape, &tiling, INT32_MAX);
  if (tiling.rows && tiling.head_groups > INT32_MAX / tiling.rows / splits) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "the call makes more than 2^31 rows of tiles");
  }
  geometry->layout = fm_plan_layout_of(config, shape, &tiling);
  geometry->problem = fm_problem_of(job);
  geometry->problem.tile_queries = tiling.tile_queries;
  geometry->problem.rows = (int)tiling.rows;
  geometry->problem.shares_rows = tiling.shares_rows;
  return FM_OK;
}

fm_plan_view fm_plan_view_of(const fm_plan_layout *layout, const void *plan) {
  if (!layout->bytes) return (fm_plan_view){0};
  char *bytes = (char *)plan;
  return (fm_plan_view){(void *)bytes,
                        (void *)(bytes + layout->sizes),
                        (void *)(bytes + layout->order),
                        (void *)(bytes + layout->runs),
                        (void *)(bytes + layout->pool),
                        (int)layout->slices,
                        (int)layout->runs_per_row};
}

/* One wave of blocks, with the same number of rows in each as far as that goes. */
static int64_t blocks_per_slice(const fm_device *device, const fm_geometry *geometry) {
  int64_t slices = geometry->layout.slices;
  int64_t rows = fm_divide_up(geometry->problem.q_len, geometry->tiling.tile_queries);
  int64_t blocks = device->multiprocessors / slices;
  if (geometry->tiling.shares_rows) {
    blocks = fm_clamp(rows * geometry->tiling.kv_tiles / PLAN_BLOCK_TILES, blocks,
                      (int64_t)MOST_PLAN_WAVES * device->multiprocessors / slices);
  }
  return fm_divide_up(rows, fm_divide_up(rows, fm_clamp(blocks, 1, rows)));
}

static fm_bounds_view bounds_view_of(const fm_job *job, const fm_plan_layout *layout, void *plan) {
  if (!(job->features & FM_FEATURE_TOLERANCE)) return (fm_bounds_view){0};
  return (fm_bounds_view){(void *)((char *)plan + layout->bounds), (unsigned)layout->bounded_tiles,
                          job->call->tolerance};
}

fm_status fm_enqueue_bounds(const fm_loaded *loaded, const fm_launch_config *config,
                            const fm_job *job, const fm_geometry *geometry, void *plan,
                            fm_fault *fault) {
  const fm_plan_layout *layout = &geometry->layout;
  const fm_call *call = job->call;
  if (!(job->features & FM_FEATURE_TOLERANCE) || !job->shape.kv_len) return FM_OK;
  if (layout->bounded_tiles > INT32_MAX / layout->slices)
    return FM_FAIL(fault, FM_ERROR_LIMIT, "the call makes more than 2^31 tiles");
  fm_bounds_args args = {.problem = geometry->problem,
                         .bounds = bounds_view_of(job, layout, plan),
                         .q = fm_view_of(&call->q),
                         .k = fm_view_of(&call->k),
                         .lse = fm_view_of(&call->lse),
                         .pages = fm_pages_of(&call->page_table, &call->k),
                         .counts_sink = !(call->flags & FM_CALL_NO_SINK)};
  fm_kernel_launch step = {loaded->bound,
                           {layout->slices * layout->bounded_tiles, FM_BOUND_THREADS, 0},
                           {&args, (void *)job->words}};
  return fm_enqueue_kernel(loaded->driver, config->spec.arch, &step, call->stream, fault);
}

fm_kernel_launch fm_plan_launch(const fm_loaded *loaded, int arch, const fm_job *job,
                                const fm_geometry *geometry, void *plan, fm_plan_args *args) {
  const fm_plan_layout *layout = &geometry->layout;
  *args = (fm_plan_args){.problem = geometry->problem,
                         .plan = fm_plan_view_of(layout, plan),
                         .blocks_per_slice = (int)blocks_per_slice(&loaded->device, geometry),
                         .slots_per_256_rows = (int)(layout->slots * 256 / layout->rows),
                         .packed_heads = geometry->tiling.packed_heads,
                         .bounds = bounds_view_of(job, layout, plan)};
  fm_grid grid = {layout->slices * args->blocks_per_slice, FM_PLAN_THREADS, 0};
  if (grid.blocks <= loaded->device.multiprocessors)
    grid.shared_bytes = fm_plan_spacer_bytes(arch, &loaded->device);
  return (fm_kernel_launch){loaded->plan, grid, {args, (void *)job->words}};
}

fm_status fm_enqueue_plan(const fm_loaded *loaded, const fm_launch_config *config,
                          const fm_job *job, const fm_geometry *geometry, void *plan,
                          fm_fault *fault) {
  FM_TRY(fm_enqueue_bounds(loaded, config, job, geometry, plan, fault));
  fm_plan_args args;
  fm_kernel_launch step = fm_plan_launch(loaded, config->spec.arch, job, geometry, plan, &args);
  return fm_enqueue_kernel(loaded->driver, config->spec.arch, &step, job->call->stream, fault);
}

fm_index_divisor fm_index_divisor_of(int64_t value) {
  unsigned shift = 31;
  while ((int64_t)1 << (shift - 31) < value) ++shift;
  return (fm_index_divisor){(unsigned)value, (unsigned)fm_divide_up((int64_t)1 << shift, value),
                            shift};
}

fm_schedule fm_schedule_of(const fm_device *device, const fm_launch_config *config,
                           const fm_shape *shape, const fm_tiling *tiling) {
  int64_t streams = tiling->head_groups / tiling->groups_per_kv_head;
  int64_t keys = tiling->shares_rows && shape->packed_keys ? shape->packed_keys : shape->kv_len;
  int64_t stream_bytes =
      fm_spec_kv_bytes(&config->spec) * keys * (config->spec.head_dim + config->spec.value_dim);
  int64_t wanted =
      fm_divide_up((int64_t)TAIL_WAVES * device->multiprocessors * config->resident_blocks,
                   tiling->rows * tiling->groups_per_kv_head);
  int64_t cached = device->l2_bytes / 3L * 2 / (stream_bytes + 1);
  bool uneven = (config->has_mask || fm_config_has_plan(config)) && !config->owns_dq;
  int64_t tail = uneven ? fm_clamp(fm_clamp(wanted, 1, cached), 1, streams) : 1;
  int64_t splits = fm_even_split_count(config, shape, tiling, device->multiprocessors);
  return (fm_schedule){
      .work_tiles = (unsigned)(tiling->head_groups * tiling->rows * splits),
      .groups_per_kv_head = fm_index_divisor_of(tiling->groups_per_kv_head),
      .rows_per_kv_head = fm_index_divisor_of(tiling->rows * tiling->groups_per_kv_head),
      .kv_heads = fm_index_divisor_of(shape->kv_heads),
      .tail_first_group = (unsigned)((streams - tail) * tiling->groups_per_kv_head),
      .tail_groups = fm_index_divisor_of(tail * tiling->groups_per_kv_head),
      .packed_heads = tiling->packed_heads,
      .group = shape->heads / shape->kv_heads,
      .splits = fm_index_divisor_of(splits)};
}
