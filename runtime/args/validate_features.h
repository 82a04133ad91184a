/* Checks of the fields that make a call more than plain attention. */
#ifndef FM_RUNTIME_ARGS_VALIDATE_FEATURES_H
#define FM_RUNTIME_ARGS_VALIDATE_FEATURES_H

#include "runtime/args/job.h"

/* Checks the extents, pages, dropout and kind of pass. Takes a job whose shape is that of q and k,
 * and gives it the sequences' shape, their global lengths and its features. */
fm_status fm_validate_features(fm_job *job, fm_fault *fault);

fm_status fm_validate_extent(const fm_extent *extent, const char *name, fm_fault *fault);

#endif
