/* fm_append on the host. */
#include <string.h>

#include "base/integer.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/sequence.h"
#include "runtime/cpu/vector.h"

typedef struct row_place {
  int64_t batch, row;
} row_place;

/* A tensor's row in one head. */
typedef struct head_row {
  const fm_tensor *tensor;
  int64_t offset;
} head_row;

static int64_t at_column(head_row row, int64_t column) {
  return row.offset + column * row.tensor->strides[3];
}

static double table_at(const fm_tensor *table, int64_t position, int64_t pair) {
  return fm_cpu_load(table, position * table->strides[0] + pair * table->strides[1]);
}

static void move_head(const fm_append_desc *desc, head_row from, head_row to, int64_t pairs,
                      int64_t position) {
  int64_t start = desc->rotary_start;
  size_t bytes = fm_dtype_size((fm_dtype)from.tensor->dtype);
  for (int64_t d = 0; d < from.tensor->sizes[3]; d++) {
    if (d >= start && d < start + 2 * pairs) continue;
    memmove((char *)to.tensor->data + at_column(to, d) * (int64_t)bytes,
            (const char *)from.tensor->data + at_column(from, d) * (int64_t)bytes, bytes);
  }
  bool is_interleaved = desc->flags & FM_APPEND_INTERLEAVED;
  for (int64_t i = 0; i < pairs; i++) {
    int64_t first = start + (is_interleaved ? 2 * i : i),
            second = first + (is_interleaved ? 1 : pairs);
    double x = fm_cpu_load(from.tensor, at_column(from, first)),
           y = fm_cpu_load(from.tensor, at_column(from, second));
    double cosine = table_at(&desc->cos, position, i), sine = table_at(&desc->sin, position, i);
    fm_cpu_store(to.tensor, at_column(to, first), x * cosine - y * sine);
    fm_cpu_store(to.tensor, at_column(to, second), y * cosine + x * sine);
  }
}

static void move_row(const fm_append_job *job, const fm_tensor *from, row_place source,
                     const fm_tensor *to, row_place target, int64_t position) {
  int64_t pairs = from == &job->desc.v ? 0 : job->rotary_pairs;
  for (int64_t h = 0; from->rank && h < from->sizes[1]; h++) {
    move_head(&job->desc, (head_row){from, fm_cpu_offset(from, source.batch, h, source.row)},
              (head_row){to, fm_cpu_offset(to, target.batch, h, target.row)}, pairs, position);
  }
}

static int32_t int_at(const fm_tensor *matrix, int64_t row, int64_t column) {
  return ((const int32_t *)matrix->data)[row * matrix->strides[0] + column * matrix->strides[1]];
}

static int64_t first_position(const fm_extent *extent, int64_t b) {
  return (int64_t)extent->position + (extent->positions ? extent->positions[b] : 0);
}

static void append_sequence(const fm_append_job *job, int64_t b) {
  const fm_append_desc *desc = &job->desc;
  const int64_t *cache = desc->k_cache.sizes;
  fm_cpu_span added = fm_cpu_span_of(&desc->queries, b, job->most_new, (int)desc->k.sizes[2]);
  fm_cpu_span held = fm_cpu_span_of(&desc->keys, b, job->capacity, (int)cache[2]);
  /* A length that is too great is not clamped, which would put new rows over old ones. */
  int64_t key = desc->keys.lengths ? desc->keys.lengths[b] : held.rows;
  if (!(desc->flags & FM_APPEND_AFTER_LENGTHS)) key -= added.length;
  for (int64_t i = 0; i < added.length; i++, key++) {
    row_place source = {added.batch, added.first_row + i},
              target = {held.batch, held.first_row + key};
    int64_t position = desc->positions.rank ? int_at(&desc->positions, source.batch, source.row)
                                            : key + first_position(&desc->keys, b) +
                                                  first_position(&desc->queries, b);
    if (job->rotary_pairs) position = fm_clamp(position, 0, desc->cos.sizes[0] - 1);
    move_row(job, &desc->q, source, &desc->q_out, source, position);
    if (key < 0 || key >= held.rows) continue;
    if (desc->page_table.rank)
      target = (row_place){int_at(&desc->page_table, b, key / cache[2]), key % cache[2]};
    if (target.batch < 0 || target.batch >= cache[0]) continue;
    move_row(job, &desc->k, source, &desc->k_cache, target, position);
    move_row(job, &desc->v, source, &desc->v_cache, target, position);
  }
}

void fm_cpu_append(const fm_append_job *job) {
  for (int64_t b = 0; b < job->sequences; b++) append_sequence(job, b);
}
