/* Enqueues the kernels that merge partial results. */
#ifndef FM_RUNTIME_LAUNCH_SPLITS_MERGE_H
#define FM_RUNTIME_LAUNCH_SPLITS_MERGE_H

#include "runtime/launch/launch.h"
#include "templates/abi/merge_arguments.h"

/* out has the dtype of the loaded module. An lse of rank 0 is not written. */
fm_merge_target fm_merge_target_of(const fm_tensor *out, const fm_tensor *lse, int64_t count);

/* The pieces of out, with so many in a row. Fails where a grid cannot have a block for each. */
fm_status fm_count_merged_pieces(const fm_tensor *out, int64_t in_a_row, int64_t *pieces,
                                 fm_fault *fault);

/* Takes a validated descriptor, and the module of merge_parts.cuh with its FM_ARCH. */
fm_status fm_launch_merge_parts(const fm_loaded *loaded, int arch, const fm_merge_desc *desc,
                                fm_fault *fault);

#endif
