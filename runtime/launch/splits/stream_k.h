/* The host's side of stream-K: the room for parts of work tiles, the grid, and the merge. */
#ifndef FM_RUNTIME_LAUNCH_SPLITS_STREAM_K_H
#define FM_RUNTIME_LAUNCH_SPLITS_STREAM_K_H

#include "runtime/launch/parts.h"
#include "templates/abi/merge_arguments.h"

/* Where the parts lie in a workspace, after `start` bytes. It suits any device. */
typedef struct fm_parts_layout {
  size_t cuts, weights, sums, end;
} fm_parts_layout;

fm_parts_layout fm_stream_k_layout(const fm_launch_config *config, const fm_shape *shape,
                                   const fm_tiling *tiling, size_t start);

/* Completes the main kernel's arguments and grid, and gives the merge's launch, which points to
 * `merge_args`. */
fm_status fm_stream_k_prepare(const fm_loaded *loaded, const fm_launch_config *config,
                              const fm_job *job, const fm_tiling *tiling, size_t start,
                              fm_forward_args *args, fm_grid *grid, fm_merge_cuts_args *merge_args,
                              fm_kernel_launch *merge, fm_fault *fault);

/* The kernel that joins so many cuts of the arguments' fm_stream_k, of at most so many rows. */
fm_kernel_launch fm_merge_cuts_launch(const fm_loaded *loaded, const fm_call *call,
                                      const fm_forward_args *args, int64_t cuts, int64_t rows,
                                      fm_merge_cuts_args *merge_args);

#endif
