/* Enqueues one kernel.
 * Standalone: ahead-of-time output includes this file. */
#ifndef FM_RUNTIME_LAUNCH_GRID_H
#define FM_RUNTIME_LAUNCH_GRID_H

#include "runtime/driver.h"

typedef struct fm_grid {
  void *function;
  int arch; /* the FM_ARCH that it was built with */
  int64_t blocks;
  int threads, shared_bytes;
} fm_grid;

/* Lets the kernel's prologue overlap the end of the kernel before it. A kernel built for an older
 * architecture lacks the wait that this needs, whatever GPU runs it. */
static inline fm_status fm_launch_grid(const fm_driver *driver, fm_grid grid, void *stream,
                                       void **arguments, fm_fault *fault) {
  const int programmatic_serialization = 6, first_arch_with_overlap = 90;
  fm_cu_launch_attribute overlap = {.id = programmatic_serialization, .value.flag = 1};
  fm_cu_launch_config config = {.grid = {(unsigned)grid.blocks, 1, 1},
                                .block = {(unsigned)grid.threads, 1, 1},
                                .shared_bytes = (unsigned)grid.shared_bytes,
                                .stream = stream,
                                .attributes = &overlap,
                                .attribute_count = grid.arch >= first_arch_with_overlap};
  fm_cu_result result = driver->cuLaunchKernelEx(&config, grid.function, arguments, NULL);
  return result ? fm_driver_check(driver, result, "cuLaunchKernelEx", fault) : FM_OK;
}

#endif
