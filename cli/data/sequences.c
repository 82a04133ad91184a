#include "cli/data/sequences.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/data/array.h"
#include "cli/data/seeded.h"
#include "cli/report.h"
#include "cli/values.h"

static bool read_lengths(const char *option, const char *text, int64_t batch, int64_t longest,
                         fm_extent *extent) {
  if (!text) return true;
  int32_t *lengths = calloc((size_t)batch + 1, sizeof *lengths);
  if (!lengths) return FAIL("out of memory");
  extent->lengths = lengths;
  int64_t count = parse_lengths(text, lengths, batch);
  if (count != 1 && count != batch) {
    return FAIL("--%s gives %" PRId64 " lengths, for a batch of %" PRId64, option, count, batch);
  }
  for (int64_t b = 0; b < batch; b++) {
    if (count == 1) lengths[b] = lengths[0];
    if (lengths[b] <= longest) continue;
    return FAIL("--%s gives a length of %d, but the shape has room for %" PRId64, option,
                lengths[b], longest);
  }
  return true;
}

bool sequences_describe(const options *given, problem *made) {
  const shape *sizes = &made->shape;
  fm_call *call = &made->call;
  if (GIVEN(given, QUERIES_AT_END)) call->flags |= FM_CALL_QUERIES_AT_END;
  return read_lengths("lengths", given->lengths, sizes->batch, sizes->kv_len, &call->keys) &&
         read_lengths("query-lengths", given->query_lengths, sizes->batch, sizes->q_len,
                      &call->queries);
}

sequence sequence_of(const problem *of, int64_t b) {
  const fm_call *call = &of->call;
  sequence found = {call->queries.lengths ? call->queries.lengths[b] : of->shape.q_len,
                    call->keys.lengths ? call->keys.lengths[b] : of->shape.kv_len, 0};
  if ((call->flags & FM_CALL_QUERIES_AT_END) && found.keys > found.queries) {
    found.first_query = found.keys - found.queries;
  }
  return found;
}

int64_t sequences_distinct(const problem *of) {
  bool differ = of->call.queries.lengths || of->call.keys.lengths;
  return differ || !of->shape.batch ? of->shape.batch : 1;
}

sequence_totals sequences_total(const problem *of) {
  sequence_totals sum = {0};
  for (int64_t b = 0, distinct = sequences_distinct(of); b < distinct; b++) {
    sequence each = sequence_of(of, b);
    double alike = (double)of->shape.batch / (double)distinct;
    double queries = alike * (double)(each.queries * of->shape.heads);
    sum.queries += queries;
    sum.keys += alike * (double)(each.keys * of->shape.kv_heads);
    sum.pairs += queries * (double)each.keys;
  }
  return sum;
}

/* Fills some rows of k or v, given the index of their first element in the unpaged tensor. */
typedef void row_filler(const void *user, size_t first, fm_tensor rows);

static void fill_valid_rows(const problem *made, const fm_tensor *keys, row_filler *fill,
                            const void *user) {
  const shape *sizes = &made->shape;
  const fm_tensor *table = &made->call.page_table;
  const int32_t *pages = table->data;
  int64_t page_size = keys->sizes[2], width = keys->sizes[3];
  for (int64_t b = 0; b < sizes->batch; b++) {
    for (int64_t first = 0, length = sequence_of(made, b).keys; first < length;
         first += page_size) {
      int64_t page = pages ? pages[b * table->sizes[1] + first / page_size] : b;
      int64_t count = (length - first < page_size ? length - first : page_size) * width;
      for (int64_t h = 0; h < sizes->kv_heads; h++) {
        size_t at = (size_t)(page * keys->strides[0] + h * keys->strides[1]);
        char *rows = (char *)keys->data + at * fm_dtype_size(keys->dtype);
        fill(user, (size_t)(((b * sizes->kv_heads + h) * sizes->kv_len + first) * width),
             fm_tensor_contiguous(rows, keys->dtype, 1, &count));
      }
    }
  }
}

typedef struct seeding {
  uint64_t state;
  float deviation;
} seeding;

static void seed_rows(const void *user, size_t first, fm_tensor rows) {
  const seeding *from = user;
  uint64_t state = random_skip(from->state, first);
  fill_normal(&state, from->deviation, &rows);
}

void sequences_seed_keys(const problem *made, uint64_t *state, float deviation,
                         const fm_tensor *keys) {
  const shape *sizes = &made->shape;
  fill_valid_rows(made, keys, seed_rows, &(seeding){*state, deviation});
  *state = random_skip(*state,
                       (uint64_t)(sizes->batch * sizes->kv_heads * sizes->kv_len * keys->sizes[3]));
}

static void copy_rows(const void *user, size_t first, fm_tensor rows) {
  memcpy(rows.data, (const char *)user + first * fm_dtype_size(rows.dtype), array_bytes(&rows));
}

static bool move_to_pool(const problem *made, const char *name, int64_t pages, int64_t page_size,
                         fm_tensor *keys) {
  fm_tensor whole = *keys;
  const int64_t sizes[] = {pages, whole.sizes[1], page_size, whole.sizes[3]};
  *keys = fm_tensor_contiguous(NULL, whole.dtype, 4, sizes);
  if (!whole.data) return true;
  bool ok = array_create(name, whole.dtype, 4, sizes, keys);
  if (ok) fill_valid_rows(made, keys, copy_rows, whole.data);
  free(whole.data);
  return ok;
}

bool sequences_page_scales(const problem *made, const char *name, fm_tensor *scales) {
  if (!made->call.page_table.rank) return true;
  scales->sizes[3] = 1;
  bool ok = move_to_pool(made, name, made->call.k.sizes[0], made->call.k.sizes[2], scales);
  scales->rank = 3;
  return ok;
}

static int64_t pages_for(int64_t keys, int64_t page_size) {
  return (keys + page_size - 1) / page_size;
}

bool sequences_page(const options *given, problem *made) {
  if (!given->page_size) return true;
  fm_call *call = &made->call;
  int64_t page_size = given->page_size, used = 0;
  const int64_t sizes[] = {made->shape.batch, pages_for(made->shape.kv_len, page_size)};
  for (int64_t b = 0; b < sizes[0]; b++) used += pages_for(sequence_of(made, b).keys, page_size);
  if (used > FM_MAX_LENGTH) return FAIL("that takes %" PRId64 " pages; the limit is 2^30", used);
  fm_tensor order = {0};
  if (!array_create("the page table", FM_I32, 2, sizes, &call->page_table) ||
      !array_create("the page table", FM_I32, 1, &used, &order)) {
    return false;
  }
  int32_t *table = call->page_table.data, *shuffled = order.data;
  uint64_t state = (uint64_t)given->seed;
  for (int32_t page = 0; page < used; page++) {
    int64_t other = random_between(&state, 0, page);
    shuffled[page] = shuffled[other];
    shuffled[other] = page;
  }
  for (int64_t b = 0; b < sizes[0]; b++) {
    int64_t count = pages_for(sequence_of(made, b).keys, page_size);
    memcpy(table + b * sizes[1], shuffled, (size_t)count * sizeof *table);
    shuffled += count;
  }
  free(order.data);
  call->keys.max_length = (int32_t)made->shape.kv_len;
  return move_to_pool(made, "k", used, page_size, &call->k) &&
         move_to_pool(made, "v", used, page_size, &call->v);
}
