#include "runtime/args/short_tensors.h"

#include <inttypes.h>

bool fm_tensor_is_short(const fm_interface *interface, const fm_job *job,
                        const fm_arguments *arguments, int declaration, fm_fault *fault) {
  const fm_tensor *tensor = arguments->tensors[declaration];
  if (!interface->bare_axes || !tensor) return false;
  fm_bare_axes bare = interface->bare_axes[declaration];
  for (int axis = 0; axis < tensor->rank; axis++) {
    int64_t size = tensor->sizes[axis];
    bool by_b = (bare.b >> axis & 1) && size < job->shape.batch;
    if (!by_b && !((bare.h >> axis & 1) && size < job->shape.heads)) continue;
    fm_fault_set(fault, FM_ERROR_ARGUMENT,
                 "dimension %d of tensor '%s' has size %" PRId64
                 ", but its index %s runs up to %d; a read out of range gives zero",
                 axis, interface->declarations[declaration].name, size, by_b ? "b" : "h",
                 (by_b ? job->shape.batch : job->shape.heads) - 1);
    return true;
  }
  return false;
}

void fm_warn_of_short_tensors(const fm_interface *interface, const fm_job *job,
                              const fm_arguments *arguments) {
  const fm_call *call = job->call;
  if (!interface->bare_axes || !call->warn) return;
  fm_fault fault;
  for (int i = 0; i < interface->count; i++) {
    if (fm_tensor_is_short(interface, job, arguments, i, &fault)) {
      call->warn(call->warn_user, fault.message);
    }
  }
}
