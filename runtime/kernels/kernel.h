/* Making a selected kernel ready to run. */
#ifndef FM_RUNTIME_KERNELS_KERNEL_H
#define FM_RUNTIME_KERNELS_KERNEL_H

#include "runtime/kernels/select.h"

/* Selects a GPU kernel, and gets its binary from a cache or the compiler. */
fm_status fm_kernel_build(fm_mod *mod, const fm_request *request, fm_kernel **kernel,
                          fm_fault *fault);

/* The second half of that. */
fm_status fm_kernel_attach_binary(const fm_kernel_set *set, fm_kernel *kernel, fm_fault *fault);

/* Gives a selected kernel's code. Free it whatever the result. */
fm_status fm_kernel_compile(const fm_kernel_set *set, const fm_kernel *kernel, fm_format format,
                            fm_compiled *compiled, fm_fault *fault);

/* Loads a built kernel into the current context, unless it is there already. */
fm_status fm_kernel_load(fm_kernel *kernel, const fm_context *context, const fm_loaded **loaded,
                         fm_fault *fault);

static inline bool fm_kernel_is_cpu(const fm_kernel *kernel) {
  return kernel->launch.spec.backend == FM_BACKEND_CPU;
}

#endif
