/* Allocating host tensors, and storing numbers in them. */
#include "cli/data/array.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/report.h"

bool array_create(const char *name, fm_dtype dtype, int rank, const int64_t *sizes,
                  fm_tensor *array) {
  /* Empty dimensions count as one here, so that no stride overflows either. */
  int64_t extent = (int64_t)fm_dtype_size(dtype);
  bool fits = true;
  for (int i = 0; fits && i < rank; i++) {
    fits = !__builtin_mul_overflow(extent, sizes[i] ? sizes[i] : 1, &extent);
  }
  if (fits) {
    *array = fm_tensor_contiguous(NULL, dtype, rank, sizes);
    array->data = calloc(array_bytes(array) + 1, 1);
    if (array->data) return true;
  }
  return FAIL("not enough memory for %s, shaped %s", name, sizes_describe(rank, sizes).text);
}

size_t array_count(const fm_tensor *array) {
  size_t count = 1;
  for (int i = 0; i < array->rank; i++) count *= (size_t)array->sizes[i];
  return count;
}

size_t array_bytes(const fm_tensor *array) {
  return array_count(array) * fm_dtype_size(array->dtype);
}

bool dtype_is_float(fm_dtype dtype) {
  return dtype == FM_BF16 || dtype == FM_F16 || dtype == FM_F32 || dtype == FM_E4M3 ||
         dtype == FM_E5M2;
}

int64_t dtype_largest(fm_dtype dtype) {
  if (dtype == FM_BOOL) return 1;
  if (dtype == FM_U8) return UINT8_MAX;
  return INT64_MAX >> (64 - 8 * fm_dtype_size(dtype));
}

static bool store_float(const fm_tensor *array, size_t index, long double value) {
  void *element = (char *)array->data + index * fm_dtype_size(array->dtype);
  float rounded = (float)value;
  /* Narrowing to eight bits never overflows. */
  if (fabsf(rounded) > (array->dtype == FM_E4M3 ? 464 : array->dtype == FM_E5M2 ? 61440 : INFINITY))
    return false;
  return fm_floats_narrow(&rounded, 1, array->dtype, element) == FM_OK &&
         fm_floats_widen(element, 1, array->dtype, &rounded) == FM_OK &&
         (isfinite(rounded) || !isfinite(value));
}

bool array_store(const fm_tensor *array, size_t index, long double value) {
  fm_dtype dtype = array->dtype;
  if (dtype_is_float(dtype)) return store_float(array, index, value);
  int64_t largest = dtype_largest(dtype);
  int64_t least = dtype == FM_BOOL || dtype == FM_U8 ? 0 : -largest - 1;
  if (!(value >= (long double)least && value <= (long double)largest)) return false;
  int64_t whole = (int64_t)value;
  // clang-format off
  switch (fm_dtype_size(dtype)) {
    case 1: ((uint8_t *)array->data)[index] = (uint8_t)whole; break;
    case 2: ((int16_t *)array->data)[index] = (int16_t)whole; break;
    case 4: ((int32_t *)array->data)[index] = (int32_t)whole; break;
    default: ((int64_t *)array->data)[index] = whole;
  }
  // clang-format on
  return (long double)whole == value;
}

sizes_text sizes_describe(int rank, const int64_t *sizes) {
  sizes_text described = {"["};
  char *end = described.text + 1;
  for (int i = 0; i < rank && i < FM_MAX_RANK; i++) {
    if (i) end += sprintf(end, ", ");
    end += sizes[i] < 0 ? sprintf(end, "_") : sprintf(end, "%" PRId64, sizes[i]);
  }
  sprintf(end, "]");
  return described;
}
