/* The forward pass's launch.
 * Standalone: ahead-of-time output includes this file. */
#include <inttypes.h>

#include "runtime/launch_merge.h"
#include "runtime/launch_parts.h"

static fm_status check_vectors(const char *name, const fm_tensor *tensor, fm_fault *fault) {
  if (fm_is_mappable(tensor)) return FM_OK;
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
  if (!call->gradients) return check_vectors("out", &call->out, fault);
  FM_TRY(check_vectors("dk", &call->gradients->dk, fault));
  return check_vectors("dv", &call->gradients->dv, fault);
}

fm_status fm_launch_plan(const fm_loaded *loaded, const fm_recipe *recipe, const fm_job *job,
                         void *plan, fm_fault *fault) {
  fm_geometry geometry;
  FM_TRY(fm_geometry_of(recipe, job, &geometry, fault));
  if (!geometry.layout.bytes) return FM_OK;
  return fm_enqueue_plan(loaded, recipe, job, &geometry, plan, fault);
}

static fm_pages pages_of(const fm_call *call) {
  const fm_tensor *table = &call->page_table;
  if (!table->rank) return (fm_pages){0};
  return (fm_pages){table->data, table->strides[0], table->strides[1], (int)call->k.sizes[2],
                    (int)call->k.sizes[0]};
}

/* The most keys that never straddle a page. */
static int box_rows(const fm_recipe *recipe, const fm_pages *pages) {
  int rows = recipe->tile_kv;
  for (int other = pages->table ? pages->size : 0; other;) {
    int rest = rows % other;
    rows = other;
    other = rest;
  }
  return rows;
}

static fm_status encode_forward_maps(const fm_driver *driver, const fm_recipe *recipe,
                                     const fm_call *call, const fm_forward_args *args,
                                     fm_tensor_maps *maps, fm_fault *fault) {
  FM_TRY(fm_encode_map(driver, recipe, &call->q, args->problem.tile_queries,
                       args->schedule.packed_heads, &maps->q, fault));
  FM_TRY(fm_encode_map(driver, recipe, &call->k, args->box_rows, 1, &maps->k, fault));
  return fm_encode_map(driver, recipe, &call->v, args->box_rows, 1, &maps->v, fault);
}

/* The f32 results of every split: like `whole`, contiguous, with the split as a first dimension. */
static fm_tensor partial_results(void *memory, int64_t splits, const fm_tensor *whole, int rank) {
  fm_tensor parts = {.data = memory, .dtype = FM_F32, .rank = rank + 1, .sizes = {splits}};
  int64_t stride = 1;
  for (int i = rank; i >= 0; --i) {
    if (i) parts.sizes[i] = whole->sizes[i - 1];
    parts.strides[i] = stride;
    stride *= parts.sizes[i];
  }
  return parts;
}

static fm_view first_split(const fm_tensor *parts) {
  fm_tensor first = {.data = parts->data, .dtype = FM_F32, .rank = parts->rank - 1};
  for (int i = 0; i < first.rank; ++i) {
    first.sizes[i] = parts->sizes[i + 1];
    first.strides[i] = parts->strides[i + 1];
  }
  return fm_view_of(&first);
}

fm_status fm_launch_forward(const fm_loaded *loaded, const fm_recipe *recipe, const fm_job *job,
                            const void *plan, fm_fault *fault) {
  const fm_call *call = job->call;
  FM_TRY(fm_launch_check_layout((fm_backend)recipe->backend, call, fault));
  fm_geometry geometry;
  FM_TRY(fm_geometry_of(recipe, job, &geometry, fault));
  if (!geometry.tiling.units || !geometry.tiling.rows) return FM_OK;
  fm_workspace_layout workspace = fm_workspace_layout_of(recipe, &job->shape, &geometry.tiling,
                                                         plan ? 0 : geometry.layout.bytes);
  FM_TRY(fm_check_workspace(call, workspace.bytes, fault));

  fm_forward_args args = fm_forward_args_of(call);
  args.problem = geometry.problem;
  args.schedule = fm_schedule_of(&loaded->device, recipe, &job->shape, &geometry.tiling);
  args.pages = pages_of(call);
  args.box_rows = box_rows(recipe, &args.pages);

  /* The portable kernel has a block for each item, and takes no maps. */
  fm_grid grid = {args.schedule.items, recipe->threads, recipe->shared_bytes};
  fm_tensor_maps maps = {0};
  if (recipe->backend == FM_BACKEND_HOPPER) {
    grid.blocks = fm_clamp(grid.blocks, 1, loaded->device.multiprocessors);
    if (job->shape.kv_len)
      FM_TRY(encode_forward_maps(loaded->driver, recipe, call, &args, &maps, fault));
  }
  char *memory = args.claims = call->workspace;
  if (fm_recipe_has_plan(recipe)) {
    args.plan = fm_plan_view_of(&geometry.layout, plan ? plan : memory + workspace.plan);
    if (!plan)
      FM_TRY(fm_enqueue_plan(loaded, recipe, job, &geometry, memory + workspace.plan, fault));
  }
  void *arguments[] = {&args, (void *)job->words, &maps};
  if (!recipe->splits) {
    return fm_enqueue_kernel(loaded, recipe, loaded->forward, grid, call->stream, arguments, fault);
  }
  int64_t splits = args.schedule.splits.value;
  fm_tensor outs = partial_results(memory + workspace.partial_out, splits, &call->out, 4);
  fm_tensor lses = partial_results(memory + workspace.partial_lse, splits, &call->out, 3);
  args.out = first_split(&outs);
  args.lse = first_split(&lses);
  args.split_rows = lses.strides[0];
  FM_TRY(fm_enqueue_kernel(loaded, recipe, loaded->forward, grid, call->stream, arguments, fault));
  return fm_launch_merge_splits(loaded, recipe->arch, &outs, &lses, job, fault);
}
