/* Turns a kernel's source into PTX with clang, which needs nothing of NVIDIA's. */
#ifndef FM_RUNTIME_JIT_LLVM_H
#define FM_RUNTIME_JIT_LLVM_H

#include <limits.h>

#include "runtime/jit/compiler.h"

typedef struct fm_clang {
  char path[PATH_MAX];
  fm_hash identity; /* of all that it says of its version */
} fm_clang;

/* $FLASHMOD_CLANG, else the latest on the PATH. Fails with FM_ERROR_NO_COMPILER. */
fm_status fm_clang_find(fm_clang *clang, fm_fault *fault);

/* Covers all that decides what it makes of the source. */
fm_hash fm_clang_key(const fm_clang *clang, const fm_jit_source *source);

fm_status fm_clang_run(const fm_clang *clang, const fm_jit_source *source, fm_compiled *compiled,
                       fm_fault *fault);

#endif
