/* Checks of what a caller passes: descriptors, tensors, and a call's q, k, v, out and lse.
 * Standalone: ahead-of-time output includes this file and validate.c. */
#ifndef FM_RUNTIME_VALIDATE_H
#define FM_RUNTIME_VALIDATE_H

#include "runtime/launch.h"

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

/* Checks the sizes, strides and address of a tensor whose dtype and rank are valid. */
fm_status fm_validate_memory(const fm_tensor *tensor, const char *name, fm_fault *fault);

/* Checks the flags, and the dtypes and sizes of q, k and v, the extents and the dropout. Sets all
 * of the job that does not come from bindings. Its call is `call`, or `storage` where that has
 * another release's size. */
fm_status fm_validate_shape(const fm_call *call, fm_call *storage, fm_job *job, fm_fault *fault);

/* Checks the rest of a call that is about to run: out, lse, gradients, and every tensor's memory.
 */
fm_status fm_validate_tensors(const fm_job *job, bool allow_f32_out, fm_fault *fault);

/* Checks a tensor with q's batch size, heads and length: like out at rank 4, or like lse at 3. */
fm_status fm_validate_result(const fm_tensor *tensor, const char *name, int rank, int dtype,
                             const int64_t *sizes, bool is_written, fm_fault *fault);

/* Fails, and says why, unless a GPU kernel was built to take the job. */
fm_status fm_validate_fit(const fm_recipe *recipe, const fm_job *job, fm_fault *fault);

/* Whether a call has no queries. A backward pass still has gradients to zero. */
static inline bool fm_shape_is_empty(const fm_shape *shape) {
  return !shape->batch || !shape->heads || !shape->q_len;
}

bool fm_tensor_is_empty(const fm_tensor *tensor);

static inline bool fm_dtype_is_float(int dtype) {
  return dtype == FM_BF16 || dtype == FM_F16 || dtype == FM_F32;
}

/* A dtype's name for a message, whatever the value. */
const char *fm_dtype_label(int dtype);

#endif
