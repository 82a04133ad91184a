/* Helpers for callers that build tensors on the host. */
#include <string.h>

#include "base/half.h"
#include "runtime/args/error.h"
#include "runtime/args/validate.h"

fm_tensor fm_tensor_contiguous(void *data, fm_dtype dtype, int rank, const int64_t *sizes) {
  /* A bad rank is kept, for the call that takes the tensor to refuse. */
  fm_tensor tensor = {.data = data, .dtype = (int32_t)dtype, .rank = sizes || !rank ? rank : -1};
  if (tensor.rank < 1 || tensor.rank > FM_MAX_RANK) return tensor;
  uint64_t stride = 1;
  for (int i = rank - 1; i >= 0; i--) {
    tensor.sizes[i] = sizes[i];
    tensor.strides[i] = (int64_t)stride;
    if (sizes[i] > 1) stride *= (uint64_t)sizes[i];
  }
  return tensor;
}

static fm_status check_conversion(const void *from, size_t count, fm_dtype dtype, const void *to,
                                  fm_fault *fault) {
  if (!fm_dtype_is_float((int)dtype) && !fm_dtype_is_fp8((int)dtype)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "dtype is %s; expected bf16, f16 or f32, or e4m3 or e5m2",
                   fm_dtype_label((int)dtype));
  }
  if (!count) return FM_OK;
  FM_REQUIRE(fault, from);
  FM_REQUIRE(fault, to);
  return FM_OK;
}

fm_status fm_floats_narrow(const float *from, size_t count, fm_dtype dtype, void *to) {
  fm_fault fault;
  FM_TRY(fm_finish(check_conversion(from, count, dtype, to, &fault), &fault));
  if (dtype == FM_F32) {
    if (count) memmove(to, from, count * sizeof *from);
    return FM_OK;
  }
  for (size_t i = 0; i < count; i++) {
    if (fm_dtype_is_fp8((int)dtype)) {
      ((uint8_t *)to)[i] = (dtype == FM_E4M3 ? fm_float_to_e4m3 : fm_float_to_e5m2)(from[i]);
      continue;
    }
    uint16_t bits = dtype == FM_BF16 ? fm_float_to_bf16(from[i]) : fm_float_to_f16(from[i]);
    memcpy((char *)to + i * sizeof bits, &bits, sizeof bits);
  }
  return FM_OK;
}

fm_status fm_floats_widen(const void *from, size_t count, fm_dtype dtype, float *to) {
  if (dtype == FM_F32) return fm_floats_narrow(from, count, dtype, to);
  fm_fault fault;
  FM_TRY(fm_finish(check_conversion(from, count, dtype, to, &fault), &fault));
  for (size_t i = 0; i < count; i++) {
    if (fm_dtype_is_fp8((int)dtype)) {
      to[i] = (dtype == FM_E4M3 ? fm_e4m3_to_float : fm_e5m2_to_float)(((const uint8_t *)from)[i]);
      continue;
    }
    uint16_t bits = 0;
    memcpy(&bits, (const char *)from + i * sizeof bits, sizeof bits);
    to[i] = dtype == FM_BF16 ? fm_bf16_to_float(bits) : fm_f16_to_float(bits);
  }
  return FM_OK;
}
