/* Enqueues the kernels that merge partial results.
 * Standalone: ahead-of-time output includes this file and launch_merge.c. */
#ifndef FM_RUNTIME_LAUNCH_MERGE_H
#define FM_RUNTIME_LAUNCH_MERGE_H

#include "runtime/launch.h"
#include "templates/arguments.h"

/* In both, `arch` is the FM_ARCH of the loaded module, and out has that module's dtype. An lse of
 * rank 0 is not written. */

/* What a kernel that splits has left: each split's rows, in the order of the job's out. */
typedef struct fm_partials {
  float *sums;
  fm_row_weight *weights;
  int64_t splits;
} fm_partials;

/* Writes the job's out and lse. Appending empty splits changes no bit of the result. */
fm_status fm_launch_merge_splits(const fm_loaded *loaded, int arch, const fm_partials *partials,
                                 const fm_job *job, fm_fault *fault);

/* Fails where that would, so that a call can be refused before its first launch. */
fm_status fm_check_merge_splits(const fm_tensor *out, fm_fault *fault);

/* Takes a validated descriptor, and the module of merge_parts.cuh. */
fm_status fm_launch_merge_parts(const fm_loaded *loaded, int arch, const fm_merge_desc *desc,
                                fm_fault *fault);

#endif
