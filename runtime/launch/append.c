#include "runtime/launch/append.h"

#include <math.h>

#include "runtime/args/dtypes.h"
#include "runtime/launch/parts.h"
#include "templates/abi/append_arguments.h"

/* Whole vectors where every tensor has them, and the rotated columns start and end on one. */
static int task_width(const fm_append_job *job) {
  const fm_append_desc *desc = &job->desc;
  const fm_tensor *all[] = {&desc->q, &desc->q_out,   &desc->k, &desc->k_cache,
                            &desc->v, &desc->v_cache, NULL};
  int width = FM_VECTOR_BYTES / (int)fm_dtype_size((fm_dtype)desc->k.dtype);
  for (size_t i = 0; all[i]; i++) {
    if (all[i]->rank && (!fm_has_vectors(all[i]) || all[i]->sizes[3] % width)) return 1;
  }
  return desc->rotary_start % width || job->rotary_pairs % width ? 1 : width;
}

static fm_append_part part_of(const fm_tensor *from, const fm_tensor *to, const fm_tensor *scales,
                              int pairs, int width) {
  enum { WARP = 32 };
  if (!from->rank) return (fm_append_part){0};
  int64_t copied = from->data == to->data ? 0 : from->sizes[3] - 2L * pairs;
  int tasks = (int)((pairs + copied) / width), threads = scales->rank == 3 ? WARP : tasks;
  int64_t warps = fm_divide_up(threads * from->sizes[1], WARP);
  return (fm_append_part){.from = fm_view_of(from),
                          .to = fm_view_of(to),
                          .scales = fm_scales_of(scales),
                          .rotations = pairs / width,
                          .tasks_per_head = tasks,
                          .threads_per_head = threads,
                          .threads = (int)fm_clamp(warps * WARP, 0, FM_MAX_LENGTH),
                          .heads = (int)from->sizes[1],
                          .converts = from->dtype != to->dtype};
}

static fm_append_format format_of(int dtype) {
  switch (dtype) {
    case FM_BF16:
      return (fm_append_format){2, 7, 127, INFINITY};
    case FM_F16:
      return (fm_append_format){2, 10, 15, 65536};
    case FM_E4M3:
      return (fm_append_format){1, 3, 7, fm_largest_quantised(dtype)};
    case FM_E5M2:
      return (fm_append_format){1, 2, 15, fm_largest_quantised(dtype)};
    default:
      return (fm_append_format){1, 0, 0, fm_largest_quantised(dtype)};
  }
}

static fm_view table_view(const fm_tensor *table) {
  return (fm_view){table->data, .row_stride = table->strides[0],
                   .column_stride = table->strides[1]};
}

fm_status fm_launch_append(const fm_loaded *loaded, int arch, const fm_append_job *job,
                           fm_fault *fault) {
  const fm_append_desc *desc = &job->desc;
  const fm_tensor *positions = &desc->positions;
  int width = task_width(job), new_rows = (int)desc->k.sizes[2];
  fm_append_args args = {
      .q = part_of(&desc->q, &desc->q_out, &(fm_tensor){0}, job->rotary_pairs, width),
      .k = part_of(&desc->k, &desc->k_cache, &desc->k_scale, job->rotary_pairs, width),
      .v = part_of(&desc->v, &desc->v_cache, &desc->v_scale, 0, width),
      .format = format_of(desc->k_cache.dtype),
      .queries = fm_extent_args_of(&desc->queries, new_rows),
      .keys = fm_extent_args_of(&desc->keys, (int)desc->k_cache.sizes[2]),
      .pages = fm_pages_of(&desc->page_table, &desc->k_cache),
      .cos = table_view(&desc->cos),
      .sin = table_view(&desc->sin),
      .positions = {positions->rank ? positions->data : NULL, .batch_stride = positions->strides[0],
                    .row_stride = positions->strides[1]},
      .sequences = job->sequences,
      .new_rows = new_rows,
      .most_new = job->most_new,
      .capacity = job->capacity,
      .width = width,
      .rotary_start = desc->rotary_start,
      .rotary_pairs = job->rotary_pairs,
      .table_rows = job->rotary_pairs ? (int)desc->cos.sizes[0] : 1,
      .table_is_f32 = desc->cos.dtype == FM_F32,
      .table_is_bf16 = desc->cos.dtype == FM_BF16,
      .is_interleaved = (desc->flags & FM_APPEND_INTERLEAVED) != 0,
      .after_lengths = (desc->flags & FM_APPEND_AFTER_LENGTHS) != 0};
  int64_t tasks = (int64_t)args.q.threads + args.k.threads + args.v.threads,
          rows = desc->k.sizes[0] * new_rows;
  if (!tasks) return FM_OK;
  args.blocks_per_row = (int)fm_divide_up(tasks, FM_APPEND_THREADS);
  if (tasks >= FM_MAX_LENGTH || rows > INT32_MAX / args.blocks_per_row) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "there are too many new elements for one call");
  }
  fm_kernel_launch launch = {
      loaded->main, {rows * args.blocks_per_row, FM_APPEND_THREADS, 0}, {&args}};
  return fm_enqueue_kernel(loaded->driver, arch, &launch, desc->stream, fault);
}
