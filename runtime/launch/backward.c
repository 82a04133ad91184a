/* The backward pass's launch. */
#include "runtime/launch/backward_tail.h"
#include "runtime/launch/key_lists.h"
#include "runtime/launch/targets.h"
#include "runtime/launch/tensor_maps.h"
#include "templates/abi/backward_arguments.h"

enum {
  /* A workspace's size must not depend on the device, so these suit the largest. */
  WORK_TILES_THAT_FILL = 384,
  WORK_TILES_WHEN_SHARED = 512,
  MULTIPROCESSORS = 132,
  LEAST_SHORT_STEPS = 4, /* of a block that shares its keys, or it is not worth the accumulators */
  LEARNED_PER_BLOCK = 4096, /* elements that one block clears or converts */
  MOST_LEARNED_BLOCKS = 2048,
  FEW_KEYS = 32,
  MOST_COPIES = 256,
  INTERLEAVED_BYTES = 24 << 20,
  MOST_COPIED_TOTALS = 1 << 20,     /* of one table, so that they stay in L2 */
  LEAST_SCORES_PER_TOTAL = 1 << 10, /* or copies cost more to clear and sum than they save */
};

/* The job as its kernel sees it, with keys for rows and queries for columns. */
typedef struct swapped_job {
  fm_job job;
  fm_call call;
} swapped_job;

static void swap_axes(const fm_job *job, swapped_job *swapped) {
  const fm_shape *shape = &job->shape;
  swapped->call = *job->call;
  swapped->call.queries = job->call->keys;
  swapped->call.keys = job->call->queries;
  swapped->job = *job;
  swapped->job.call = &swapped->call;
  /* Keys that have no query heads are like keys that have no queries. */
  swapped->job.shape = (fm_shape){.batch = shape->batch,
                                  .heads = shape->heads ? shape->heads : shape->kv_heads,
                                  .kv_heads = shape->kv_heads,
                                  .q_len = shape->kv_len,
                                  .kv_len = shape->heads ? shape->q_len : 0,
                                  .packed_queries = shape->packed_keys,
                                  .packed_keys = shape->packed_queries};
}

/* A mask's rows drift apart as they go through many heads, and each then reads queries of its own.
 * A tile of few keys does too little with them to hide that. */
static bool would_miss_l2(const fm_launch_config *config, const fm_tiling *tiling) {
  return config->has_mask && config->tile_q <= FEW_KEYS && !config->short_sequences &&
         !fm_spec_has_lists(&config->spec) &&
         fm_backward_head_bytes(config, tiling) > INTERLEAVED_BYTES / tiling->groups_per_kv_head;
}

/* A work tile sums dK and dV over all of a key head's query heads, unless that leaves too few work
 * tiles, or too much for L2. */
static void group_heads(const fm_launch_config *config, fm_tiling *tiling) {
  int64_t group = tiling->groups_per_kv_head;
  if (group <= 1 || config->mask_uses_head) return;
  int64_t streams = tiling->head_groups / group;
  int64_t work_tiles = fm_clamp(streams, 0, INT32_MAX) * tiling->rows;
  int64_t parts = 1;
  if (work_tiles < WORK_TILES_THAT_FILL && !config->splits_tail && !config->owns_dq) {
    parts = fm_clamp(fm_divide_up(WORK_TILES_WHEN_SHARED, work_tiles ? work_tiles : 1), 1, group);
  }
  if (would_miss_l2(config, tiling)) parts = group;
  if (config->short_sequences)
    parts = fm_clamp(group * tiling->kv_tiles / LEAST_SHORT_STEPS, 1, parts);
  tiling->packed_heads = (int)(group / parts);
  tiling->groups_per_kv_head = fm_divide_up(group, tiling->packed_heads);
  tiling->head_groups = streams * tiling->groups_per_kv_head;
}

/* Fills the GPU once if it can, and a few times over if that leaves each block many steps. */
static int split_queries(const fm_launch_config *config, const fm_tiling *tiling) {
  if (!config->short_sequences || !tiling->head_groups || !tiling->rows) return 1;
  int64_t wave = (int64_t)MULTIPROCESSORS * config->resident_blocks;
  int64_t most = tiling->kv_tiles / LEAST_SHORT_STEPS;
  int64_t once = fm_clamp(wave / tiling->head_groups / tiling->rows, 0, most);
  int64_t often = fm_clamp(4 * wave / tiling->head_groups / tiling->rows, 0, most / 8);
  return (int)fm_clamp(once > often ? once : often, 1, INT32_MAX);
}

/* The sink's kernel reads statistics that only the first kernel stores. */
static bool finishes_dq(const fm_launch_config *config, const fm_shape *shape) {
  return config->short_sequences && shape->kv_len && shape->kv_len <= config->tile_q &&
         !config->learns_sink;
}

typedef struct tile_counts {
  int64_t per_sequence, per_head;
  int64_t stored, tasks; /* in all heads: those in the workspace, and those that get a block */
} tile_counts;

static int64_t capped_product(int64_t a, int64_t b) {
  const int64_t cap = (int64_t)1 << 40; /* past what a launch takes */
  return b && a > cap / b ? cap : a * b;
}

static tile_counts number_tiles(int batch, int heads, int length, int packed_rows, int tile) {
  tile_counts counts = {.per_sequence = fm_divide_up(length, tile)};
  counts.per_head = packed_rows ? (int64_t)packed_rows / tile + batch : counts.per_sequence * batch;
  counts.stored = capped_product(counts.per_head, heads);
  counts.tasks = capped_product(counts.per_sequence * batch, heads);
  return counts;
}

typedef struct placed_accum {
  size_t offset;
  int64_t count;
} placed_accum;

/* A workspace starts with the counter of claimed work tiles. Offsets are in bytes. */
typedef struct workspace_layout {
  tile_counts queries, keys;
  int64_t turn_columns;
  size_t plan, stats, dout_copy, turns, learned, bytes;
  placed_accum dq, dk, dv;
  int table_copies, copied_entries, query_splits;
} workspace_layout;

static bool is_deterministic(const fm_launch_config *config) {
  return config->spec.features & FM_FEATURE_DETERMINISTIC;
}

static int64_t element_count(const fm_tensor *tensor) {
  int64_t count = 1;
  for (int i = 0; i < tensor->rank; ++i) count = capped_product(count, tensor->sizes[i]);
  return count;
}

static bool has_fixed_point_tiles(const fm_launch_config *config) {
  return is_deterministic(config) && !config->orders_dq && !config->owns_dq;
}

static placed_accum place_accum(int64_t count, bool is_fixed_point, size_t *end) {
  placed_accum sums = {*end, count};
  *end = fm_after(*end, count, FM_ACCUM_BYTES(is_fixed_point));
  return sums;
}

/* Release 0.1.0's kernels do not record the size of their arguments. */
static bool is_first_release(const fm_launch_config *config) { return !config->args_bytes; }

/* Gives copies to the learned tensors whose entries many scores may share. */
static void choose_copies(const fm_job *job, workspace_layout *layout) {
  const fm_shape *shape = &job->shape;
  int64_t scores =
      capped_product((int64_t)shape->batch * shape->heads, (int64_t)shape->q_len * shape->kv_len);
  int64_t totals = fm_clamp(scores / LEAST_SCORES_PER_TOTAL, 0, MOST_COPIED_TOTALS);
  for (int i = 0; job->learned && i < job->declaration_count; ++i) {
    int64_t entries = job->learned[i] ? element_count(job->learned[i]) : 0;
    if (entries > layout->copied_entries && entries * FM_LEAST_COPIES <= totals) {
      layout->copied_entries = (int)entries;
    }
  }
  if (!layout->copied_entries) return;
  layout->table_copies = MOST_COPIES;
  while ((int64_t)layout->table_copies * layout->copied_entries > totals) layout->table_copies /= 2;
}

/* Those of a learned tensor that lie in the workspace. */
static int64_t learned_totals(const fm_launch_config *config, const workspace_layout *layout,
                              const fm_tensor *gradient) {
  int64_t entries = element_count(gradient);
  if (entries <= layout->copied_entries) return entries * layout->table_copies;
  return is_deterministic(config) ? entries : 0;
}

/* A block that owns its dQ keeps the sums of one key head, while it has more keys to come. */
static int64_t dq_tiles(const fm_launch_config *config, const fm_tiling *tiling,
                        const workspace_layout *layout) {
  if (!config->owns_dq) return layout->queries.stored;
  int64_t blocks = tiling->rows > 1 ? fm_clamp(tiling->head_groups, 0, FM_MOST_BLOCKS) : 0;
  return capped_product(blocks * tiling->packed_heads, tiling->kv_tiles);
}

static int64_t dk_tiles(const fm_launch_config *config, const fm_tiling *tiling,
                        const workspace_layout *layout) {
  return capped_product(layout->keys.stored, config->orders_dq ? tiling->groups_per_kv_head : 1) +
         fm_tail_split_room(config, tiling);
}

static int64_t turn_columns(const fm_launch_config *config, const fm_shape *shape,
                            const tile_counts *queries) {
  if (!fm_config_follows_keys(config) || !config->has_mask) return 0;
  if (config->mask_uses_head) return queries->stored;
  bool by_batch = config->mask_uses_batch || (config->spec.features & FM_FEATURE_RAGGED);
  return by_batch || !shape->batch ? queries->per_head : queries->per_sequence;
}

static workspace_layout lay_out(const fm_launch_config *config, const fm_job *job,
                                const fm_shape *swapped, const fm_tiling *tiling,
                                size_t plan_bytes) {
  const fm_shape *shape = &job->shape;
  int query_splits = split_queries(config, tiling);
  bool has_lists = fm_spec_has_lists(&config->spec); /* a block then holds queries, and not keys */
  bool shares_keys = tiling->groups_per_kv_head > 1 || query_splits > 1 || has_lists;
  workspace_layout layout = {
      .query_splits = query_splits,
      .queries = number_tiles(shape->batch, finishes_dq(config, shape) ? 0 : shape->heads,
                              shape->q_len, shape->packed_queries, config->tile_kv),
      .keys = number_tiles(shape->batch, shares_keys ? shape->kv_heads : 0, swapped->q_len,
                           shape->packed_keys, config->tile_q),
      .plan = fm_after(0, 1, sizeof(uint64_t))};
  layout.stats = fm_after(layout.plan, 1, plan_bytes);
  layout.dout_copy =
      fm_after(layout.stats, layout.queries.stored,
               (size_t)FM_STATS_BYTES(config->tile_kv, config->spec.features & FM_FEATURE_DROPOUT));
  /* The size follows from the call's sizes alone, so there is always room for a copy of dout. */
  int64_t copied_rows = element_count(&job->call->q) / config->spec.head_dim;
  bool may_copy = fm_target_of(config)->uses_tma && !config->ordered;
  size_t end =
      fm_after(layout.dout_copy, may_copy ? copied_rows : 0, 2 * (size_t)config->spec.value_dim);
  int64_t head_columns = FM_ACCUM_COLUMNS((int64_t)config->spec.head_dim);
  int64_t queries = has_lists ? 0 : dq_tiles(config, tiling, &layout) * config->tile_kv;
  int64_t keys = dk_tiles(config, tiling, &layout) * config->tile_q;
  bool is_fixed_point = has_fixed_point_tiles(config);
  layout.dq = place_accum(queries * head_columns, is_fixed_point, &end);
  layout.dk = place_accum(keys * head_columns, is_fixed_point, &end);
  layout.dv =
      place_accum(keys * FM_ACCUM_COLUMNS((int64_t)config->spec.value_dim), is_fixed_point, &end);
  layout.turns = end;
  layout.turn_columns = turn_columns(config, shape, &layout.queries);
  end = fm_after(end,
                 capped_product(layout.turn_columns, fm_divide_up(shape->kv_len, config->tile_q)),
                 sizeof(unsigned short));
  layout.learned = end;
  layout.table_copies = 1;
  if (!is_first_release(config)) choose_copies(job, &layout);
  for (int i = 0; job->learned && i < job->declaration_count; ++i) {
    if (job->learned[i])
      place_accum(learned_totals(config, &layout, job->learned[i]), is_deterministic(config), &end);
  }
  layout.bytes = end;
  return layout;
}

size_t fm_backward_workspace_size(const fm_launch_config *config, const fm_job *job,
                                  bool has_plan) {
  (void)has_plan;
  swapped_job swapped;
  swap_axes(job, &swapped);
  fm_tiling tiling = fm_tiling_of(config, &swapped.job.shape);
  size_t plan_bytes = fm_plan_layout_of(config, &swapped.job.shape, &tiling).bytes;
  group_heads(config, &tiling);
  return lay_out(config, job, &swapped.job.shape, &tiling, plan_bytes).bytes;
}

/* ---- The launch ------------------------------------------------------------------------------ */

typedef struct backward_launch {
  const fm_loaded *loaded;
  const fm_launch_config *config;
  const fm_job *job;
  swapped_job swapped;
  fm_geometry geometry;
  workspace_layout layout;
  int64_t largest_learned;
  fm_backward_args args;
  fm_backward_maps maps;
} backward_launch;

static void *in_workspace(const backward_launch *self, size_t offset) {
  return (char *)self->job->call->workspace + offset;
}

static fm_accum accum_of(const backward_launch *self, placed_accum placed) {
  return (fm_accum){placed.count ? in_workspace(self, placed.offset) : NULL, placed.count};
}

static fm_numbering numbering_of(tile_counts counts) {
  return (fm_numbering){(unsigned)counts.per_head, (unsigned)counts.per_sequence};
}

static void view_learned(backward_launch *self) {
  size_t end = self->layout.learned;
  fm_learned_view *view = self->args.learned;
  for (int i = 0; self->job->learned && i < self->job->declaration_count; ++i) {
    const fm_tensor *gradient = self->job->learned[i];
    if (!gradient) continue;
    int64_t count = element_count(gradient);
    int64_t totals = learned_totals(self->config, &self->layout, gradient);
    self->largest_learned = fm_clamp(totals ? totals : count, self->largest_learned, INT64_MAX);
    *view = (fm_learned_view){{gradient->data, count}, gradient->data};
    if (totals)
      view->accum.totals =
          in_workspace(self, place_accum(totals, is_deterministic(self->config), &end).offset);
    ++view;
  }
}

/* The last heads end with the kernel, and a part of a row's tiles cannot count as a whole row. */
static unsigned early_tiles(const backward_launch *self) {
  const fm_backward_args *args = &self->args;
  const fm_schedule *schedule = &args->walk.schedule;
  if (!args->dq.vectors) return 0;
  int64_t streams = schedule->tail_first_group / schedule->groups_per_kv_head.value;
  if (!args->tail.part_heads)
    streams = fm_clamp(args->tail.first / schedule->rows_per_kv_head.value, 0, streams);
  int64_t heads = args->tail.abreast ? (streams + 1) * schedule->group -
                                           (int64_t)args->tail.abreast * args->tail.part_heads
                                     : streams * schedule->group;
  return (unsigned)fm_clamp(heads * args->query_tiles.per_sequence, 0, INT32_MAX / 16);
}

static void fill_arguments(backward_launch *self) {
  const fm_call *call = self->job->call;
  const fm_gradients *gradients = call->gradients;
  const workspace_layout *layout = &self->layout;
  self->args = (fm_backward_args){.walk = fm_forward_args_of(call),
                                  .dout = fm_view_of(&gradients->dout),
                                  .dlse = fm_view_of(&gradients->dlse),
                                  .dq = fm_view_of(&gradients->dq),
                                  .dk = fm_view_of(&gradients->dk),
                                  .dv = fm_view_of(&gradients->dv),
                                  .query_tiles = numbering_of(layout->queries),
                                  .key_tiles = numbering_of(layout->keys),
                                  .stats = in_workspace(self, layout->stats),
                                  .dq_accum = accum_of(self, layout->dq),
                                  .dk_accum = accum_of(self, layout->dk),
                                  .dv_accum = accum_of(self, layout->dv),
                                  .follows_plan = self->geometry.layout.bytes > 0,
                                  .table_copies = layout->table_copies,
                                  .copied_entries = layout->copied_entries,
                                  .query_splits = layout->query_splits};
  fm_forward_args *walk = &self->args.walk;
  walk->problem = self->geometry.problem;
  walk->plan = fm_plan_view_of(&self->geometry.layout, in_workspace(self, layout->plan));
  walk->claims = call->workspace;
  const fm_tiling *tiling = &self->geometry.tiling;
  self->args.tail = fm_tail_split_of(self->config, tiling, self->loaded->device.multiprocessors);
  if (self->geometry.tiling.head_groups && self->geometry.tiling.rows) {
    fm_device device = self->loaded->device;
    /* Each of a work tile's heads has its own Q and dO, and sums of dQ that take as much again. */
    device.l2_bytes /= 2 * self->geometry.tiling.packed_heads;
    if (self->args.tail.abreast) device.l2_bytes = 0; /* the split interleaves the last heads */
    walk->schedule =
        fm_schedule_of(&device, self->config, &self->swapped.job.shape, &self->geometry.tiling);
    self->args.early_tiles = early_tiles(self);
  }
  self->args.turns = in_workspace(self, layout->turns);
  self->args.turn_columns = (unsigned)layout->turn_columns;
  int64_t stream_bytes = fm_backward_head_bytes(self->config, tiling) * tiling->packed_heads;
  self->args.interleaved_heads =
      (unsigned)fm_clamp(INTERLEAVED_BYTES / (stream_bytes + 1), 1, FM_MOST_BLOCKS);
  view_learned(self);
}

/* dout as TMA can read it: itself, or a copy that the first kernel makes. */
static fm_tensor mappable_dout(backward_launch *self) {
  fm_tensor dout = self->job->call->gradients->dout;
  if (fm_is_mappable(&dout)) return dout;
  dout.data = in_workspace(self, self->layout.dout_copy);
  dout.strides[3] = 1;
  for (int i = 2; i >= 0; --i) dout.strides[i] = dout.strides[i + 1] * dout.sizes[i + 1];
  self->args.dout_copy = fm_view_of(&dout);
  return dout;
}

static fm_status encode_backward_maps(backward_launch *self, fm_fault *fault) {
  const fm_driver *driver = self->loaded->driver;
  const fm_launch_config *config = self->config;
  const fm_call *call = self->job->call;
  fm_tensor_maps *maps = &self->maps.inputs;
  const fm_tensor *gathered = self->job->gathered;
  fm_tensor dout = gathered ? gathered[3] : mappable_dout(self);
  FM_TRY(fm_encode_map(driver, config, gathered ? &gathered[0] : &call->q, config->tile_kv, 1,
                       &maps->q, fault));
  FM_TRY(fm_encode_map(driver, config, gathered ? &gathered[1] : &call->k, config->tile_q, 1,
                       &maps->k, fault));
  FM_TRY(fm_encode_map(driver, config, gathered ? &gathered[2] : &call->v, config->tile_q, 1,
                       &maps->v, fault));
  return fm_encode_map(driver, config, &dout, config->tile_kv, 1, &self->maps.dout, fault);
}

static fm_status enqueue_stage(backward_launch *self, void *function, fm_grid grid,
                               fm_fault *fault) {
  if (!grid.blocks) return FM_OK;
  fm_backward_args room;
  void *args = fm_args_as_built(self->config, &self->args, sizeof room, &room);
  fm_kernel_launch launch = {function, grid, {args, (void *)self->job->words, &self->maps}};
  return fm_enqueue_kernel(self->loaded->driver, self->config->spec.arch, &launch,
                           self->job->call->stream, fault);
}

static bool has_accumulators(const backward_launch *self) {
  return self->layout.dq.count || self->layout.dk.count || self->largest_learned;
}

static int64_t split_work_tiles(const backward_launch *self) {
  return self->args.walk.schedule.work_tiles - self->args.tail.first;
}

static int64_t main_blocks(const backward_launch *self) {
  int64_t work_tiles = self->args.walk.schedule.work_tiles;
  if (self->config->owns_dq && work_tiles)
    return fm_clamp(self->geometry.tiling.head_groups, 0, FM_MOST_BLOCKS);
  return work_tiles * self->layout.query_splits +
         split_work_tiles(self) * (self->args.tail.parts - 1);
}

/* Fixed point needs a first pass. A kernel that has none in its tiles needs it only to learn. */
static bool needs_first_pass(const fm_launch_config *config) {
  return has_fixed_point_tiles(config) || config->learns_score;
}

/* A block that owns its dQ leaves the last kernel only learned tensors, and the queries that meet
 * no key. */
static bool converts(const backward_launch *self) {
  return !self->config->owns_dq || self->layout.bytes > self->layout.learned ||
         !self->args.walk.schedule.work_tiles || fm_config_has_plan(self->config);
}

static fm_status enqueue_passes(backward_launch *self, fm_fault *fault) {
  const fm_launch_config *config = self->config;
  fm_grid work_tiles = fm_main_grid(config, &self->loaded->device, main_blocks(self));
  bool sinks = config->learns_sink && self->args.walk.use_sink;
  fm_grid sink_tiles = {sinks ? self->layout.queries.tasks : 0, FM_ROW_THREADS, 0};
  int last = is_deterministic(config) && has_accumulators(self);
  for (; self->args.pass <= last; ++self->args.pass) {
    FM_TRY(enqueue_stage(self, self->loaded->sinks, sink_tiles, fault));
    if (self->args.pass < last && !needs_first_pass(config)) continue;
    FM_TRY(enqueue_stage(self, self->loaded->main, work_tiles, fault));
  }
  return FM_OK;
}

static fm_status enqueue_all(backward_launch *self, fm_fault *fault) {
  int64_t learned_blocks =
      fm_clamp(fm_divide_up(self->largest_learned, LEARNED_PER_BLOCK), 1, MOST_LEARNED_BLOCKS);
  fm_grid tiles = {
      fm_clamp(self->layout.queries.tasks + self->layout.keys.tasks + split_work_tiles(self),
               learned_blocks, INT32_MAX),
      FM_ROW_THREADS, 0};
  if (finishes_dq(self->config, &self->job->shape) && !has_accumulators(self)) tiles.blocks = 0;
  if (self->args.follows_plan) {
    FM_TRY(fm_enqueue_plan(self->loaded, self->config, &self->swapped.job, &self->geometry,
                           in_workspace(self, self->layout.plan), fault));
  }
  FM_TRY(enqueue_stage(self, self->loaded->prepare, tiles, fault));
  FM_TRY(enqueue_passes(self, fault));
  if (!converts(self)) return FM_OK;
  return enqueue_stage(self, self->loaded->convert, tiles, fault);
}

static bool has_too_many(const workspace_layout *layout) {
  return layout->queries.tasks + layout->keys.tasks > INT32_MAX ||
         layout->queries.stored > INT32_MAX || layout->keys.stored > INT32_MAX;
}

fm_status fm_launch_backward(const fm_loaded *loaded, const fm_launch_config *config,
                             const fm_job *job, const void *plan, fm_fault *fault) {
  (void)plan;
  backward_launch self = {.loaded = loaded, .config = config, .job = job};
  swap_axes(job, &self.swapped);
  const fm_shape *swapped = &self.swapped.job.shape;
  FM_TRY(fm_geometry_of(config, &self.swapped.job, &self.geometry, fault));
  group_heads(config, &self.geometry.tiling);
  self.layout = lay_out(config, job, swapped, &self.geometry.tiling, self.geometry.layout.bytes);
  if (has_too_many(&self.layout)) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "the call makes more than 2^31 tiles");
  }
  FM_TRY(fm_check_workspace(job->call, self.layout.bytes, fault));
  fill_arguments(&self);
  if (fm_spec_has_lists(&config->spec)) {
    FM_TRY(fm_schedule_lists(config, job, &self.args.walk, fault));
    self.args.tail.first = self.args.walk.schedule.work_tiles;
  }
  if (fm_target_of(config)->uses_tma && self.args.walk.schedule.work_tiles && swapped->kv_len) {
    FM_TRY(encode_backward_maps(&self, fault));
  }
  return enqueue_all(&self, fault);
}
