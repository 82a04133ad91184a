/* Loads, stores and inner loops of the CPU back end. */
#include "runtime/cpu/vector.h"

#include <math.h>
#include <string.h>

#include "base/half.h"

/* Loops over this many neighbours at a time, which compilers turn into vector instructions. */
enum { LANES = 8 };

bool fm_cpu_block_init(fm_cpu_block *block, size_t count, const fm_tensor *like, fm_arena *arena) {
  block->width = (like->sizes[3] + LANES - 1) / LANES * LANES;
  block->data = fm_arena_array(arena, (size_t)block->width, count * sizeof(double));
  return block->data != NULL;
}

void fm_cpu_block_clear(fm_cpu_block block, int64_t first, int64_t count) {
  memset(fm_cpu_row(block, first), 0, (size_t)(count * block.width) * sizeof(double));
}

static inline double load(fm_dtype dtype, const void *data, int64_t offset) {
  switch (dtype) {
    case FM_F32:
      return ((const float *)data)[offset];
    case FM_F16:
      return fm_f16_to_float(((const uint16_t *)data)[offset]);
    case FM_E4M3:
      return fm_e4m3_to_float(((const uint8_t *)data)[offset]);
    case FM_E5M2:
      return fm_e5m2_to_float(((const uint8_t *)data)[offset]);
    case FM_I8:
      return ((const int8_t *)data)[offset];
    default:
      return fm_bf16_to_float(((const uint16_t *)data)[offset]);
  }
}

double fm_cpu_load(const fm_tensor *tensor, int64_t offset) {
  return load(tensor->dtype, tensor->data, offset);
}

static inline void store(fm_dtype dtype, void *data, int64_t offset, double value) {
  switch (dtype) {
    case FM_F32:
      ((float *)data)[offset] = (float)value;
      break;
    case FM_F16:
      ((uint16_t *)data)[offset] = fm_float_to_f16((float)value);
      break;
    case FM_E4M3:
      ((uint8_t *)data)[offset] = fm_float_to_e4m3((float)value);
      break;
    case FM_E5M2:
      ((uint8_t *)data)[offset] = fm_float_to_e5m2((float)value);
      break;
    case FM_I8:
      ((int8_t *)data)[offset] = (int8_t)(isnan(value) ? 0 : rint(fmax(-127, fmin(value, 127))));
      break;
    default:
      ((uint16_t *)data)[offset] = fm_float_to_bf16((float)value);
  }
}

void fm_cpu_store(const fm_tensor *tensor, int64_t offset, double value) {
  store(tensor->dtype, tensor->data, offset, value);
}

float *fm_cpu_scale(const fm_tensor *scales, int64_t sequence, int64_t h, fm_cpu_place place) {
  float *data = scales->data;
  if (scales->rank == 3) return data + fm_cpu_offset(scales, place.batch, h, place.row);
  if (scales->rank == 2 && scales->sizes[0] > 1) data += sequence * scales->strides[0];
  int last = scales->rank - 1;
  return scales->sizes[last] > 1 ? data + h * scales->strides[last] : data;
}

void fm_cpu_load_row(const fm_tensor *tensor, int64_t offset, double *row) {
  for (int64_t d = 0; d < tensor->sizes[3]; d++)
    row[d] = load(tensor->dtype, tensor->data, offset + d * tensor->strides[3]);
}

void fm_cpu_store_row(const fm_tensor *tensor, int64_t offset, const double *row, double factor) {
  for (int64_t d = 0; d < tensor->sizes[3]; d++) {
    store(tensor->dtype, tensor->data, offset + d * tensor->strides[3], row ? factor * row[d] : 0);
  }
}

double fm_cpu_dot(const double *a, const double *b, int64_t width) {
  double sums[LANES] = {0};
  for (int64_t d = 0; d < width; d += LANES) {
#pragma GCC unroll 8
    for (int lane = 0; lane < LANES; lane++) sums[lane] += a[d + lane] * b[d + lane];
  }
  double sum = 0;
  for (int lane = 0; lane < LANES; lane++) sum += sums[lane];
  return sum;
}

void fm_cpu_add_scaled(double *restrict sum, const double *restrict row, double weight,
                       int64_t width) {
  for (int64_t d = 0; d < width; d += LANES) {
#pragma GCC unroll 8
    for (int lane = 0; lane < LANES; lane++) sum[d + lane] += weight * row[d + lane];
  }
}
