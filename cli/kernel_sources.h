/* Where a command's kernels come from: a compiler, or bundles. */
#ifndef FM_CLI_KERNEL_SOURCES_H
#define FM_CLI_KERNEL_SOURCES_H

#include "cli/options.h"

/* Gives the options the runtime that they describe, with its bundles. Failures are reported. */
bool supply_open(options *given);

/* Such as "compiled". */
const char *origin_phrase(const fm_kernel_info *info);

#endif
