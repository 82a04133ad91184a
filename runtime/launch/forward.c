/* The forward pass's launch. */

#include "runtime/launch/merge.h"
#include "runtime/launch/targets.h"
#include "runtime/launch/tensor_maps.h"

fm_status fm_launch_plan(const fm_loaded *loaded, const fm_launch_config *config, const fm_job *job,
                         void *plan, fm_fault *fault) {
  fm_geometry geometry;
  FM_TRY(fm_geometry_of(config, job, &geometry, fault));
  if (!geometry.layout.bytes) return FM_OK;
  return fm_enqueue_plan(loaded, config, job, &geometry, plan, fault);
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

  fm_geometry geometry;
  FM_TRY(fm_geometry_of(config, job, &geometry, fault));
  if (!geometry.tiling.head_groups || !geometry.tiling.rows) return FM_OK;
  fm_workspace_layout workspace = fm_workspace_layout_of(config, &job->shape, &geometry.tiling,
                                                         plan ? 0 : geometry.layout.bytes);
  FM_TRY(fm_check_workspace(call, workspace.bytes, fault));

  fm_forward_args args = fm_forward_args_of(call);
  args.problem = geometry.problem;
  args.schedule = fm_schedule_of(&loaded->device, config, &job->shape, &geometry.tiling);
  args.pages = fm_pages_of(&call->page_table, &call->k);
  args.box_rows = (int)fm_common_divisor(config->tile_kv, args.pages.size); /* within a page */

  fm_grid grid = fm_main_grid(config, &loaded->device, args.schedule.work_tiles);
  fm_tensor_maps maps = {0};
  if (fm_target_of(config)->uses_tma && job->shape.kv_len) {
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
    launches[count++] =
        fm_plan_launch(loaded, config->spec.arch, job, &geometry, memory, &plan_args);
    plan = memory;
  }
  args.plan = fm_plan_view_of(&geometry.layout, plan);
  launches[count++] = (fm_kernel_launch){loaded->main, grid, {&args, (void *)job->words, &maps}};
  if (config->splits) {
    fm_partials partials = redirect_to_partials(call, &workspace, &args);
    FM_TRY(fm_merge_splits_launch(loaded, &partials, job, &merge_args, &launches[count++], fault));
  }
  return fm_enqueue_kernels(loaded->driver, config->spec.arch,
                            analyses ? loaded->with_plan : loaded->without_plan, launches, count,
                            call->stream, fault);
}
