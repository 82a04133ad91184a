#include "runtime/launch.h"

#include <inttypes.h>

#include "runtime/launch_layout.h"

/* Values of the Driver API's enums. */
enum {
  ATTRIBUTE_PROGRAMMATIC_SERIALIZATION = 6,
  MAP_UINT16 = 1,
  MAP_SWIZZLE_128B = 3,
  MAP_L2_PROMOTION_128B = 2,
};

enum {
  VECTOR_BYTES = 16,
  FIRST_ARCH_WITH_OVERLAP = 90,
  TAIL_WAVES = 4, /* of items sorted by length, to even out the end of the grid */
};

static int element_bytes(const fm_tensor *tensor) { return tensor->dtype == FM_F32 ? 4 : 2; }

/* fm_view's `vectors`. */
static bool has_vectors(const fm_tensor *tensor) {
  bool aligned = (uintptr_t)tensor->data % VECTOR_BYTES == 0 && tensor->strides[3] == 1;
  for (int i = 0; i < 3; ++i) {
    aligned &=
        tensor->sizes[i] == 1 || tensor->strides[i] % (VECTOR_BYTES / element_bytes(tensor)) == 0;
  }
  return aligned;
}

static fm_status check_vectors(const char *name, const fm_tensor *tensor, fm_fault *fault) {
  const int64_t largest_stride = (int64_t)1 << 39;
  if (!tensor->sizes[0] || !tensor->sizes[1] || !tensor->sizes[2]) return FM_OK;
  bool fits = has_vectors(tensor);
  for (int i = 0; i < 3; ++i) {
    int64_t stride = tensor->strides[i];
    fits &= tensor->sizes[i] == 1 || (stride >= 0 && stride < largest_stride);
  }
  if (fits) return FM_OK;
  return FM_FAIL(
      fault, FM_ERROR_UNSUPPORTED,
      "the Hopper template needs %s aligned to 16 bytes, with a last stride of 1 and the "
      "others non-negative multiples of 8; it is at %p with strides [%" PRId64 ", %" PRId64
      ", %" PRId64 ", %" PRId64 "]",
      name, tensor->data, tensor->strides[0], tensor->strides[1], tensor->strides[2],
      tensor->strides[3]);
}

fm_status fm_launch_check_layout(fm_backend backend, const fm_call *call, fm_fault *fault) {
  if (backend != FM_BACKEND_HOPPER) return FM_OK;
  FM_TRY(check_vectors("q", &call->q, fault));
  FM_TRY(check_vectors("k", &call->k, fault));
  FM_TRY(check_vectors("v", &call->v, fault));
  return check_vectors("out", &call->out, fault);
}

static fm_status enqueue(const fm_loaded *loaded, const fm_recipe *recipe, void *function,
                         int64_t blocks, int threads, int shared_bytes, void *stream,
                         void **arguments, fm_fault *fault) {
  /* Lets the kernel's prologue overlap the end of the kernel before it. A kernel built for an
   * older architecture lacks the wait that this needs, whatever GPU runs it. */
  fm_cu_launch_attribute overlap = {.id = ATTRIBUTE_PROGRAMMATIC_SERIALIZATION, .value.flag = 1};
  fm_cu_launch_config config = {.grid = {(unsigned)blocks, 1, 1},
                                .block = {(unsigned)threads, 1, 1},
                                .shared_bytes = (unsigned)shared_bytes,
                                .stream = stream,
                                .attributes = &overlap,
                                .attribute_count = recipe->arch >= FIRST_ARCH_WITH_OVERLAP};
  fm_cu_result result = loaded->driver->cuLaunchKernelEx(&config, function, arguments, NULL);
  return result ? fm_driver_check(loaded->driver, result, "cuLaunchKernelEx", fault) : FM_OK;
}

/* What the two kernels of a launch have in common. */
typedef struct geometry {
  fm_tiling tiling;
  fm_plan_layout layout;
  fm_problem problem;
} geometry;

static fm_status measure(const fm_recipe *recipe, const fm_job *job, geometry *found,
                         fm_fault *fault) {
  const fm_shape *shape = &job->shape;
  fm_tiling tiling = found->tiling = fm_tiling_of(recipe, shape);
  if (tiling.rows && tiling.units > INT32_MAX / tiling.rows) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "q has more than 2^31 tiles of %d queries",
                   tiling.tile_queries);
  }
  found->layout = fm_plan_layout_of(recipe, shape, &tiling);
  found->problem = (fm_problem){shape->batch,  shape->heads, shape->kv_heads,     shape->q_len,
                                shape->kv_len, job->scale,   tiling.tile_queries, (int)tiling.rows};
  return FM_OK;
}

static fm_plan_view view_plan(const fm_plan_layout *layout, const void *plan) {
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

static fm_status enqueue_plan(const fm_loaded *loaded, const fm_recipe *recipe, const fm_job *job,
                              const geometry *sizes, void *plan, void *claimed, fm_fault *fault) {
  int64_t slices = sizes->layout.slices, rows = sizes->tiling.rows;
  /* One wave of blocks, with the same number of rows in each as far as that goes. */
  int64_t rows_per_block =
      fm_divide_up(rows, fm_clamp(loaded->device.multiprocessors / slices, 1, rows));
  int64_t blocks_per_slice = fm_divide_up(rows, rows_per_block);
  int64_t blocks = slices * blocks_per_slice;
  fm_plan_args args = {sizes->problem, view_plan(&sizes->layout, plan), claimed,
                       (int)blocks_per_slice, (int)(sizes->layout.slots / blocks)};
  void *arguments[] = {&args, (void *)job->words};
  return enqueue(loaded, recipe, loaded->plan, blocks, FM_PLAN_THREADS, 0, job->call->stream,
                 arguments, fault);
}

fm_status fm_launch_plan(const fm_loaded *loaded, const fm_recipe *recipe, const fm_job *job,
                         void *plan, fm_fault *fault) {
  geometry sizes;
  FM_TRY(measure(recipe, job, &sizes, fault));
  return sizes.layout.bytes ? enqueue_plan(loaded, recipe, job, &sizes, plan, NULL, fault) : FM_OK;
}

static fm_schedule make_schedule(const fm_device *device, const fm_recipe *recipe,
                                 const fm_shape *shape, const fm_tiling *tiling) {
  int64_t streams = (int64_t)shape->batch * shape->kv_heads;
  int64_t stream_bytes =
      (recipe->dtype == FM_F32 ? 4L : 2L) * shape->kv_len * (recipe->head_dim + recipe->value_dim);
  int64_t wanted =
      fm_divide_up((int64_t)TAIL_WAVES * device->multiprocessors * recipe->resident_blocks,
                   tiling->rows * tiling->units_per_kv_head);
  int64_t cached = device->l2_bytes / 3L * 2 / (stream_bytes + 1);
  int64_t tail = recipe->has_mask ? fm_clamp(fm_clamp(wanted, 1, cached), 1, streams) : 1;
  return (fm_schedule){.items = (unsigned)(tiling->units * tiling->rows),
                       .units_per_kv_head = (unsigned)tiling->units_per_kv_head,
                       .tail_first_unit = (unsigned)((streams - tail) * tiling->units_per_kv_head),
                       .tail_units = (unsigned)(tail * tiling->units_per_kv_head),
                       .packed_heads = tiling->packed_heads,
                       .group = shape->heads / shape->kv_heads};
}

static fm_view view_tensor(const fm_tensor *tensor) {
  if (!tensor->rank) return (fm_view){0};
  bool has_columns = tensor->rank > 3;
  return (fm_view){.data = tensor->data,
                   .batch_stride = tensor->strides[0],
                   .head_stride = tensor->strides[1],
                   .row_stride = tensor->strides[2],
                   .column_stride = has_columns ? tensor->strides[3] : 0,
                   .vectors = has_columns && has_vectors(tensor)};
}

static fm_status encode_map(const fm_driver *driver, const fm_tensor *tensor, int rows, int heads,
                            fm_tensor_map *map, fm_fault *fault) {
  uint64_t sizes[4], strides[3];
  for (int i = 0; i < 4; ++i) sizes[i] = (uint64_t)tensor->sizes[3 - i];
  for (int i = 0; i < 3; ++i) {
    /* The stride of a lone element may be anything, but TMA checks it all the same. */
    strides[i] = sizes[i + 1] == 1 ? VECTOR_BYTES : 2 * (uint64_t)tensor->strides[2 - i];
  }
  const uint32_t box[] = {FM_TMA_COLUMNS, (uint32_t)rows, (uint32_t)heads, 1},
                 steps[] = {1, 1, 1, 1};
  fm_cu_result result =
      driver->cuTensorMapEncodeTiled(map, MAP_UINT16, 4, tensor->data, sizes, strides, box, steps,
                                     0, MAP_SWIZZLE_128B, MAP_L2_PROMOTION_128B, 0);
  return result ? fm_driver_check(driver, result, "cuTensorMapEncodeTiled", fault) : FM_OK;
}

static fm_status encode_maps(const fm_driver *driver, const fm_recipe *recipe, const fm_call *call,
                             const fm_tiling *tiling, fm_tensor_maps *maps, fm_fault *fault) {
  FM_TRY(encode_map(driver, &call->q, tiling->tile_queries, tiling->packed_heads, &maps->q, fault));
  FM_TRY(encode_map(driver, &call->k, recipe->tile_kv, 1, &maps->k, fault));
  return encode_map(driver, &call->v, recipe->tile_kv, 1, &maps->v, fault);
}

/* Readies the plan and the counter that a masked kernel reads. */
static fm_status prepare_mask(const fm_loaded *loaded, const fm_recipe *recipe, const fm_job *job,
                              const geometry *sizes, const void *plan, fm_forward_args *args,
                              fm_fault *fault) {
  const fm_call *call = job->call;
  size_t needed = FM_COUNTER_BYTES + (plan ? 0 : sizes->layout.bytes);
  size_t given = call->workspace ? call->workspace_size : 0;
  if (given < needed) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "workspace has %zu bytes, but this call needs %zu; see fm_workspace_size", given,
                   needed);
  }
  if ((uintptr_t)call->workspace % VECTOR_BYTES) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "workspace must be aligned to 16 bytes");
  }
  void *own_plan = (char *)call->workspace + FM_COUNTER_BYTES;
  args->claimed = call->workspace;
  args->plan = view_plan(&sizes->layout, plan ? plan : own_plan);
  if (!plan) return enqueue_plan(loaded, recipe, job, sizes, own_plan, args->claimed, fault);
  if (recipe->backend != FM_BACKEND_HOPPER) return FM_OK; /* only persistent blocks claim items */
  fm_cu_result result =
      loaded->driver->cuMemsetD32Async((uintptr_t)args->claimed, 0, 1, call->stream);
  return result ? fm_driver_check(loaded->driver, result, "cuMemsetD32Async", fault) : FM_OK;
}

fm_status fm_launch_forward(const fm_loaded *loaded, const fm_recipe *recipe, const fm_job *job,
                            const void *plan, fm_fault *fault) {
  const fm_call *call = job->call;
  FM_TRY(fm_launch_check_layout((fm_backend)recipe->backend, call, fault));
  geometry sizes;
  FM_TRY(measure(recipe, job, &sizes, fault));
  if (!sizes.tiling.units || !sizes.tiling.rows) return FM_OK;

  fm_forward_args args = {
      .problem = sizes.problem,
      .schedule = make_schedule(&loaded->device, recipe, &job->shape, &sizes.tiling),
      .q = view_tensor(&call->q),
      .k = view_tensor(&call->k),
      .v = view_tensor(&call->v),
      .out = view_tensor(&call->out),
      .lse = view_tensor(&call->lse),
      .use_sink = !(call->flags & FM_CALL_NO_SINK)};
  /* The portable kernel has a block for each item, and takes no maps. */
  int64_t blocks = args.schedule.items;
  fm_tensor_maps maps = {0};
  if (recipe->backend == FM_BACKEND_HOPPER) {
    blocks = fm_clamp(blocks, 1, loaded->device.multiprocessors);
    if (job->shape.kv_len) {
      FM_TRY(encode_maps(loaded->driver, recipe, call, &sizes.tiling, &maps, fault));
    }
  }
  if (recipe->has_mask) FM_TRY(prepare_mask(loaded, recipe, job, &sizes, plan, &args, fault));

  void *arguments[] = {&args, (void *)job->words, &maps};
  return enqueue(loaded, recipe, loaded->forward, blocks, recipe->threads, recipe->shared_bytes,
                 call->stream, arguments, fault);
}
