/* Kernels of release 0.1.0 that split their keys, which bundles may still hold. They cut every row
 * into the same number of parts, and write them all to the workspace. */
#ifndef FM_RUNTIME_LAUNCH_SPLITS_EVEN_SPLITS_H
#define FM_RUNTIME_LAUNCH_SPLITS_EVEN_SPLITS_H

#include "runtime/launch/parts.h"
#include "templates/abi/merge_arguments.h"

/* 1 for any other kernel. No device gets more splits than a workspace has room for. */
int64_t fm_even_split_count(const fm_launch_config *config, const fm_shape *shape,
                            const fm_tiling *tiling, int multiprocessors);

/* Where the workspace ends, if the parts follow `start` bytes of it. */
size_t fm_even_splits_end(const fm_launch_config *config, const fm_shape *shape,
                          const fm_tiling *tiling, size_t start);

/* Sends the main kernel's results to the workspace, and gives the merge's launch, which points to
 * `merge_args`. */
fm_status fm_even_splits_prepare(const fm_loaded *loaded, const fm_launch_config *config,
                                 const fm_job *job, const fm_tiling *tiling, size_t start,
                                 fm_forward_args *args, fm_merge_splits_args *merge_args,
                                 fm_kernel_launch *merge, fm_fault *fault);

#endif
