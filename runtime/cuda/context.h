/* The CUDA contexts that the library has met, and what it keeps for each. */
#ifndef FM_RUNTIME_CUDA_CONTEXT_H
#define FM_RUNTIME_CUDA_CONTEXT_H

#include <stdbool.h>

#include "runtime/cuda/driver.h"

/* Lives as long as the process, so its address names the context even after that is destroyed. */
typedef struct fm_context {
  struct fm_context *next;
  const fm_driver *driver;
  unsigned long long id; /* the driver reuses a context's address, but never this */
  int ordinal;
  fm_device device;
  bool has_pools;
  _Atomic(void *) pool; /* the device's, for borrowed workspaces; set on first use */
} fm_context;

/* This thread's context. Where it has none, the primary context of the device that holds `memory`,
 * or else of the first device, becomes current, as it would under the CUDA runtime. */
fm_status fm_context_get(const void *memory, fm_context **context, fm_fault *fault);

bool fm_context_is_current(const fm_context *context);

/* The device that fm_context_get would use, without making a context. */
fm_status fm_context_peek(int *ordinal, fm_device *device, fm_fault *fault);

/* Fails, and names the argument, where a kernel could not read the address. NULL passes. */
fm_status fm_context_check_reach(const fm_context *context, const void *address, void *stream,
                                 const char *name, fm_fault *fault);

/* Device memory for work on a stream, to be returned once that work is enqueued. */
fm_status fm_context_borrow(fm_context *context, size_t bytes, void *stream, void **memory,
                            fm_fault *fault);
void fm_context_return(fm_context *context, void *memory, void *stream);

/* Set-up calls would invalidate a graph capture in progress. They go between these two. */
int fm_context_relax_capture(const fm_context *context);
void fm_context_restore_capture(const fm_context *context, int mode);

#endif
