/* The timing behind fm_measure and fm_tune. */
#ifndef FM_RUNTIME_API_MEASURE_H
#define FM_RUNTIME_API_MEASURE_H

#include <stdbool.h>

#include "base/fault.h"

/* Takes a GPU kernel. */
fm_status fm_time_kernel(fm_kernel *kernel, const fm_call *call, bool times_host, fm_timing *timing,
                         fm_fault *fault);

#endif
