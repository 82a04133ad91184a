/* fm_append on the host. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "runtime/args/dtypes.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/sequence.h"
#include "runtime/cpu/vector.h"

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

/* How a row's columns are rotated. v has no pairs. */
typedef struct row_rotation {
  const fm_append_desc *desc;
  int64_t pairs, position;
} row_rotation;

typedef struct column_pair {
  int64_t columns[2];
  double values[2];
} column_pair;

static bool is_rotated(row_rotation rotation, int64_t column) {
  int64_t start = rotation.desc->rotary_start;
  return column >= start && column < start + 2 * rotation.pairs;
}

static column_pair rotated_pair(row_rotation rotation, head_row from, int64_t i) {
  const fm_append_desc *desc = rotation.desc;
  bool is_interleaved = desc->flags & FM_APPEND_INTERLEAVED;
  int64_t first = desc->rotary_start + (is_interleaved ? 2 * i : i),
          second = first + (is_interleaved ? 1 : rotation.pairs);
  double x = fm_cpu_load(from.tensor, at_column(from, first)),
         y = fm_cpu_load(from.tensor, at_column(from, second));
  double cosine = table_at(&desc->cos, rotation.position, i),
         sine = table_at(&desc->sin, rotation.position, i);
  return (column_pair){{first, second}, {x * cosine - y * sine, y * cosine + x * sine}};
}

static float scale_for_token(row_rotation rotation, head_row from, int stored) {
  double peak = 0;
  for (int64_t d = 0; d < from.tensor->sizes[3]; d++) {
    if (!is_rotated(rotation, d))
      peak = fmax(peak, fabs(fm_cpu_load(from.tensor, at_column(from, d))));
  }
  for (int64_t i = 0; i < rotation.pairs; i++) {
    column_pair pair = rotated_pair(rotation, from, i);
    peak = fmax(peak, fmax(fabs(pair.values[0]), fabs(pair.values[1])));
  }
  return fmaxf((float)peak / fm_largest_quantised(stored), FLT_MIN);
}

static void move_head(row_rotation rotation, head_row from, head_row to, float scale) {
  size_t bytes = fm_dtype_size((fm_dtype)from.tensor->dtype);
  for (int64_t d = 0; d < from.tensor->sizes[3]; d++) {
    if (is_rotated(rotation, d)) continue;
    if (to.tensor->dtype == from.tensor->dtype) {
      memmove((char *)to.tensor->data + at_column(to, d) * (int64_t)bytes,
              (const char *)from.tensor->data + at_column(from, d) * (int64_t)bytes, bytes);
    } else {
      fm_cpu_store(to.tensor, at_column(to, d),
                   (float)fm_cpu_load(from.tensor, at_column(from, d)) / scale);
    }
  }
  for (int64_t i = 0; i < rotation.pairs; i++) {
    column_pair pair = rotated_pair(rotation, from, i);
    for (int j = 0; j < 2; j++)
      fm_cpu_store(to.tensor, at_column(to, pair.columns[j]), (float)pair.values[j] / scale);
  }
}

/* A new row of one sequence, and where it goes. */
typedef struct row_move {
  int64_t sequence, position;
  fm_cpu_place source, target;
} row_move;

static void move_row(const fm_append_job *job, row_move move, const fm_tensor *from,
                     const fm_tensor *to, const fm_tensor *scales) {
  row_rotation rotation = {&job->desc, from == &job->desc.v ? 0 : job->rotary_pairs, move.position};
  for (int64_t h = 0; from->rank && h < from->sizes[1]; h++) {
    head_row source = {from, fm_cpu_offset(from, move.source.batch, h, move.source.row)},
             target = {to, fm_cpu_offset(to, move.target.batch, h, move.target.row)};
    float one = 1,
          *scale = scales->rank ? fm_cpu_scale(scales, move.sequence, h, move.target) : &one;
    if (scales->rank == 3) *scale = scale_for_token(rotation, source, to->dtype);
    move_head(rotation, source, target, *scale);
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
    fm_cpu_place source = {added.batch, added.first_row + i},
                 target = {held.batch, held.first_row + key};
    int64_t position = desc->positions.rank ? int_at(&desc->positions, source.batch, source.row)
                                            : key + first_position(&desc->keys, b) +
                                                  first_position(&desc->queries, b);
    if (job->rotary_pairs) position = fm_clamp(position, 0, desc->cos.sizes[0] - 1);
    move_row(job, (row_move){b, position, source, source}, &desc->q, &desc->q_out, &(fm_tensor){0});
    if (key < 0 || key >= held.rows) continue;
    if (desc->page_table.rank)
      target = (fm_cpu_place){int_at(&desc->page_table, b, key / cache[2]), key % cache[2]};
    if (target.batch < 0 || target.batch >= cache[0]) continue;
    row_move move = {b, position, source, target};
    move_row(job, move, &desc->k, &desc->k_cache, &desc->k_scale);
    move_row(job, move, &desc->v, &desc->v_cache, &desc->v_scale);
  }
}

void fm_cpu_append(const fm_append_job *job) {
  for (int64_t b = 0; b < job->sequences; b++) append_sequence(job, b);
}
