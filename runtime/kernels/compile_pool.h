/* Compiles kernels side by side. */
#ifndef FM_RUNTIME_KERNELS_COMPILE_POOL_H
#define FM_RUNTIME_KERNELS_COMPILE_POOL_H

#include "base/fault.h"

typedef struct fm_compile_pool {
  size_t count;
  /* Compiles one, on any thread, and gives its label whatever the result. */
  fm_status (*compile)(void *user, size_t index, const char **label, fm_fault *fault);
  void *user;
  int jobs;                      /* at once; 0 for one on each processor */
  fm_progress_handler *progress; /* optional */
  void *progress_user;
} fm_compile_pool;

/* Starts no more once one has failed, and gives the earliest failure, so that it repeats. */
fm_status fm_compile_pool_run(const fm_compile_pool *pool, fm_fault *fault);

#endif
