/* What the backward templates' lists share. tile_q counts keys here, and tile_kv queries. */
#ifndef FM_CODEGEN_TARGETS_BACKWARD_H
#define FM_CODEGEN_TARGETS_BACKWARD_H

#include "codegen/targets/parts.h"
#include "templates/abi/backward_arguments.h"

enum { FM_BACKWARD_LOOP_REGISTERS = 28 }; /* addresses, counters, mask bits and temporaries */

bool fm_backward_has_dropout(const fm_launch_config *launch);
int fm_backward_stats_bytes(const fm_launch_config *launch);
int fm_backward_warp_queries(const fm_config *config);

/* What the mod and dropout add to a thread's registers, while its elements are worked on. */
int fm_backward_mod_registers(const fm_config *config, const fm_traits *traits);

fm_config fm_backward_start(const fm_kernel_spec *spec, const fm_traits *traits, int keys,
                            int queries, int query_parts);

/* Fills in the cycles of a step and of a work tile, given a multiprocessor's multiply-adds in one.
 */
void fm_backward_estimate(fm_config *config, const fm_traits *traits, int products_per_cycle);

/* Fails where shared memory has no room for the configuration. */
fm_status fm_backward_add(const fm_config *config, fm_config_list *list, fm_fault *fault);

#endif
