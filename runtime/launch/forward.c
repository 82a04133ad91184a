/* The forward pass's launch. */
#include <inttypes.h>

#include "runtime/launch/merge.h"
#include "runtime/launch/tensor_maps.h"

static fm_status check_vectors(const char *name, const fm_tensor *tensor, fm_fault *fault) {
  if (fm_is_mappable(tensor)) return FM_OK;
  return FM_FAIL(
      fault, FM_ERROR_UNSUPPORTED,
      "the Hopper template needs %s aligned to 16 bytes, with a last stride of 1 and the "
      "others non-negative multiples of 8, and with all its rows within 2^31 steps of one size; "
      "it is at %p with strides [%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "]",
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

fm_status fm_launch_plan(const fm_loaded *loaded, const fm_launch_config *config, const fm_job *job,
                         void *plan, fm_fault *fault) {
  fm_geometry geometry;
  FM_TRY(fm_geometry_of(config, job, &geometry, fault));
  if (!geometry.layout.bytes) return FM_OK;
  return fm_enqueue_plan(loaded, config, job, &geometry, plan, fault);
}

static fm_pages pages_of(const fm_call *call) {
  const fm_tensor *table = &call->page_table;
  if (!table->rank) return (fm_pages){0};
  return (fm_pages){table->data, table->strides[0], table->strides[1], (int)call->k.sizes[2],
                    (int)call->k.sizes[0]};
}

static fm_status encode_forward_maps(const fm_driver *driver, const fm_launch_config *config,
                                     const fm_call *call, const fm_forward_args *args,
                                     fm_tensor_maps *maps, fm_fault *fault) {
  FM_TRY(fm_encode_map(driver, config, &call->q, args->problem.tile_queries,
                       args->schedule.packed_heads, &maps->q, fault));
  FM_TRY(fm_encode_map(driver, config, &call->k, args->box_rows, 1, &maps->k, fault));
  return fm_encode_map(driver, config, &call->v, args->box_rows, 1, &maps->v, fault);
}

/* One split's contiguous part, with a row of `width` for each of out's. */
static fm_view partial_view(void *memory, const fm_tensor *out, int64_t width) {
  return (fm_view){.data = memory,
                   .batch_stride = out->sizes[0] == 1 ? 0 : out->sizes[1] * out->sizes[2] * width,
                   .head_stride = out->sizes[2] * width,
                   .row_stride = width,
                   .column_stride = 1};
}

/* Sends the kernel's results to the workspace, for the merge to read. */
static fm_partials redirect_to_partials(const fm_call *call, const fm_workspace_layout *workspace,
                                        fm_forward_args *args) {
  const fm_tensor *out = &call->out;
  char *memory = call->workspace;
  fm_partials partials = {(void *)(memory + workspace->sums), (void *)(memory + workspace->weights),
                          args->schedule.splits.value};
  args->out = partial_view(partials.sums, out, out->sizes[3]);
  args->lse = partial_view(partials.weights, out, 1);
  args->split_rows = out->sizes[0] * out->sizes[1] * out->sizes[2];
  return partials;
}

fm_status fm_launch_forward(const fm_loaded *loaded, const fm_launch_config *config,
                            const fm_job *job, const void *plan, fm_fault *fault) {
  const fm_call *call = job->call;
  FM_TRY(fm_launch_check_layout((fm_backend)config->backend, call, fault));
  fm_geometry geometry;
  FM_TRY(fm_geometry_of(config, job, &geometry, fault));
  if (!geometry.tiling.head_groups || !geometry.tiling.rows) return FM_OK;
  fm_workspace_layout workspace = fm_workspace_layout_of(config, &job->shape, &geometry.tiling,
                                                         plan ? 0 : geometry.layout.bytes);
  FM_TRY(fm_check_workspace(call, workspace.bytes, fault));

  fm_forward_args args = fm_forward_args_of(call);
  args.problem = geometry.problem;
  args.schedule = fm_schedule_of(&loaded->device, config, &job->shape, &geometry.tiling);
  args.pages = pages_of(call);
  args.box_rows = (int)fm_common_divisor(config->tile_kv, args.pages.size); /* within a page */

  /* The portable kernel has a block for each work tile, and takes no maps. */
  fm_grid grid = {args.schedule.work_tiles, config->threads, config->shared_bytes};
  fm_tensor_maps maps = {0};
  if (config->backend == FM_BACKEND_HOPPER) {
    grid.blocks = fm_clamp(grid.blocks, 1, loaded->device.multiprocessors);
    if (job->shape.kv_len)
      FM_TRY(encode_forward_maps(loaded->driver, config, call, &args, &maps, fault));
  }
  args.claims = call->workspace;

  fm_kernel_launch launches[FM_GRAPH_KERNELS];
  fm_plan_args plan_args;
  fm_merge_splits_args merge_args;
  int count = 0;
  bool analyses = geometry.layout.bytes && !plan;
  if (analyses) {
    void *memory = (char *)call->workspace + workspace.plan;
    launches[count++] = fm_plan_launch(loaded, config->arch, job, &geometry, memory, &plan_args);
    plan = memory;
  }
  args.plan = fm_plan_view_of(&geometry.layout, plan);
  launches[count++] = (fm_kernel_launch){loaded->main, grid, {&args, (void *)job->words, &maps}};
  if (config->splits) {
    fm_partials partials = redirect_to_partials(call, &workspace, &args);
    FM_TRY(fm_merge_splits_launch(loaded, &partials, job, &merge_args, &launches[count++], fault));
  }
  return fm_enqueue_kernels(loaded->driver, config->arch,
                            analyses ? loaded->with_plan : loaded->without_plan, launches, count,
                            call->stream, fault);
}
