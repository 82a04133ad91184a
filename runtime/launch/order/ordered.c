/* The launch of an ordered kernel: its tables, any copies in their order, and then the pass itself,
 * which gets the tables as two more of the mod's tensors. */
#include "runtime/launch/order/ordered.h"

#include <string.h>

#include "runtime/launch/parts.h"
#include "runtime/launch/targets.h"

enum { MOST_BLOCKS_PER_TABLE = 64, GATHERED_TENSORS = 4 };

/* The tables go first in a plan, or else in the workspace. Offsets are in bytes. */
typedef struct table_layout {
  int slices, lengths[FM_ORDER_SIDES];
  size_t offsets[FM_ORDER_SIDES], bytes;
} table_layout;

static table_layout table_layout_of(const fm_launch_config *config, const fm_shape *shape) {
  table_layout layout = {.slices = config->mask_uses_batch ? shape->batch : 1,
                         .lengths = {shape->q_len, shape->kv_len}};
  for (int side = 0; config->ordered && side < FM_ORDER_SIDES; side++) {
    layout.offsets[side] = layout.bytes;
    layout.bytes =
        fm_after(layout.bytes, (int64_t)layout.slices * layout.lengths[side], sizeof(int));
  }
  return layout;
}

size_t fm_order_table_bytes(const fm_launch_config *config, const fm_shape *shape) {
  return table_layout_of(config, shape).bytes;
}

/* The job as its kernel sees it. */
typedef struct ordered_job {
  fm_job job;
  fm_call call;
  table_layout layout;
  int *tables[FM_ORDER_SIDES];
  fm_word words[FM_MAX_WORDS];
} ordered_job;

static void bind_tables(const fm_launch_config *config, const fm_job *job, const void *memory,
                        ordered_job *self) {
  self->job = *job;
  self->call = *job->call;
  self->job.call = &self->call;
  self->job.words = self->words;
  self->layout = table_layout_of(config, &job->shape);
  fm_word *word = self->words + config->word_count - FM_ORDER_WORDS;
  memcpy(self->words, job->words, (size_t)(word - self->words) * sizeof *word);
  for (int side = 0; side < FM_ORDER_SIDES; side++) {
    int length = self->layout.lengths[side];
    self->tables[side] = (int *)((char *)memory + self->layout.offsets[side]);
    (word++)->address = self->tables[side];
    const long long sizes_and_strides[] = {self->layout.slices, length, length, 1};
    for (int i = 0; i < 4; i++) (word++)->i = sizes_and_strides[i];
  }
  self->call.queries.positions = self->tables[FM_ORDER_QUERIES];
  self->call.keys.positions = self->tables[FM_ORDER_KEYS];
}

static fm_status enqueue_helper(const fm_loaded *loaded, const fm_launch_config *config,
                                const ordered_job *self, void *function, int64_t blocks, void *args,
                                fm_fault *fault) {
  if (blocks > INT32_MAX) return FM_FAIL(fault, FM_ERROR_LIMIT, "the call makes over 2^31 blocks");
  if (!blocks) return FM_OK;
  fm_kernel_launch launch = {function, {blocks, FM_ORDER_THREADS, 0}, {args, (void *)self->words}};
  return fm_enqueue_kernel(loaded->driver, config->spec.arch, &launch, self->call.stream, fault);
}

static fm_status enqueue_tables(const fm_loaded *loaded, const fm_launch_config *config,
                                const ordered_job *self, fm_fault *fault) {
  const fm_shape *shape = &self->job.shape;
  bool swaps = fm_config_is_backward(config);
  fm_order_args args = {.scope = {.batch = shape->batch,
                                  .heads = shape->heads,
                                  .kv_heads = shape->kv_heads,
                                  .q_len = swaps ? shape->kv_len : shape->q_len,
                                  .kv_len = swaps ? shape->q_len : shape->kv_len,
                                  .head_dim = config->spec.head_dim},
                        .tables = {self->tables[0], self->tables[1]},
                        .lengths = {shape->q_len, shape->kv_len}};
  if (self->job.order) args.order = *self->job.order;
  int64_t tables = (int64_t)FM_ORDER_SIDES * self->layout.slices;
  int longer = shape->q_len > shape->kv_len ? shape->q_len : shape->kv_len;
  int64_t idle = 2L * loaded->device.multiprocessors / (tables ? tables : 1);
  args.blocks_per_table = (int)fm_clamp(fm_divide_up(longer, FM_ORDER_THREADS), 1,
                                        fm_clamp(idle, 1, MOST_BLOCKS_PER_TABLE));
  return enqueue_helper(loaded, config, self, loaded->order, tables * args.blocks_per_table, &args,
                        fault);
}

fm_status fm_launch_ordered_plan(const fm_loaded *loaded, const fm_launch_config *config,
                                 const fm_job *job, void *plan, fm_fault *fault) {
  ordered_job self;
  bind_tables(config, job, plan, &self);
  FM_TRY(enqueue_tables(loaded, config, &self, fault));
  return fm_launch_plan(loaded, config, &self.job, (char *)plan + self.layout.bytes, fault);
}

/* Lays out contiguous copies of q, k, v and dout from `offset` on, and gives their end. */
static size_t place_copies(const fm_launch_config *config, const fm_call *call, size_t offset,
                           fm_tensor *copies) {
  const fm_tensor *const shapes[GATHERED_TENSORS] = {&call->q, &call->k, &call->v, &call->q};
  for (int i = 0; fm_config_gathers_rows(config) && i < GATHERED_TENSORS; i++) {
    fm_tensor *copy = &copies[i];
    *copy = *shapes[i];
    copy->data = call->workspace ? (char *)call->workspace + offset : NULL;
    copy->sizes[3] = i < 2 ? config->spec.head_dim : config->spec.value_dim;
    int64_t count = 1;
    for (int axis = 3; axis >= 0; axis--) {
      copy->strides[axis] = count;
      if (__builtin_mul_overflow(count, copy->sizes[axis], &count)) count = INT64_MAX;
    }
    offset = fm_after(offset, count, sizeof(uint16_t));
  }
  return offset;
}

static fm_status enqueue_copies(const fm_loaded *loaded, const fm_launch_config *config,
                                const ordered_job *self, const fm_tensor *copies, fm_fault *fault) {
  const fm_call *call = &self->call;
  const fm_tensor *const sources[GATHERED_TENSORS] = {&call->q, &call->k, &call->v,
                                                      &call->gradients->dout};
  fm_gather_args args;
  int64_t blocks = 0;
  for (int i = 0; i < GATHERED_TENSORS; i++) {
    int side = i == 1 || i == 2 ? FM_ORDER_KEYS : FM_ORDER_QUERIES;
    int length = self->layout.lengths[side];
    args.tensors[i] = (fm_gathered_tensor){.from = fm_view_of(sources[i]),
                                           .to = copies[i].data,
                                           .table = self->tables[side],
                                           .table_stride = config->mask_uses_batch ? length : 0,
                                           .heads = (int)copies[i].sizes[1],
                                           .length = length,
                                           .first_block = (unsigned)blocks};
    blocks += copies[i].sizes[0] * copies[i].sizes[1] * fm_divide_up(length, FM_GATHER_ROWS);
  }
  return enqueue_helper(loaded, config, self, loaded->gather, blocks, &args, fault);
}

static bool uses_plan(const fm_launch_config *config, bool has_plan) {
  return has_plan && !fm_config_is_backward(config);
}

size_t fm_ordered_workspace_size(const fm_launch_config *config, const fm_job *job, bool has_plan) {
  fm_tensor copies[GATHERED_TENSORS];
  size_t tables = uses_plan(config, has_plan) ? 0 : fm_order_table_bytes(config, &job->shape);
  return place_copies(config, job->call, tables, copies) +
         fm_target_of(config)->workspace_size(config, job, has_plan);
}

fm_status fm_launch_ordered(const fm_loaded *loaded, const fm_launch_config *config,
                            const fm_job *job, const void *plan, fm_fault *fault) {
  const fm_call *call = job->call;
  if (!uses_plan(config, plan)) plan = NULL;
  FM_TRY(fm_check_workspace(call, fm_ordered_workspace_size(config, job, plan), fault));
  ordered_job self;
  bind_tables(config, job, plan ? plan : call->workspace, &self);
  if (!plan) FM_TRY(enqueue_tables(loaded, config, &self, fault));

  fm_tensor copies[GATHERED_TENSORS];
  size_t taken = place_copies(config, call, plan ? 0 : self.layout.bytes, copies);
  if (fm_config_gathers_rows(config)) {
    FM_TRY(enqueue_copies(loaded, config, &self, copies, fault));
    self.job.gathered = copies;
  }
  self.call.workspace = (char *)call->workspace + taken;
  self.call.workspace_size -= taken;
  if (plan) plan = (const char *)plan + self.layout.bytes;
  return fm_target_of(config)->launch(loaded, config, &self.job, plan, fault);
}
