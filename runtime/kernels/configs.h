/* A spec's configurations, from all the targets that serve it, and their names. */
#ifndef FM_RUNTIME_KERNELS_CONFIGS_H
#define FM_RUNTIME_KERNELS_CONFIGS_H

#include "codegen/targets/config.h"

enum { FM_CONFIG_NAME_SIZE = 48 };

/* Fills an empty list, which is to be freed whatever the result. Where no target takes the spec, it
 * fails with the first one's reason. */
fm_status fm_configs_list(const fm_kernel_spec *spec, const fm_traits *traits, fm_config_list *list,
                          fm_fault *fault);

/* Whether a spec has nothing that ordered kernels lack. */
bool fm_spec_may_order(const fm_kernel_spec *spec);

/* Appends the configurations of an ordered variant that suit long sequences. */
fm_status fm_configs_add_ordered(const fm_kernel_spec *spec, const fm_traits *traits,
                                 fm_config_list *list, fm_fault *fault);

/* Such as "m128n128_split", in FM_CONFIG_NAME_SIZE bytes. Where earlier ones in the list would have
 * the same name, it ends in "_2", "_3" and so on. `number` is its place there, from 1. */
void fm_config_name(const fm_launch_config *config, const fm_config_list *list, int number,
                    char *name);

/* Such as "hopper sm_90 bf16 d128 128x128 split", in FM_LABEL_SIZE bytes. */
void fm_config_label(const fm_launch_config *config, char *label);

#endif
