/* From what a caller asks for to one kernel of one kernel set. Nothing here compiles. */
#ifndef FM_RUNTIME_KERNELS_SELECT_H
#define FM_RUNTIME_KERNELS_SELECT_H

#include "runtime/dispatch/dispatch.h"
#include "runtime/kernels/request.h"

/* It points into itself. */
typedef struct fm_selection {
  fm_mod *mod;
  const fm_request *request;
  fm_kernel_set *set;
  fm_candidates candidates; /* among the set's kernels */
  fm_kernel *kernel;        /* the one chosen */
  uint64_t key;             /* the call's fm_choice_key, unless a configuration is pinned */
  bool is_tuned;            /* whether fm_tune made the choice */
} fm_selection;

fm_status fm_select_among(fm_mod *mod, const fm_request *request, fm_selection *self,
                          fm_fault *fault);

/* The configuration's index is in the kernel's info. */
fm_status fm_select(fm_mod *mod, const fm_request *request, fm_kernel_set **set, fm_kernel **kernel,
                    fm_fault *fault);

/* order_choice.c: replaces the index of the best kernel in token order by that of an ordered one,
 * where that is expected to be faster. */
fm_status fm_prefer_order(const fm_selection *selection, int multiprocessors, int *index,
                          fm_fault *fault);

/* The order that a kernel gives a call. It is all zero unless the kernel is ordered. */
fm_status fm_kernel_order(fm_kernel *kernel, const fm_checked *checked, fm_found_order *found,
                          fm_fault *fault);

/* The device that choices are made for where there is none: an H100. */
enum { FM_ASSUMED_ARCH = 90, FM_ASSUMED_MULTIPROCESSORS = 132 };

#endif
