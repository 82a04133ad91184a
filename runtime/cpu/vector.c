/* Loads, stores and inner loops of the CPU back end. */
#include "runtime/cpu/vector.h"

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

double fm_cpu_load(const fm_tensor *tensor, int64_t offset) {
  if (tensor->dtype == FM_F32) return ((const float *)tensor->data)[offset];
  uint16_t bits = ((const uint16_t *)tensor->data)[offset];
  return tensor->dtype == FM_F16 ? fm_f16_to_float(bits) : fm_bf16_to_float(bits);
}

void fm_cpu_store(const fm_tensor *tensor, int64_t offset, double value) {
  if (tensor->dtype == FM_F32) {
    ((float *)tensor->data)[offset] = (float)value;
  } else {
    ((uint16_t *)tensor->data)[offset] =
        tensor->dtype == FM_F16 ? fm_float_to_f16((float)value) : fm_float_to_bf16((float)value);
  }
}

void fm_cpu_load_row(const fm_tensor *tensor, int64_t offset, double *row) {
  for (int64_t d = 0; d < tensor->sizes[3]; d++)
    row[d] = fm_cpu_load(tensor, offset + d * tensor->strides[3]);
}

void fm_cpu_store_row(const fm_tensor *tensor, int64_t offset, const double *row, double factor) {
  for (int64_t d = 0; d < tensor->sizes[3]; d++) {
    fm_cpu_store(tensor, offset + d * tensor->strides[3], row ? factor * row[d] : 0);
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
