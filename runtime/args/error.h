/* Where a fault leaves the library. */
#ifndef FM_RUNTIME_ARGS_ERROR_H
#define FM_RUNTIME_ARGS_ERROR_H

#include "base/fault.h"

/* Makes a fault this thread's last error. */
void fm_error_record(const fm_fault *fault);

/* Ends a public function: a failure becomes the thread's last error. */
static inline fm_status fm_finish(fm_status status, const fm_fault *fault) {
  if (status != FM_OK) fm_error_record(fault);
  return status;
}

#endif
