/* Checks of what a caller passes to fm_merge. */
#ifndef FM_RUNTIME_ARGS_VALIDATE_MERGE_H
#define FM_RUNTIME_ARGS_VALIDATE_MERGE_H

#include "runtime/cuda/context.h"

/* Copies a descriptor, and checks all but its tensors. */
fm_status fm_merge_desc_read(const fm_merge_desc *given, fm_merge_desc *desc, fm_fault *fault);

/* Checks the tensors. The context is NULL for the CPU. */
fm_status fm_validate_merge(const fm_merge_desc *desc, const fm_context *context, fm_fault *fault);

#endif
