/* What a caller asks for: a call, a kernel descriptor, or both. */
#ifndef FM_RUNTIME_KERNELS_REQUEST_H
#define FM_RUNTIME_KERNELS_REQUEST_H

#include "runtime/args/descriptor.h"
#include "runtime/kernels/mod.h"

/* A call after validation. It is large, so it is never zeroed or copied. */
typedef struct fm_checked {
  fm_job job;
  fm_call_copy storage;
  fm_arguments arguments;
} fm_checked;

/* Checks the shape and what `needs` asks of the bindings, but not the memory of q, k and v. */
fm_status fm_check_call(const fm_mod *mod, const fm_call *call, fm_needs needs, fm_checked *checked,
                        fm_fault *fault);

/* The same for a call that only guides a choice or a size, and may lack any binding. */
fm_status fm_check_sizes(const fm_mod *mod, const fm_call *call, fm_checked *checked,
                         fm_fault *fault);

/* Copies and checks a descriptor, which may be NULL. */
fm_status fm_kernel_desc_read(const fm_kernel_desc *given, fm_kernel_desc *desc, fm_fault *fault);

typedef struct fm_request {
  fm_kernel_desc desc;       /* for a GPU */
  const fm_device *device;   /* NULL where there is none; the descriptor then has an architecture */
  const fm_checked *checked; /* optional */
  bool has_layout;           /* whether the call's addresses and strides count */
  bool ignores_bundles, ignores_tuning;
} fm_request;

/* Its back end is FM_BACKEND_GPU unless the descriptor names one. */
fm_status fm_request_spec(const fm_mod *mod, const fm_request *request, fm_kernel_spec *spec,
                          fm_fault *fault);

static inline bool fm_desc_pins_config(const fm_kernel_desc *desc) {
  return desc->config || desc->config_name;
}

#endif
