/* Turns a kernel's source into a cubin or PTX. */
#ifndef FM_RUNTIME_JIT_COMPILER_H
#define FM_RUNTIME_JIT_COMPILER_H

#include "runtime/jit/nvrtc_search.h"
#include "runtime/jit/source.h"

/* A zeroed one is empty. */
typedef struct fm_compiled {
  fm_text code, log;
  fm_text helpers;      /* the cubin of the source's helper_file, if `code` leaves that out */
  int compiler_version; /* NVRTC's: 12040 for 12.4; 0 for LLVM */
  bool wants_ptx;       /* set beforehand, to get the PTX that a cubin came from */
  fm_text ptx;
} fm_compiled;

void fm_compiled_free(fm_compiled *compiled);

/* Tries each copy of NVRTC, best first, for as long as `attempt` fails with FM_ERROR_NO_COMPILER.
 * If all do, the best one's reason is kept. */
typedef fm_status fm_compiler_attempt(void *user, const fm_nvrtc_file *file, fm_fault *fault);
fm_status fm_compiler_try_each(int arch, fm_compiler_attempt *attempt, void *user, fm_fault *fault);

#endif
