/* The forward pass's launch. */

#include "runtime/launch/splits/even_splits.h"
#include "runtime/launch/splits/stream_k.h"
#include "runtime/launch/targets.h"
#include "runtime/launch/tensor_maps.h"

/* TMA cannot start smaller boxes as fast as memory serves them. */
enum { LEAST_BOX_ROWS = 16 };

fm_status fm_launch_plan(const fm_loaded *loaded, const fm_launch_config *config, const fm_job *job,
                         void *plan, fm_fault *fault) {
  if (fm_config_has_tolerance(config)) return fm_refuse_plan(fault);
  fm_geometry geometry;
  FM_TRY(fm_geometry_of(config, job, &geometry, fault));
  if (!geometry.layout.bytes) return FM_OK;
  return fm_enqueue_plan(loaded, config, job, &geometry, plan, fault);
}

static fm_status encode_forward_maps(const fm_driver *driver, const fm_launch_config *config,
                                     const fm_call *call, const fm_forward_args *args,
                                     fm_tensor_maps *maps, fm_fault *fault) {
  if (!config->spec.q_dtype || config->fp8_products) {
    FM_TRY(fm_encode_map(driver, config, &call->q, args->problem.tile_queries,
                         args->schedule.packed_heads, &maps->q, fault));
  }
  FM_TRY(fm_encode_cache_map(driver, config, &call->k, args->box_rows, &maps->k, fault));
  return fm_encode_cache_map(driver, config, &call->v, args->box_rows, &maps->v, fault);
}

/* A workspace holds the counter of claimed work tiles, the plan, and then the parts of split rows.
 * Offsets are in bytes. */
typedef struct forward_layout {
  size_t plan, parts, bytes;
} forward_layout;

/* `plan_bytes` is 0 when the caller brings the plan. */
static forward_layout forward_layout_of(const fm_launch_config *config, const fm_shape *shape,
                                        const fm_tiling *tiling, size_t plan_bytes) {
  forward_layout layout = {0};
  if (!tiling->head_groups || !tiling->rows) return layout;
  layout.plan = fm_after(0, config->has_mask || fm_config_has_plan(config), sizeof(uint64_t));
  layout.bytes = layout.parts = fm_after(layout.plan, 1, plan_bytes);
  if (config->stream_k) {
    layout.bytes = fm_stream_k_layout(config, shape, tiling, layout.parts).end;
  } else if (config->splits) {
    layout.bytes = fm_even_splits_end(config, shape, tiling, layout.parts);
  }
  return layout;
}

size_t fm_forward_workspace_size(const fm_launch_config *config, const fm_job *job, bool has_plan) {
  const fm_shape *shape = &job->shape;
  fm_tiling tiling = fm_tiling_of(config, shape);
  size_t plan = has_plan ? 0 : fm_plan_layout_of(config, shape, &tiling).bytes;
  return forward_layout_of(config, shape, &tiling, plan).bytes;
}

fm_status fm_launch_forward(const fm_loaded *loaded, const fm_launch_config *config,
                            const fm_job *job, const void *plan, fm_fault *fault) {
  const fm_call *call = job->call;

  fm_geometry geometry;
  FM_TRY(fm_geometry_of(config, job, &geometry, fault));
  if (!geometry.tiling.head_groups || !geometry.tiling.rows) return FM_OK;
  forward_layout workspace =
      forward_layout_of(config, &job->shape, &geometry.tiling, plan ? 0 : geometry.layout.bytes);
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
  if (args.pages.table && args.box_rows < LEAST_BOX_ROWS && maps.k.place_bytes &&
      maps.v.place_bytes) {
    args.gathered_page_size = fm_index_divisor_of(args.pages.size);
  }
  args.fills_gaps = fm_call_fills_gaps(call);
  args.claims = call->workspace;

  fm_kernel_launch launches[FM_GRAPH_KERNELS];
  fm_plan_args plan_args;
  fm_merge_cuts_args cuts_args;
  fm_merge_splits_args splits_args;
  int count = 0;
  bool analyses = geometry.layout.bytes && !plan;
  if (analyses) {
    void *memory = (char *)call->workspace + workspace.plan;
    FM_TRY(fm_enqueue_bounds(loaded, config, job, &geometry, memory, fault));
    launches[count++] =
        fm_plan_launch(loaded, config->spec.arch, job, &geometry, memory, &plan_args);
    plan = memory;
  }
  args.plan = fm_plan_view_of(&geometry.layout, plan);
  if (config->stream_k) {
    FM_TRY(fm_stream_k_prepare(loaded, config, job, &geometry.tiling, workspace.parts, &args, &grid,
                               &cuts_args, &launches[count + 1], fault));
  } else if (config->splits) {
    FM_TRY(fm_even_splits_prepare(loaded, config, job, &geometry.tiling, workspace.parts, &args,
                                  &splits_args, &launches[count + 1], fault));
  }
  launches[count] = (fm_kernel_launch){loaded->main, grid, {&args, (void *)job->words, &maps}};
  count += config->splits ? 2 : 1;
  return fm_enqueue_kernels(loaded->driver, config->spec.arch,
                            analyses ? loaded->with_plan : loaded->without_plan, launches, count,
                            call->stream, fault);
}
