/* The kernel of fm_merge. There is one for each architecture, and each dtype of the result. */
#ifndef FM_RUNTIME_KERNELS_MERGE_H
#define FM_RUNTIME_KERNELS_MERGE_H

#include "runtime/kernels/runtime.h"

/* `label` gets FM_LABEL_SIZE bytes. */
void fm_merge_label(int arch, fm_dtype dtype, char *label);

/* From a cache or the compiler. */
fm_status fm_merge_binary(fm_runtime *runtime, int arch, fm_dtype dtype, fm_binary **binary,
                          fm_fault *fault);

/* As fm_runtime_compile. */
fm_status fm_merge_compile(fm_runtime *runtime, int arch, fm_dtype dtype, fm_format format,
                           fm_compiled *compiled, fm_fault *fault);

#endif
