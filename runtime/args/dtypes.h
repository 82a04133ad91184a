/* Which dtypes q, the cache and out may have together, and the scales of the 8-bit ones. */
#ifndef FM_RUNTIME_ARGS_DTYPES_H
#define FM_RUNTIME_ARGS_DTYPES_H

#include "runtime/args/job.h"

typedef struct fm_dtypes {
  int q, kv, out;
} fm_dtypes;

/* Checks q's dtype, and that of k and v beside it. */
fm_status fm_validate_dtypes(int q, int kv, bool is_backward, fm_fault *fault);

/* The dtype that a GPU writes beside q: `wanted`, where there is a choice and that is one. */
int fm_out_dtype(int q, int wanted);

/* Sets the three dtypes of a spec, and gives them back. */
void fm_spec_set_dtypes(fm_kernel_spec *spec, fm_dtypes dtypes);
fm_dtypes fm_spec_dtypes(const fm_kernel_spec *spec);

typedef struct fm_dtypes_text {
  char text[32];
} fm_dtypes_text;

/* Such as "bf16", "bf16/i8" for q and the cache, or "e4m3>f16" for both and out. */
fm_dtypes_text fm_describe_dtypes(fm_dtypes dtypes);

/* The largest value that fm_append stores in an 8-bit dtype. */
static inline float fm_largest_quantised(int dtype) {
  return dtype == FM_E4M3 ? 448.0F : dtype == FM_E5M2 ? 57344.0F : 127.0F;
}

/* Checks the dtype and sizes, but not the memory, of the optional scales of a valid tensor. */
fm_status fm_validate_scales(const fm_tensor *scales, const char *name, const fm_tensor *scaled,
                             int sequences, fm_fault *fault);

#endif
