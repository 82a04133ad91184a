#include "base/fault.h"

#include <stdarg.h>
#include <stdio.h>

void fm_fault_set(fm_fault *fault, fm_status status, const char *format, ...) {
  fault->status = status;
  fault->line = fault->column = 0;
  fault->report[0] = '\0';
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(fault->message, sizeof fault->message, format, arguments);
  va_end(arguments);
}
