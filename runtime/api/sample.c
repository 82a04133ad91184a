/* A mod's mask and scores over a rectangle of pairs, for pictures. */
#include <inttypes.h>
#include <string.h>

#include "runtime/api/host_order.h"
#include "runtime/api/list_census.h"
#include "runtime/args/error.h"
#include "runtime/args/validate.h"

static fm_status check_index(const char *name, int64_t index, int size, fm_fault *fault) {
  if (index >= 0 && index < size) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                 "fm_sample_desc reaches %s = %" PRId64 "; expected 0 or more, and under %d", name,
                 index, size);
}

static fm_status check_axis(const char *name, int64_t first, int64_t step, int64_t count,
                            int length, fm_fault *fault) {
  if (count < 0 || count > FM_MAX_LENGTH || step < 0 || step > FM_MAX_LENGTH) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "fm_sample_desc.%s_count and %s_step must be from 0 to 2^30", name, name);
  }
  if (!count) return FM_OK;
  FM_TRY(check_index(name, first, length, fault));
  return check_index(name, first + (count - 1) * step, length, fault);
}

static void fill_rectangle(fm_strip *strip, const fm_cpu_sequence *sequence,
                           const fm_sample_desc *desc, bool scores) {
  int64_t q_first = sequence->queries.position + desc->q_first;
  int64_t kv_first = sequence->keys.position + desc->kv_first;
  fm_inspect_set_head(strip, sequence, desc->h, (float)desc->score);
  for (int64_t column = 0; column < desc->kv_count; column += strip->capacity) {
    int64_t left = desc->kv_count - column;
    int width = left < strip->capacity ? (int)left : strip->capacity;
    fm_strip_set_keys(strip, kv_first + column * desc->kv_step, desc->kv_step, width);
    for (int64_t row = 0; row < desc->q_count; row++) {
      const fm_value *values = fm_strip_row(strip, q_first + row * desc->q_step);
      int64_t at = row * desc->kv_count + column;
      for (int i = 0; scores && i < width; i++) desc->scores[at + i] = values[i].f;
      for (int i = 0; !scores && i < width; i++) desc->kept[at + i] = (uint8_t)values[i].i;
    }
  }
}

static fm_status sample_root(const fm_mod *mod, const fm_checked *checked,
                             const fm_cpu_sequence *sequence, const fm_sample_desc *desc,
                             fm_host_order *order, bool scores, fm_fault *fault) {
  fm_id root = scores ? mod->program.score : mod->program.mask;
  if (root == FM_NO_NODE) {
    size_t count = (size_t)(desc->q_count * desc->kv_count);
    for (size_t i = 0; scores && i < count; i++) desc->scores[i] = (float)desc->score;
    if (!scores) memset(desc->kept, 1, count);
    return FM_OK;
  }
  fm_strip strip;
  fm_status status = fm_inspect_open(&strip, mod, root, checked, fault);
  if (status == FM_OK) {
    fm_host_order_apply(order, desc->b, &strip);
    fill_rectangle(&strip, sequence, desc, scores);
  }
  fm_strip_free(&strip);
  return status;
}

static void drop_padding(const fm_cpu_sequence *sequence, const fm_sample_desc *desc) {
  int64_t past = sequence->keys.length - desc->kv_first;
  int64_t valid = past > 0 ? (past - 1) / desc->kv_step + 1 : 0;
  for (int64_t row = 0; row < desc->q_count; row++) {
    int64_t first = desc->q_first + row * desc->q_step < sequence->queries.length ? valid : 0;
    if (first >= desc->kv_count) continue;
    memset(desc->kept + row * desc->kv_count + first, 0, (size_t)(desc->kv_count - first));
  }
}

static fm_status sample_area(fm_mod *mod, const fm_checked *checked, const fm_sample_desc *area,
                             fm_host_order *order, fm_fault *fault) {
  if (area->order_of) {
    fm_kernel_set *set = NULL;
    fm_kernel *kernel = NULL;
    FM_TRY(fm_inspect_select(mod, area->order_of, checked, &set, &kernel, fault));
    FM_TRY(fm_host_order_open(order, kernel, checked, fault));
  }
  fm_cpu_sequence sequence = fm_cpu_sequence_of(&checked->job, area->b);
  if (area->kept) {
    FM_TRY(sample_root(mod, checked, &sequence, area, order, false, fault));
    drop_padding(&sequence, area);
    fm_drop_unlisted(&checked->job, &sequence, area);
  }
  return area->scores ? sample_root(mod, checked, &sequence, area, order, true, fault) : FM_OK;
}

static fm_status sample(fm_mod *mod, const fm_call *call, const fm_sample_desc *desc,
                        fm_fault *fault) {
  FM_REQUIRE(fault, mod);
  FM_REQUIRE(fault, desc);
  fm_sample_desc area;
  fm_checked checked;
  FM_TRY(fm_descriptor_read(&area, sizeof area, desc, "fm_sample_desc", fault));
  if (!area.q_step) area.q_step = 1;
  if (!area.kv_step) area.kv_step = 1;
  fm_needs needs = {.tensors = area.scores ? NULL : mod->mask_reads};
  FM_TRY(fm_check_call(mod, call, needs, &checked, fault));
  FM_TRY(fm_inspect_check(&checked.job, fault));
  const fm_shape *shape = &checked.job.shape;
  FM_TRY(check_axis("q", area.q_first, area.q_step, area.q_count, shape->q_len, fault));
  FM_TRY(check_axis("kv", area.kv_first, area.kv_step, area.kv_count, shape->kv_len, fault));
  if (!area.q_count || !area.kv_count) return FM_OK;
  FM_TRY(check_index("b", area.b, shape->batch, fault));
  FM_TRY(check_index("h", area.h, shape->heads, fault));
  fm_host_order order = {0};
  fm_status status = sample_area(mod, &checked, &area, &order, fault);
  fm_host_order_free(&order);
  return status;
}

fm_status fm_mod_sample(fm_mod *mod, const fm_call *call, const fm_sample_desc *desc) {
  fm_fault fault;
  return fm_finish(sample(mod, call, desc, &fault), &fault);
}
