/* Structs that cross the public API, whose size may be that of another release. */
#ifndef FM_RUNTIME_ARGS_DESCRIPTOR_H
#define FM_RUNTIME_ARGS_DESCRIPTOR_H

#include "base/fault.h"

/* Fails unless a pointer argument is set. */
#define FM_REQUIRE(fault, pointer)                                                    \
  do {                                                                                \
    if (!(pointer)) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s is NULL", #pointer); \
  } while (0)

/* Copies a descriptor from a caller built against any release. Fields that it lacks become zero,
 * and those that we lack must be zero. NULL gives the defaults. */
fm_status fm_descriptor_read(void *ours, size_t size, const void *theirs, const char *type,
                             fm_fault *fault);

/* Fills as much of a caller's struct as it has, and keeps its struct_size. */
fm_status fm_descriptor_write(void *theirs, const void *ours, size_t size, const char *type,
                              fm_fault *fault);

/* Room for a call, and its gradients, in this release's sizes. */
typedef struct fm_call_copy {
  fm_call call;
  fm_gradients gradients;
} fm_call_copy;

/* Leaves *call as it is where it has this release's sizes, and else points it at the copy. */
fm_status fm_call_read(const fm_call **call, fm_call_copy *copy, fm_fault *fault);

#endif
