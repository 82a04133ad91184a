#include "runtime/args/dtypes.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/args/validate.h"

fm_status fm_validate_dtypes(int q, int kv, bool is_backward, fm_fault *fault) {
  if (!fm_dtype_is_float(q) && !fm_dtype_is_fp8(q)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "q is %s; expected bf16, f16 or f32, or e4m3 or e5m2",
                   fm_dtype_label(q));
  }
  if (kv != q && !fm_dtype_is_quantised(kv) && !(q == FM_F32 && fm_dtype_is_float(kv))) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "k is %s; expected %s, as q is, or %se4m3, e5m2 or i8",
                   fm_dtype_label(kv), fm_dtype_label(q), q == FM_F32 ? "bf16, f16, " : "");
  }
  if (is_backward && fm_dtype_is_quantised(kv)) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                   "8-bit inputs have no gradients, and k and v are %s; train in bf16 or f16",
                   fm_dtype_label(kv));
  }
  if (!is_backward || kv == q) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                 "a backward pass takes q, k and v in one dtype, but q is %s and k is %s",
                 fm_dtype_label(q), fm_dtype_label(kv));
}

int fm_out_dtype(int q, int wanted) {
  if (!fm_dtype_is_fp8(q)) return q;
  return wanted == FM_F16 ? FM_F16 : FM_BF16;
}

/* Beside an f32 q, an 8-bit cache is widened to f16, which keeps more of q than bf16 does. */
void fm_spec_set_dtypes(fm_kernel_spec *spec, fm_dtypes dtypes) {
  spec->dtype = dtypes.out;
  if (dtypes.q == FM_F32) spec->dtype = fm_dtype_is_quantised(dtypes.kv) ? FM_F16 : dtypes.kv;
  spec->q_dtype = dtypes.q == spec->dtype ? 0 : dtypes.q;
  spec->kv_dtype = dtypes.kv == spec->dtype ? 0 : dtypes.kv;
}

fm_dtypes fm_spec_dtypes(const fm_kernel_spec *spec) {
  return (fm_dtypes){spec->q_dtype ? spec->q_dtype : spec->dtype,
                     spec->kv_dtype ? spec->kv_dtype : spec->dtype,
                     spec->q_dtype == FM_F32 ? FM_F32 : spec->dtype};
}

fm_dtypes_text fm_describe_dtypes(fm_dtypes dtypes) {
  bool has_kv = dtypes.kv != dtypes.q, has_out = dtypes.out != dtypes.q;
  fm_dtypes_text described;
  (void)snprintf(described.text, sizeof described.text, "%.8s%s%.8s%s%.8s",
                 fm_dtype_label(dtypes.q), has_kv ? "/" : "",
                 has_kv ? fm_dtype_label(dtypes.kv) : "", has_out ? ">" : "",
                 has_out ? fm_dtype_label(dtypes.out) : "");
  return described;
}

fm_status fm_validate_scales(const fm_tensor *scales, const char *name, const fm_tensor *scaled,
                             int sequences, fm_fault *fault) {
  static const char *const layouts[] = {"[heads]", "[sequences, heads]",
                                        "the first three sizes of its tensor"};
  int rank = scales->rank;
  if (!rank) return FM_OK;
  if (!fm_dtype_is_quantised(scaled->dtype)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s is for an 8-bit tensor, but its tensor is %s",
                   name, fm_dtype_label(scaled->dtype));
  }
  if (scales->dtype != FM_F32 || rank < 1 || rank > 3) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s is %s of rank %d; expected f32 of rank 1, 2 or 3",
                   name, fm_dtype_label(scales->dtype), rank);
  }
  const int64_t by_head[] = {sequences, scaled->sizes[1]};
  const int64_t *expected = rank == 3 ? scaled->sizes : by_head + 2 - rank;
  for (int i = 0; i < rank; i++) {
    if (scales->sizes[i] == expected[i] || (rank < 3 && scales->sizes[i] == 1)) continue;
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "%s.sizes[%d] is %" PRId64 "; expected %" PRId64 "%s, as rank %d is %s", name, i,
                   scales->sizes[i], expected[i], rank < 3 ? " or 1" : "", rank, layouts[rank - 1]);
  }
  return FM_OK;
}
