#ifndef FM_RUNTIME_DISPATCH_BLOCK_COST_H
#define FM_RUNTIME_DISPATCH_BLOCK_COST_H

#include "runtime/args/job.h"
#include "templates/abi/launch_config.h"

/* The share of a configuration's estimated time that a block mask leaves; 1 for any other mask. */
double fm_block_share(const fm_launch_config *config, const fm_job *job);

#endif
