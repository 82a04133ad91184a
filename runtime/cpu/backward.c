/* Recomputes each weight from the lse, and sends its gradient to q, k, v and the learned tensors.
 */
#include "runtime/cpu/backward.h"

#include <math.h>

#include "templates/abi/backward_arguments.h"

int64_t fm_cpu_backward_tasks(const fm_shape *shape) {
  return shape->heads && shape->q_len ? (int64_t)shape->batch * shape->kv_heads : 0;
}

static size_t longest_keys(const fm_job *job) {
  int64_t longest = 0;
  for (int64_t b = 0; b < job->shape.batch; b++) {
    int64_t length = fm_cpu_sequence_of(job, b).keys.length;
    if (length > longest) longest = length;
  }
  return (size_t)longest;
}

double fm_cpu_backward_bytes(const fm_job *job, const fm_cpu_derivative *derivative) {
  double columns = (double)(job->call->k.sizes[3] + job->call->v.sizes[3]);
  return sizeof(double) * (columns * (double)longest_keys(job) + (double)derivative->sum_count);
}

bool fm_cpu_backward_init(fm_cpu_backward *pass, fm_cpu_walk *walk,
                          const fm_cpu_derivative *derivative, fm_arena *arena) {
  const fm_call *call = walk->job->call;
  size_t keys = longest_keys(walk->job);
  pass->walk = walk;
  pass->derivative = derivative;
  pass->learned = FM_ARENA_NEW(arena, double, derivative->sum_count);
  return pass->learned && fm_cpu_block_init(&pass->dout, FM_CPU_QUERIES, &call->v, arena) &&
         fm_cpu_block_init(&pass->dq, FM_CPU_QUERIES, &call->q, arena) &&
         fm_cpu_block_init(&pass->out, 1, &call->v, arena) &&
         fm_cpu_block_init(&pass->dk, keys, &call->k, arena) &&
         fm_cpu_block_init(&pass->dv, keys, &call->v, arena);
}

static void clear(const fm_tensor *tensor) {
  for (int64_t b = 0; b < tensor->sizes[0]; b++) {
    for (int64_t h = 0; h < tensor->sizes[1]; h++) {
      for (int64_t row = 0; row < tensor->sizes[2]; row++) {
        fm_cpu_store_row(tensor, fm_cpu_offset(tensor, b, h, row), NULL, 0);
      }
    }
  }
}

void fm_cpu_backward_clear(const fm_gradients *gradients) {
  clear(&gradients->dq);
  clear(&gradients->dk);
  clear(&gradients->dv);
}

static void load_row(fm_cpu_backward *pass, int row) {
  const fm_cpu_walk *walk = pass->walk;
  const fm_call *call = walk->job->call;
  const fm_tensor *dout = &call->gradients->dout, *dlse = &call->gradients->dlse;
  fm_cpu_load_row(dout, fm_cpu_walk_offset(walk, dout, row), fm_cpu_row(pass->dout, row));
  if (walk->job->no_softmax) {
    pass->sums[row] = (fm_cpu_row_sum){-INFINITY, 0};
    return;
  }
  fm_cpu_load_row(&call->out, fm_cpu_walk_offset(walk, &call->out, row), pass->out.data);
  pass->sums[row] =
      (fm_cpu_row_sum){fm_cpu_load(&call->lse, fm_cpu_walk_offset(walk, &call->lse, row)), 1};
  pass->baseline[row] = fm_cpu_dot(fm_cpu_row(pass->dout, row), pass->out.data, pass->out.width) -
                        (dlse->rank ? fm_cpu_load(dlse, fm_cpu_walk_offset(walk, dlse, row)) : 0);
}

static void add_logit(fm_cpu_row_sum *sum, double logit) {
  if (logit > sum->top) *sum = (fm_cpu_row_sum){logit, sum->total * exp(sum->top - logit)};
  if (logit != -INFINITY) sum->total += exp(logit - sum->top);
}

static void sum_element(void *sums, const fm_cpu_element *element) {
  add_logit((fm_cpu_row_sum *)sums + element->row, element->logit);
}

static bool is_huge(double lse) { return isfinite(lse) && fabs(lse) > FM_HUGE_LSE; }

/* A huge lse has lost the logarithm of its row's sum, so the row is summed again. */
static void renormalise_huge_rows(fm_cpu_backward *pass) {
  fm_cpu_walk *walk = pass->walk;
  fm_cpu_row_sum sums[FM_CPU_QUERIES];
  bool any = false;
  for (int row = 0; row < walk->row_count; row++) {
    any |= is_huge(pass->sums[row].top);
    sums[row] = (fm_cpu_row_sum){-INFINITY, 0};
  }
  if (!any) return;
  fm_cpu_walk_elements(walk, sum_element, sums);
  for (int row = 0; row < walk->row_count; row++) {
    double lse = pass->sums[row].top;
    add_logit(&sums[row], fm_cpu_walk_sink(walk, row));
    /* An lse well above these keys' own was merged with other keys', and is the best there is. */
    bool is_own = sums[row].top - lse + log(sums[row].total) >= -FM_LSE_SLACK * fabs(lse);
    if (is_huge(lse) && is_own) pass->sums[row] = sums[row];
  }
}

static double weight_of(const fm_cpu_backward *pass, int row, double logit) {
  fm_cpu_row_sum sum = pass->sums[row];
  return logit == -INFINITY || sum.top == -INFINITY ? 0 : exp(logit - sum.top) / sum.total;
}

/* An element without weight is left out, since the mod's derivative there may be infinite. */
static void add_element(void *user, const fm_cpu_element *element) {
  fm_cpu_backward *pass = user;
  fm_cpu_walk *walk = pass->walk;
  const fm_cpu_derivative *derivative = pass->derivative;
  bool has_softmax = !walk->job->no_softmax;
  double weight = has_softmax ? weight_of(pass, element->row, element->logit) : element->logit;
  if (has_softmax && weight == 0) return;
  const double *dout = fm_cpu_row(pass->dout, element->row);
  fm_cpu_add_scaled(fm_cpu_row(pass->dv, element->key), dout, weight * element->dropout,
                    pass->dv.width);
  double by_weight = element->dropout * fm_cpu_dot(dout, element->v, pass->dout.width);
  double by_logit = has_softmax ? weight * (by_weight - pass->baseline[element->row]) : by_weight;
  fm_cpu_derivative_add(derivative, derivative->of_score, &walk->mod, by_logit, pass->learned);

  double by_dot = by_logit * walk->job->scale;
  if (derivative->program.score != FM_NO_NODE) {
    if (derivative->dscore == FM_NO_NODE) return;
    by_dot *= walk->mod.values[derivative->dscore].f;
  }
  fm_cpu_add_scaled(fm_cpu_row(pass->dq, element->row), element->k, by_dot, pass->dq.width);
  fm_cpu_add_scaled(fm_cpu_row(pass->dk, element->key), fm_cpu_row(walk->q, element->row), by_dot,
                    pass->dk.width);
}

static void run_block(fm_cpu_backward *pass) {
  fm_cpu_walk *walk = pass->walk;
  const fm_tensor *dq = &walk->job->call->gradients->dq;
  fm_cpu_block_clear(pass->dq, 0, walk->row_count);
  for (int row = 0; row < walk->row_count; row++) load_row(pass, row);
  renormalise_huge_rows(pass);
  fm_cpu_walk_elements(walk, add_element, pass);
  for (int row = 0; row < walk->row_count; row++) {
    fm_cpu_store_row(dq, fm_cpu_walk_offset(walk, dq, row), fm_cpu_row(pass->dq, row), 1);
    double weight = weight_of(pass, row, fm_cpu_walk_sink(walk, row));
    if (weight == 0) continue;
    fm_cpu_derivative_add(pass->derivative, pass->derivative->of_sink, &walk->mod,
                          -weight * pass->baseline[row], pass->learned);
  }
}

static void store_keys(const fm_cpu_walk *walk, const fm_tensor *tensor, fm_cpu_block sums) {
  const fm_cpu_span *keys = &walk->sequence.keys;
  for (int64_t key = 0; key < keys->length; key++) {
    int64_t offset = fm_cpu_offset(tensor, keys->batch, walk->kv_head, keys->first_row + key);
    fm_cpu_store_row(tensor, offset, fm_cpu_row(sums, key), 1);
  }
  fm_cpu_block_clear(sums, 0, keys->length);
}

void fm_cpu_backward_run(fm_cpu_backward *pass) {
  fm_cpu_walk *walk = pass->walk;
  const fm_shape *shape = &walk->job->shape;
  int group = shape->heads / shape->kv_heads;
  for (int member = 0; member < group; member++) {
    fm_cpu_walk_head(walk, walk->task / shape->kv_heads,
                     walk->task % shape->kv_heads * group + member);
    for (int64_t first = 0; first < walk->sequence.queries.length; first += FM_CPU_QUERIES) {
      fm_cpu_walk_block(walk, first);
      run_block(pass);
    }
  }
  store_keys(walk, &walk->job->call->gradients->dk, pass->dk);
  store_keys(walk, &walk->job->call->gradients->dv, pass->dv);
}
