/* Checks of a caller's tensors, and of a call's q, k, v, out, lse and gradients. */
#ifndef FM_RUNTIME_ARGS_VALIDATE_H
#define FM_RUNTIME_ARGS_VALIDATE_H

#include "runtime/args/descriptor.h"
#include "runtime/args/job.h"

/* Checks the sizes, strides and address of a tensor whose dtype and rank are valid. */
fm_status fm_validate_memory(const fm_tensor *tensor, const char *name, fm_fault *fault);

/* Checks the flags, and the dtypes and sizes of q, k and v, the extents and the dropout. Sets all
 * of the job that does not come from bindings. Its call is `call`, or `storage` where that has
 * another release's size. */
fm_status fm_validate_shape(const fm_call *call, fm_call_copy *storage, fm_job *job,
                            fm_fault *fault);

/* Checks the rest of a call that is about to run: out, lse, gradients and all their memory. */
fm_status fm_validate_tensors(const fm_job *job, bool allow_f32_out, fm_fault *fault);

/* Of a call whose tensors are valid: the name of an output that starts where `tensor` does, or
 * NULL. */
const char *fm_output_at(const fm_call *call, const fm_tensor *tensor);

/* Holds a tensor to a dtype, and to each size that is not FM_DIM_ANY, and checks its memory. The
 * layout, such as "[B, H]", is for messages. */
fm_status fm_validate_operand(const fm_tensor *tensor, const char *name, const char *layout,
                              int rank, int dtype, const int64_t *sizes, bool is_written,
                              fm_fault *fault);

/* Checks a tensor with q's batch size, heads and length: like out at rank 4, or like lse at 3. */
fm_status fm_validate_result(const fm_tensor *tensor, const char *name, int rank, int dtype,
                             const int64_t *sizes, bool is_written, fm_fault *fault);

/* Fails, and says why, unless a GPU kernel was built to take the job. */
fm_status fm_validate_fit(const fm_kernel_spec *spec, const fm_job *job, fm_fault *fault);

/* Whether a call has no queries. A backward pass still has gradients to zero. */
static inline bool fm_shape_is_empty(const fm_shape *shape) {
  return !shape->batch || !shape->heads || !shape->q_len;
}

bool fm_tensor_is_empty(const fm_tensor *tensor);

/* Views of one buffer may interleave, so only a shared start is certain to be a mistake. */
static inline bool fm_tensors_collide(const fm_tensor *a, const fm_tensor *b) {
  return a->data == b->data && a->rank && b->rank && !fm_tensor_is_empty(a) &&
         !fm_tensor_is_empty(b);
}

/* Whether they collide without being one view. A kernel that works in place reads each element
 * before it writes it, but only in the thread that writes it. */
bool fm_tensor_clobbers(const fm_tensor *result, const fm_tensor *part);

static inline bool fm_dtype_is_float(int dtype) {
  return dtype == FM_BF16 || dtype == FM_F16 || dtype == FM_F32;
}

static inline bool fm_dtype_is_fp8(int dtype) { return dtype == FM_E4M3 || dtype == FM_E5M2; }

/* Whether a tensor of q, k or v in this dtype may have scales. */
static inline bool fm_dtype_is_quantised(int dtype) {
  return fm_dtype_is_fp8(dtype) || dtype == FM_I8;
}

/* A dtype's name for a message, whatever the value. */
const char *fm_dtype_label(int dtype);

#endif
