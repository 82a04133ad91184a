/* The calls that the kernels for latent attention take: those whose v is the first columns of k. */
#ifndef FM_RUNTIME_LAUNCH_LATENT_H
#define FM_RUNTIME_LAUNCH_LATENT_H

#include "runtime/launch/launch.h"

bool fm_latent_takes(const fm_launch_config *config, const fm_job *job);

/* These say what is amiss. The second also checks what TMA needs. */
fm_status fm_check_latent(const fm_call *call, fm_fault *fault);
fm_status fm_check_mappable_latent(const fm_call *call, fm_fault *fault);

#endif
