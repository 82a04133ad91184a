/* Enqueues the kernel of fm_append. */
#ifndef FM_RUNTIME_LAUNCH_APPEND_H
#define FM_RUNTIME_LAUNCH_APPEND_H

#include "runtime/args/validate_append.h"
#include "runtime/launch/launch.h"

/* Takes a job that is not empty, and the module of append.cuh with its FM_ARCH. */
fm_status fm_launch_append(const fm_loaded *loaded, int arch, const fm_append_job *job,
                           fm_fault *fault);

#endif
