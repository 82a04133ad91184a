#include "runtime/cpu_rows.h"

#include <math.h>
#include <string.h>

#include "base/half.h"

/* Loops over this many neighbours at a time, which compilers turn into vector instructions. */
enum { LANES = 8 };

static int64_t tasks_per_head(const fm_shape *shape) {
  return ((int64_t)shape->q_len + FM_CPU_QUERIES - 1) / FM_CPU_QUERIES;
}

int64_t fm_cpu_task_count(const fm_shape *shape) {
  return tasks_per_head(shape) * shape->batch * shape->heads;
}

static bool reserve(fm_cpu_block *block, size_t count, const fm_tensor *like, fm_arena *arena) {
  block->width = (like->sizes[3] + LANES - 1) / LANES * LANES;
  block->data = fm_arena_array(arena, (size_t)block->width, count * sizeof(double));
  return block->data != NULL;
}

bool fm_cpu_rows_init(fm_cpu_rows *rows, const fm_job *job, const fm_cpu_schedule *schedule,
                      fm_arena *arena) {
  const fm_call *call = job->call;
  rows->job = job;
  if (!fm_cpu_mod_init(&rows->mod, schedule, arena)) return false;
  fm_value *inputs = rows->mod.inputs;
  inputs[FM_INPUT_BATCH].i = job->shape.batch;
  inputs[FM_INPUT_HEADS].i = job->shape.heads;
  inputs[FM_INPUT_KV_HEADS].i = job->shape.kv_heads;
  inputs[FM_INPUT_Q_LEN].i = job->shape.q_len;
  inputs[FM_INPUT_KV_LEN].i = job->shape.kv_len;
  return reserve(&rows->q, FM_CPU_QUERIES, &call->q, arena) &&
         reserve(&rows->k, FM_CPU_KEYS, &call->k, arena) &&
         reserve(&rows->v, FM_CPU_KEYS, &call->v, arena) &&
         reserve(&rows->out, FM_CPU_QUERIES, &call->v, arena);
}

static double *row_of(fm_cpu_block block, int row) { return block.data + row * block.width; }

static int64_t offset_of(const fm_tensor *tensor, int64_t b, int64_t h, int64_t position) {
  return b * tensor->strides[0] + h * tensor->strides[1] + position * tensor->strides[2];
}

static void widen(const fm_tensor *tensor, int64_t offset, double *row) {
  const uint16_t *halves = tensor->data;
  for (int64_t d = 0; d < tensor->sizes[3]; d++, offset += tensor->strides[3]) {
    if (tensor->dtype == FM_F32) {
      row[d] = ((const float *)tensor->data)[offset];
    } else {
      row[d] = tensor->dtype == FM_F16 ? fm_f16_to_float(halves[offset])
                                       : fm_bf16_to_float(halves[offset]);
    }
  }
}

static void store(const fm_tensor *tensor, int64_t offset, double exact) {
  float value = (float)exact;
  if (tensor->dtype == FM_F32) {
    ((float *)tensor->data)[offset] = value;
  } else {
    ((uint16_t *)tensor->data)[offset] =
        tensor->dtype == FM_F16 ? fm_float_to_f16(value) : fm_float_to_bf16(value);
  }
}

static double dot(const double *a, const double *b, int64_t width) {
  double sums[LANES] = {0};
  for (int64_t d = 0; d < width; d += LANES) {
#pragma GCC unroll 8
    for (int lane = 0; lane < LANES; lane++) sums[lane] += a[d + lane] * b[d + lane];
  }
  double sum = 0;
  for (int lane = 0; lane < LANES; lane++) sum += sums[lane];
  return sum;
}

static void add_scaled(double *restrict sum, const double *restrict row, double weight,
                       int64_t width) {
  for (int64_t d = 0; d < width; d += LANES) {
#pragma GCC unroll 8
    for (int lane = 0; lane < LANES; lane++) sum[d + lane] += weight * row[d + lane];
  }
}

/* One step of an online softmax; `value` is NULL for the sink. A logit of NaN or +inf has a weight
 * of NaN, which spreads to the whole row. */
static void add_logit(fm_cpu_rows *rows, int row, double logit, const double *value) {
  if (logit == -INFINITY) return;
  double *out = row_of(rows->out, row);
  if (logit > rows->top[row]) {
    double factor = exp(rows->top[row] - logit);
    for (int64_t d = 0; d < rows->out.width; d++) out[d] *= factor;
    rows->total[row] *= factor;
    rows->top[row] = logit;
  }
  double weight = exp(logit - rows->top[row]);
  rows->total[row] += weight;
  if (value) add_scaled(out, value, weight, rows->out.width);
}

static void watch(fm_cpu_rows *rows, fm_id root) {
  if (rows->job->call->warn) fm_cpu_mod_watch(&rows->mod, root, rows->task);
}

static void widen_key(fm_cpu_rows *rows, int key) {
  const fm_job *job = rows->job;
  const fm_value *inputs = rows->mod.inputs;
  int64_t b = inputs[FM_INPUT_B].i;
  int64_t kv_head = inputs[FM_INPUT_H].i / (job->shape.heads / job->shape.kv_heads);
  int64_t kv = inputs[FM_INPUT_KV].i;
  widen(&job->call->k, offset_of(&job->call->k, b, kv_head, kv), row_of(rows->k, key));
  widen(&job->call->v, offset_of(&job->call->v, b, kv_head, kv), row_of(rows->v, key));
  rows->widened[key] = true;
}

/* `row` and `key` are places in the blocks; the mod's inputs hold the positions. */
static void add_pair(fm_cpu_rows *rows, int row, int key) {
  fm_cpu_mod *mod = &rows->mod;
  const fm_program *program = mod->schedule->program;
  if (program->mask != FM_NO_NODE) {
    fm_cpu_mod_run(mod, FM_CPU_MASK);
    if (!mod->values[program->mask].i) return;
  }
  if (!rows->widened[key]) widen_key(rows, key);
  double logit = rows->job->scale * dot(row_of(rows->q, row), row_of(rows->k, key), rows->q.width);
  if (program->score != FM_NO_NODE) {
    mod->inputs[FM_INPUT_SCORE].f = (float)logit;
    fm_cpu_mod_run(mod, FM_CPU_SCORE);
    logit = mod->values[program->score].f;
  }
  watch(rows, program->mask);
  watch(rows, program->score);
  add_logit(rows, row, logit, row_of(rows->v, key));
}

static void enter_row(fm_cpu_rows *rows, int64_t q) {
  rows->mod.inputs[FM_INPUT_Q].i = q;
  fm_cpu_mod_run(&rows->mod, FM_CPU_ROW);
}

static void finish_row(fm_cpu_rows *rows, int row, int64_t b, int64_t h, int64_t q) {
  const fm_call *call = rows->job->call;
  fm_id sink = rows->mod.schedule->program->sink;
  if (sink != FM_NO_NODE && !(call->flags & FM_CALL_NO_SINK)) {
    enter_row(rows, q);
    watch(rows, sink);
    add_logit(rows, row, rows->mod.values[sink].f, NULL);
  }
  double total = rows->total[row];
  const double *out = row_of(rows->out, row);
  int64_t offset = offset_of(&call->out, b, h, q);
  for (int64_t d = 0; d < call->out.sizes[3]; d++) {
    store(&call->out, offset + d * call->out.strides[3], total == 0 ? 0 : out[d] / total);
  }
  if (call->lse.rank)
    store(&call->lse, offset_of(&call->lse, b, h, q), rows->top[row] + log(total));
}

static int at_most(int limit, int64_t count) { return count < limit ? (int)count : limit; }

void fm_cpu_rows_run(fm_cpu_rows *rows, int64_t task) {
  const fm_shape *shape = &rows->job->shape;
  const fm_tensor *queries = &rows->job->call->q;
  int64_t b = task / tasks_per_head(shape) / shape->heads;
  int64_t h = task / tasks_per_head(shape) % shape->heads;
  int64_t q_first = task % tasks_per_head(shape) * FM_CPU_QUERIES;
  int row_count = at_most(FM_CPU_QUERIES, shape->q_len - q_first);
  rows->task = task;
  rows->mod.inputs[FM_INPUT_B].i = b;
  rows->mod.inputs[FM_INPUT_H].i = h;
  fm_cpu_mod_run(&rows->mod, FM_CPU_HEAD);

  for (int row = 0; row < row_count; row++) {
    widen(queries, offset_of(queries, b, h, q_first + row), row_of(rows->q, row));
    memset(row_of(rows->out, row), 0, (size_t)rows->out.width * sizeof(double));
    rows->top[row] = -INFINITY;
    rows->total[row] = 0;
  }
  for (int64_t kv_first = 0; kv_first < shape->kv_len; kv_first += FM_CPU_KEYS) {
    int key_count = at_most(FM_CPU_KEYS, shape->kv_len - kv_first);
    memset(rows->widened, 0, sizeof rows->widened);
    for (int row = 0; row < row_count; row++) {
      enter_row(rows, q_first + row);
      for (int key = 0; key < key_count; key++) {
        rows->mod.inputs[FM_INPUT_KV].i = kv_first + key;
        add_pair(rows, row, key);
      }
    }
  }
  for (int row = 0; row < row_count; row++) finish_row(rows, row, b, h, q_first + row);
}
