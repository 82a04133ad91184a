/* Turns a kernel's source into a cubin or PTX with one copy of NVRTC. */
#ifndef FM_RUNTIME_JIT_NVRTC_H
#define FM_RUNTIME_JIT_NVRTC_H

#include "runtime/jit/compiler.h"

/* Covers all that decides the cubin, and does not load NVRTC. */
fm_hash fm_nvrtc_key(const fm_nvrtc_file *file, const fm_jit_source *source);

/* Fails with FM_ERROR_NO_COMPILER where another copy of NVRTC might do. */
fm_status fm_nvrtc_run(const fm_nvrtc_file *file, const fm_jit_source *source, fm_format format,
                       fm_compiled *compiled, fm_fault *fault);

fm_status fm_nvrtc_describe(const fm_nvrtc_file *file, fm_compiler_info *info, fm_fault *fault);

#endif
