/* The backward pass's launch. */
#ifndef FM_RUNTIME_LAUNCH_BACKWARD_H
#define FM_RUNTIME_LAUNCH_BACKWARD_H

#include "runtime/launch/launch.h"

size_t fm_launch_backward_workspace_size(const fm_launch_config *config, const fm_job *job);

/* Checks the layout and the workspace, and enqueues the pass's kernels. It takes no plan, since its
 * tiles are not the forward pass's. */
fm_status fm_launch_backward(const fm_loaded *loaded, const fm_launch_config *config,
                             const fm_job *job, fm_fault *fault);

#endif
