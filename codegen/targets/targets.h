/* The function of each template that lists its configurations. There is a file for each. */
#ifndef FM_CODEGEN_TARGETS_TARGETS_H
#define FM_CODEGEN_TARGETS_TARGETS_H

#include "base/fault.h"
#include "templates/abi/launch_config.h"

struct fm_traits;
struct fm_config_list;

/* Appends to the list. Fails with FM_ERROR_UNSUPPORTED, and the reason, when the template cannot
 * take the spec. */
typedef fm_status fm_config_lister(const fm_kernel_spec *spec, const struct fm_traits *traits,
                                   struct fm_config_list *list, fm_fault *fault);

fm_config_lister fm_configs_sm90_forward;
fm_config_lister fm_configs_sm90_backward;
fm_config_lister fm_configs_portable_forward;
fm_config_lister fm_configs_portable_backward;
fm_config_lister fm_configs_short_forward;
fm_config_lister fm_configs_short_backward;
fm_config_lister fm_configs_sm90_decode;
fm_config_lister fm_configs_sm90_latent;
fm_config_lister fm_configs_portable_latent;
fm_config_lister fm_configs_sm90_lists;
fm_config_lister fm_configs_portable_lists;
fm_config_lister fm_configs_warp_lists;
fm_config_lister fm_configs_lists_backward;

#endif
