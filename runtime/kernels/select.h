/* From what a caller asks for to one kernel of one kernel set. Nothing here compiles. */
#ifndef FM_RUNTIME_KERNELS_SELECT_H
#define FM_RUNTIME_KERNELS_SELECT_H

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
  bool ignores_bundles;
} fm_request;

/* The configuration's index is in the kernel's info. */
fm_status fm_select(fm_mod *mod, const fm_request *request, fm_kernel_set **set, fm_kernel **kernel,
                    fm_fault *fault);

/* The device that choices are made for where there is none: an H100. */
enum { FM_ASSUMED_ARCH = 90, FM_ASSUMED_MULTIPROCESSORS = 132 };

#endif
