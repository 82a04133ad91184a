/* The launches of kernels that take their keys from lists. */
#ifndef FM_RUNTIME_LAUNCH_KEY_LISTS_H
#define FM_RUNTIME_LAUNCH_KEY_LISTS_H

#include "runtime/launch/launch.h"
#include "templates/abi/arguments.h"

fm_cost_model fm_estimate_list_cycles;

int fm_list_tile_queries(const fm_launch_config *config, const fm_shape *shape);

/* Fills in the lists and the work tiles, for either pass. */
fm_status fm_schedule_lists(const fm_launch_config *config, const fm_job *job,
                            fm_forward_args *args, fm_fault *fault);

size_t fm_lists_workspace_size(const fm_launch_config *config, const fm_job *job, bool has_plan);
fm_status fm_launch_lists(const fm_loaded *loaded, const fm_launch_config *config,
                          const fm_job *job, const void *plan, fm_fault *fault);

#endif
