/* A work tile is queries and heads that share one list. It holds them while their keys pass. */
#include "runtime/launch/key_lists.h"

#include "runtime/launch/splits/stream_k.h"
#include "runtime/launch/targets.h"
#include "runtime/launch/tensor_maps.h"

/* Of one multiprocessor, fitted to an H100. */
enum {
  SHARED_GATHER_BYTES_PER_CYCLE = 26, /* while all the others gather too */
  LONE_GATHER_BYTES_PER_CYCLE = 50,
  ADDITION_BYTES = 6, /* that could be gathered in the time of adding to one element of dK or dV */
  UNHIDDEN_LOAD_CYCLES = 1500, /* for each tile of a block that has no producer */
  JOIN_CYCLES = 5000,          /* to write the parts of lists, and merge them */
};

enum {
  SPLIT_MULTIPROCESSORS = 132, /* a workspace's size must not depend on the device */
  LEAST_PART_TILES = 2,
  LEAST_SAVED_TILES = 4, /* or the merge costs more than it saves */
};

/* No tile may reach into the next list's queries. With split_keys, what a tile holds must not
 * depend on the batch. */
static fm_tiling tile_lists(const fm_launch_config *config, const fm_shape *shape) {
  int64_t group = shape->kv_heads && shape->heads ? shape->heads / shape->kv_heads : 1;
  int64_t sharing =
      shape->split_keys ? shape->query_block : fm_clamp(shape->q_len, 1, shape->query_block);
  bool has_one_list = !shape->split_keys && shape->q_len <= shape->query_block;
  fm_tiling best = {.tile_queries = 1};
  int64_t fewest = INT64_MAX;
  for (int queries = 1; queries <= fm_config_queries(config) && queries <= sharing; queries++) {
    if (!has_one_list && shape->query_block % queries) continue;
    int64_t groups = fm_divide_up(group, fm_config_queries(config) / queries);
    if (groups * fm_divide_up(sharing, queries) >= fewest) continue;
    fewest = groups * fm_divide_up(sharing, queries);
    best = (fm_tiling){.packed_heads = (int)fm_divide_up(group, groups),
                       .tile_queries = queries,
                       .groups_per_kv_head = groups};
  }
  best.shares_rows = shape->packed_queries && shape->query_block == 1;
  best.rows =
      best.shares_rows ? shape->packed_queries : fm_divide_up(shape->q_len, best.tile_queries);
  best.head_groups =
      (best.shares_rows ? 1L : shape->batch) * shape->kv_heads * best.groups_per_kv_head;
  return best;
}

int fm_list_tile_queries(const fm_launch_config *config, const fm_shape *shape) {
  return tile_lists(config, shape).tile_queries;
}

/* Where there are too few work tiles to fill the GPU, as in decoding, several share each list. With
 * split_keys none do, since the parts would depend on the batch. */
typedef struct list_parts {
  int64_t count, tiles; /* of a list, and in each */
  int64_t cuts, rows;   /* to merge, and in each part */
  size_t weights, sums, bytes;
} list_parts;

static list_parts split_lists(const fm_launch_config *config, const fm_shape *shape,
                              const fm_tiling *tiling) {
  int64_t tiles = fm_divide_up(shape->listed_keys, fm_config_keys(config));
  list_parts whole = {.count = 1, .tiles = tiles};
  if (!config->splits || shape->split_keys || !tiling->head_groups || !tiling->rows) return whole;
  int64_t room =
      (int64_t)SPLIT_MULTIPROCESSORS * config->resident_blocks / tiling->head_groups / tiling->rows;
  if (room < 2) return whole;
  list_parts parts = {.tiles = fm_clamp(fm_divide_up(tiles, room), LEAST_PART_TILES, INT32_MAX),
                      .cuts = tiling->head_groups * tiling->rows,
                      .rows = (int64_t)tiling->packed_heads * tiling->tile_queries};
  if (tiles - parts.tiles < LEAST_SAVED_TILES) return whole;
  parts.count = fm_divide_up(tiles, parts.tiles);
  int64_t rows = parts.cuts * parts.count * parts.rows;
  parts.weights = fm_after(0, parts.cuts, sizeof(fm_cut));
  parts.sums = fm_after(parts.weights, rows, sizeof(fm_row_weight));
  parts.bytes =
      fm_after(parts.sums, rows, (size_t)FM_PARTIAL_PITCH(config->spec.value_dim) * sizeof(float));
  return parts;
}

static double longer(double a, double b) { return a > b ? a : b; }

double fm_estimate_list_cycles(const fm_launch_config *config, const fm_shape *shape,
                               int multiprocessors, fm_may_keep *may_keep, void *user) {
  (void)may_keep;
  (void)user;
  const fm_kernel_spec *spec = &config->spec;
  fm_tiling tiling = tile_lists(config, shape);
  list_parts parts = split_lists(config, shape, &tiling);
  int keys = fm_config_keys(config);
  double tiles = (double)parts.tiles;
  double element_bytes = fm_spec_kv_bytes(spec) + fm_config_is_backward(config) * ADDITION_BYTES;
  double bytes = element_bytes * keys * (spec->head_dim + (config->latent ? 0 : spec->value_dim));
  double in_a_crowd = config->row_cycles +
                      tiles * longer(config->tile_cycles, bytes / SHARED_GATHER_BYTES_PER_CYCLE);
  if (shape->split_keys)
    return in_a_crowd * (double)tiling.groups_per_kv_head / tiling.tile_queries;
  double alone = config->row_cycles +
                 tiles * (longer(config->tile_cycles, bytes / LONE_GATHER_BYTES_PER_CYCLE) +
                          (fm_target_of(config)->is_persistent ? 0 : UNHIDDEN_LOAD_CYCLES));
  double work_tiles = (double)tiling.head_groups * (double)(tiling.rows * parts.count);
  return longer(alone, in_a_crowd * work_tiles / multiprocessors) + (parts.cuts ? JOIN_CYCLES : 0);
}

static fm_list_args list_args_of(const fm_job *job, const fm_tiling *tiling) {
  const fm_tensor *indices = &job->call->key_lists.indices;
  int64_t strides[4];
  for (int i = 0; i < 4; i++) {
    int64_t stride = indices->sizes[i] > 1 && job->shape.listed_keys ? indices->strides[i] : 0;
    strides[i] = stride * (int64_t)fm_dtype_size((fm_dtype)indices->dtype);
  }
  return (fm_list_args){.indices = indices->data,
                        .batch_stride = strides[0],
                        .head_stride = strides[1],
                        .list_stride = strides[2],
                        .entry_stride = strides[3],
                        .query_block = fm_index_divisor_of(job->shape.query_block),
                        .key_block = fm_index_divisor_of(fm_call_key_block(job->call)),
                        .rows = fm_index_divisor_of(tiling->rows),
                        .slots = job->shape.listed_keys,
                        .is_wide = indices->dtype == FM_I64,
                        .is_packed = tiling->shares_rows,
                        .parts = fm_index_divisor_of(1)};
}

fm_status fm_schedule_lists(const fm_launch_config *config, const fm_job *job,
                            fm_forward_args *args, fm_fault *fault) {
  const fm_shape *shape = &job->shape;
  args->schedule = (fm_schedule){0};
  if (!shape->batch || !shape->heads || !shape->q_len) return FM_OK;
  fm_tiling tiling = tile_lists(config, shape);
  if (tiling.head_groups > INT32_MAX / tiling.rows) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "the call makes more than 2^31 rows of tiles");
  }
  args->problem.tile_queries = tiling.tile_queries;
  args->schedule =
      (fm_schedule){.work_tiles = (unsigned)(tiling.head_groups * tiling.rows),
                    .groups_per_kv_head = fm_index_divisor_of(tiling.groups_per_kv_head),
                    .kv_heads = fm_index_divisor_of(shape->kv_heads),
                    .packed_heads = tiling.packed_heads,
                    .group = shape->heads / shape->kv_heads};
  args->lists = list_args_of(job, &tiling);
  return FM_OK;
}

size_t fm_lists_workspace_size(const fm_launch_config *config, const fm_job *job, bool has_plan) {
  (void)has_plan;
  fm_tiling tiling = tile_lists(config, &job->shape);
  return split_lists(config, &job->shape, &tiling).bytes;
}

static void deal_parts(const fm_launch_config *config, const list_parts *parts, char *workspace,
                       fm_forward_args *args) {
  args->schedule.work_tiles *= (unsigned)parts->count;
  args->lists.parts = fm_index_divisor_of(parts->count);
  args->lists.part_slots = (int)parts->tiles * config->tile_kv;
  args->stream_k = (fm_stream_k){.cuts = (void *)workspace,
                                 .weights = (void *)(workspace + parts->weights),
                                 .sums = (void *)(workspace + parts->sums),
                                 .slot_rows = (unsigned)parts->rows};
}

fm_status fm_launch_lists(const fm_loaded *loaded, const fm_launch_config *config,
                          const fm_job *job, const void *plan, fm_fault *fault) {
  (void)plan;
  const fm_call *call = job->call;
  fm_forward_args args = fm_forward_args_of(call);
  args.problem = fm_problem_of(job);
  FM_TRY(fm_schedule_lists(config, job, &args, fault));
  if (!args.schedule.work_tiles) return FM_OK;
  args.pages = fm_pages_of(&call->page_table, &call->k);
  if (args.pages.table) args.gathered_page_size = fm_index_divisor_of(args.pages.size);
  args.fills_gaps = fm_call_fills_gaps(call);
  fm_tiling tiling = tile_lists(config, &job->shape);
  list_parts parts = split_lists(config, &job->shape, &tiling);
  FM_TRY(fm_check_workspace(call, parts.bytes, fault));
  if (parts.cuts) deal_parts(config, &parts, call->workspace, &args);
  fm_tensor_maps maps = {0};
  if (fm_target_of(config)->uses_tma && !config->spec.q_dtype) {
    FM_TRY(fm_encode_map(loaded->driver, config, &call->q, args.problem.tile_queries,
                         args.schedule.packed_heads, &maps.q, fault));
  }
  fm_kernel_launch launch = {loaded->main,
                             fm_main_grid(config, &loaded->device, args.schedule.work_tiles),
                             {&args, (void *)job->words, &maps}};
  FM_TRY(fm_enqueue_kernel(loaded->driver, config->spec.arch, &launch, call->stream, fault));
  if (!parts.cuts) return FM_OK;
  fm_merge_cuts_args merge_args;
  launch = fm_merge_cuts_launch(loaded, call, &args, parts.cuts, parts.rows, &merge_args);
  return fm_enqueue_kernel(loaded->driver, config->spec.arch, &launch, call->stream, fault);
}
