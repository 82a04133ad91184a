/* An ordered kernel's counterparts of the functions in launch.h. Its plan starts with its tables.
 */
#ifndef FM_RUNTIME_LAUNCH_ORDER_ORDERED_H
#define FM_RUNTIME_LAUNCH_ORDER_ORDERED_H

#include "runtime/launch/launch.h"

size_t fm_order_table_bytes(const fm_launch_config *config, const fm_shape *shape);
fm_status fm_launch_ordered_plan(const fm_loaded *loaded, const fm_launch_config *config,
                                 const fm_job *job, void *plan, fm_fault *fault);
size_t fm_ordered_workspace_size(const fm_launch_config *config, const fm_job *job, bool has_plan);
fm_status fm_launch_ordered(const fm_loaded *loaded, const fm_launch_config *config,
                            const fm_job *job, const void *plan, fm_fault *fault);

#endif
