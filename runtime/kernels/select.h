/* From what a caller asks for to one kernel of one kernel set. Nothing here compiles. */
#ifndef FM_RUNTIME_KERNELS_SELECT_H
#define FM_RUNTIME_KERNELS_SELECT_H

#include "runtime/kernels/request.h"

/* The configuration's index is in the kernel's info. */
fm_status fm_select(fm_mod *mod, const fm_request *request, fm_kernel_set **set, fm_kernel **kernel,
                    fm_fault *fault);

/* The device that choices are made for where there is none: an H100. */
enum { FM_ASSUMED_ARCH = 90, FM_ASSUMED_MULTIPROCESSORS = 132 };

#endif
