/* Enqueues the kernels that merge partial results. */
#ifndef FM_RUNTIME_LAUNCH_MERGE_H
#define FM_RUNTIME_LAUNCH_MERGE_H

#include "runtime/launch/launch.h"
#include "templates/abi/merge_arguments.h"

/* In both, out has the dtype of the loaded module. An lse of rank 0 is not written. */

/* What a kernel that splits has left: each split's rows, in the order of the job's out. */
typedef struct fm_partials {
  float *sums;
  fm_row_weight *weights;
  int64_t splits;
} fm_partials;

/* The launch that writes the job's out, which is not empty, and lse. It points to `args`. Appending
 * empty splits changes no bit of the result. */
fm_status fm_merge_splits_launch(const fm_loaded *loaded, const fm_partials *partials,
                                 const fm_job *job, fm_merge_splits_args *args,
                                 fm_kernel_launch *launch, fm_fault *fault);

/* Takes a validated descriptor, and the module of merge_parts.cuh with its FM_ARCH. */
fm_status fm_launch_merge_parts(const fm_loaded *loaded, int arch, const fm_merge_desc *desc,
                                fm_fault *fault);

#endif
