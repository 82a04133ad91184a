/* One kernel of a call, and its launch. */
#ifndef FM_RUNTIME_LAUNCH_KERNEL_LAUNCH_H
#define FM_RUNTIME_LAUNCH_KERNEL_LAUNCH_H

#include "runtime/cuda/driver.h"

enum { FM_KERNEL_PARAMETERS = 3 };

typedef struct fm_grid {
  int64_t blocks;
  int threads, shared_bytes;
} fm_grid;

/* The kernel must call wait_for_previous_kernel(). */
typedef struct fm_kernel_launch {
  void *function;
  fm_grid grid;
  void *arguments[FM_KERNEL_PARAMETERS];
} fm_kernel_launch;

/* Whether a kernel's prologue may overlap the end of the kernel before it. One built for an older
 * architecture lacks the wait that this needs, whatever GPU runs it. */
static inline bool fm_arch_overlaps(int arch) { return arch >= 90; }

/* `arch` is the FM_ARCH of the function's module. */
fm_status fm_enqueue_kernel(const fm_driver *driver, int arch, const fm_kernel_launch *launch,
                            void *stream, fm_fault *fault);

#endif
