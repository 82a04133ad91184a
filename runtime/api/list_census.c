/* The mask is tried on each listed pair. An estimate takes one of each run of rows of tiles. */
#include "runtime/api/list_census.h"

#include "base/integer.h"

enum { ESTIMATE_PAIRS = 1 << 23, FEWEST_ROWS = 64, IS_LISTED = 2 };

typedef struct list_row {
  const fm_job *job;
  fm_strip *mask; /* NULL without one */
  fm_cpu_sequence sequence;
  int64_t kv_head, first, queries;
} list_row;

static uint64_t count_kept_keys(const list_row *row, int64_t key, int64_t count) {
  if (!row->mask) return (uint64_t)(count * row->queries);
  uint64_t kept = 0;
  for (int64_t done = 0; done < count; done += row->mask->capacity) {
    int width = (int)fm_clamp(count - done, 0, row->mask->capacity);
    fm_strip_set_keys(row->mask, row->sequence.keys.position + key + done, 1, width);
    for (int64_t q = row->first; q < row->first + row->queries; q++) {
      const fm_value *values = fm_strip_row(row->mask, row->sequence.queries.position + q);
      for (int i = 0; i < width; i++) kept += (uint64_t)values[i].i;
    }
  }
  return kept;
}

/* A list is a row of slots, one for each key that its entries could name. */
static void count_listed_tile(const list_row *row, int64_t slot, uint64_t weight,
                              fm_analysis *totals) {
  int64_t block = fm_call_key_block(row->job->call), keys = 0;
  int64_t end = fm_clamp(slot + totals->tile_kv, 0, row->job->shape.listed_keys);
  uint64_t kept = 0;
  for (int64_t count = 0; slot < end; slot += count) {
    count = fm_clamp(block - slot % block, 0, end - slot);
    int64_t key =
        fm_cpu_listed_key(row->job, &row->sequence, row->kv_head, row->first, slot / block);
    if (key < 0) continue;
    key += slot % block;
    int64_t valid = fm_clamp(row->sequence.keys.length - key, 0, count);
    keys += valid;
    kept += count_kept_keys(row, key, valid);
  }
  bool is_full = kept == (uint64_t)(totals->tile_kv * row->queries);
  *(!keys     ? &totals->skipped_tiles
    : is_full ? &totals->full_tiles
              : &totals->partial_tiles) += weight;
  totals->kept_pairs += kept * weight;
}

static void count_list_rows(const fm_job *job, fm_strip *mask, const fm_count_desc *how,
                            fm_analysis *totals) {
  const fm_shape *shape = &job->shape;
  int64_t heads = mask && mask->stages.uses_head ? shape->heads : shape->kv_heads;
  int64_t alike = shape->heads / heads, rows = fm_divide_up(shape->q_len, totals->tile_q);
  int64_t all = shape->batch * heads * rows, run = 1;
  if (how->flags & FM_COUNT_MAY_ESTIMATE) {
    int64_t affordable = ESTIMATE_PAIRS / totals->tile_q / (shape->listed_keys + 1);
    run += (all - 1) / fm_clamp(affordable, FEWEST_ROWS, INT64_MAX);
  }
  totals->is_estimate = run > 1;
  for (int64_t first = 0; first < all; first += run) {
    int64_t count = fm_clamp(all - first, 1, run);
    /* Scattered, so that no period of the lists or of the mask can bias the sample. */
    int64_t index =
        first + (int64_t)(((uint64_t)first * 0x9e3779b97f4a7c15U >> 24) % (uint64_t)count);
    int64_t h = index / rows % heads * alike;
    list_row row = {job, mask, fm_cpu_sequence_of(job, index / rows / heads),
                    .kv_head = h / (shape->heads / shape->kv_heads),
                    .first = index % rows * totals->tile_q};
    row.queries = fm_clamp(row.sequence.queries.length - row.first, 0, totals->tile_q);
    if (mask) fm_inspect_set_head(mask, &row.sequence, h, 0);
    for (int64_t slot = 0; row.queries && slot < shape->listed_keys; slot += totals->tile_kv) {
      count_listed_tile(&row, slot, (uint64_t)(count * alike), totals);
    }
    if (how->progress && first / run % 1024 == 1023)
      how->progress(how->progress_user, (uint64_t)first, (uint64_t)all, "counting tiles");
  }
}

fm_status fm_take_list_census(const fm_mod *mod, const fm_checked *checked,
                              const fm_count_desc *how, fm_analysis *totals, fm_fault *fault) {
  const fm_shape *shape = &checked->job.shape;
  if ((double)shape->batch * shape->heads * shape->q_len * (shape->listed_keys + 1) >= 0x1p63) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "the call has more than 2^63 listed pairs to count");
  }
  if (mod->program.mask == FM_NO_NODE) {
    count_list_rows(&checked->job, NULL, how, totals);
    return FM_OK;
  }
  fm_strip mask;
  fm_status status = fm_inspect_open(&mask, mod, mod->program.mask, checked, fault);
  if (status == FM_OK) count_list_rows(&checked->job, &mask, how, totals);
  fm_strip_free(&mask);
  return status;
}

static void mark_listed(const fm_job *job, const fm_cpu_sequence *sequence,
                        const fm_sample_desc *desc, int64_t query, uint8_t *kept) {
  int64_t kv_head = desc->h / (job->shape.heads / job->shape.kv_heads);
  for (int64_t entry = 0; entry < job->call->key_lists.indices.sizes[3]; entry++) {
    int64_t key = fm_cpu_listed_key(job, sequence, kv_head, query, entry);
    if (key < 0) continue;
    int64_t end = key + fm_call_key_block(job->call) - desc->kv_first;
    int64_t column = fm_divide_up(fm_clamp(key - desc->kv_first, 0, INT64_MAX), desc->kv_step);
    for (; column < desc->kv_count && column * desc->kv_step < end; column++) {
      kept[column] |= IS_LISTED;
    }
  }
}

void fm_drop_unlisted(const fm_job *job, const fm_cpu_sequence *sequence,
                      const fm_sample_desc *desc) {
  if (!(job->features & FM_FEATURE_KEY_LISTS)) return;
  for (int64_t row = 0; row < desc->q_count; row++) {
    uint8_t *kept = desc->kept + row * desc->kv_count;
    int64_t query = desc->q_first + row * desc->q_step;
    if (query < sequence->queries.length) mark_listed(job, sequence, desc, query, kept);
    for (int64_t column = 0; column < desc->kv_count; column++) {
      kept[column] = kept[column] > IS_LISTED;
    }
  }
}
