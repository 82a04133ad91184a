/* An online softmax in float64. */
#include "runtime/cpu/forward.h"

#include <math.h>

#include "base/integer.h"

static int64_t tasks_per_head(const fm_shape *shape) {
  return fm_divide_up(shape->q_len, FM_CPU_QUERIES);
}

int64_t fm_cpu_forward_tasks(const fm_shape *shape) {
  return tasks_per_head(shape) * shape->batch * shape->heads;
}

bool fm_cpu_forward_init(fm_cpu_forward *pass, fm_cpu_walk *walk, fm_arena *arena) {
  pass->walk = walk;
  return fm_cpu_block_init(&pass->out, FM_CPU_QUERIES, &walk->job->call->v, arena);
}

/* Gives the logit's weight. That of NaN or +inf is NaN, which spreads to the whole row. */
static double add_logit(fm_cpu_forward *pass, int row, double logit) {
  if (logit > pass->top[row]) {
    double factor = exp(pass->top[row] - logit), *out = fm_cpu_row(pass->out, row);
    for (int64_t d = 0; d < pass->out.width; d++) out[d] *= factor;
    pass->total[row] *= factor;
    pass->top[row] = logit;
  }
  double weight = exp(logit - pass->top[row]);
  pass->total[row] += weight;
  return weight;
}

static void add_element(void *user, const fm_cpu_element *element) {
  fm_cpu_forward *pass = user;
  double weight =
      pass->walk->job->no_softmax ? element->logit : add_logit(pass, element->row, element->logit);
  fm_cpu_add_scaled(fm_cpu_row(pass->out, element->row), element->v, weight * element->dropout,
                    pass->out.width);
}

static void finish_row(fm_cpu_forward *pass, int row) {
  fm_cpu_walk *walk = pass->walk;
  const fm_call *call = walk->job->call;
  double sink = row < walk->row_count ? fm_cpu_walk_sink(walk, row) : -INFINITY;
  if (sink != -INFINITY) (void)add_logit(pass, row, sink);
  double total = walk->job->no_softmax ? 1 : pass->total[row];
  fm_cpu_store_row(&call->out, fm_cpu_walk_offset(walk, &call->out, row),
                   fm_cpu_row(pass->out, row), total == 0 ? 0 : 1 / total);
  if (call->max_scores.rank) {
    fm_cpu_store(&call->max_scores, fm_cpu_walk_offset(walk, &call->max_scores, row),
                 pass->top[row]);
  }
  if (!call->lse.rank) return;
  fm_cpu_store(&call->lse, fm_cpu_walk_offset(walk, &call->lse, row), pass->top[row] + log(total));
}

void fm_cpu_forward_run(fm_cpu_forward *pass) {
  fm_cpu_walk *walk = pass->walk;
  const fm_shape *shape = &walk->job->shape;
  int64_t head = walk->task / tasks_per_head(shape);
  int64_t q_first = walk->task % tasks_per_head(shape) * FM_CPU_QUERIES;
  fm_cpu_walk_head(walk, head / shape->heads, head % shape->heads);
  fm_cpu_walk_block(walk, q_first);
  int rows = (int)fm_clamp(walk->sequence.queries.rows - q_first, 0, FM_CPU_QUERIES);
  fm_cpu_block_clear(pass->out, 0, rows);
  for (int row = 0; row < rows; row++) {
    pass->top[row] = -INFINITY;
    pass->total[row] = 0;
  }
  fm_cpu_walk_elements(walk, add_element, pass);
  for (int row = 0; row < rows; row++) finish_row(pass, row);
}

static void store_empty_rows(const fm_call *call, int64_t first, int64_t end) {
  const fm_tensor *out = &call->out, *lse = &call->lse, *peaks = &call->max_scores;
  for (int64_t row = first; row < end; row++) {
    for (int64_t h = 0; h < out->sizes[1]; h++) {
      int64_t offset = h * out->strides[1] + row * out->strides[2];
      for (int64_t d = 0; d < out->sizes[3]; d++)
        fm_cpu_store(out, offset + d * out->strides[3], 0);
      if (lse->rank) fm_cpu_store(lse, h * lse->strides[1] + row * lse->strides[2], -INFINITY);
      if (peaks->rank)
        fm_cpu_store(peaks, h * peaks->strides[1] + row * peaks->strides[2], -INFINITY);
    }
  }
}

void fm_cpu_fill_gaps(const fm_job *job) {
  const fm_shape *shape = &job->shape;
  int64_t first = 0;
  for (int b = 0; b < shape->batch; b++) {
    fm_cpu_span span = fm_cpu_span_of(&job->call->queries, b, shape->q_len, shape->packed_queries);
    store_empty_rows(job->call, first, span.first_row);
    first = span.first_row + span.rows;
  }
  store_empty_rows(job->call, first, shape->packed_queries);
}
