/* A failure on its way to the caller. It owns no memory, so reporting one cannot fail. */
#ifndef FM_BASE_FAULT_H
#define FM_BASE_FAULT_H

#include "flashmod.h"

typedef struct fm_fault {
  fm_status status;
  int line, column; /* 0 unless a .mod file is at fault */
  char message[2048];
  char report[2048]; /* the located form, with the line and a caret; empty when line is 0 */
} fm_fault;

void fm_fault_set(fm_fault *fault, fm_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Records a failure and yields its status. A macro, so that analysers see that it is not FM_OK. */
#define FM_FAIL(fault, status, ...) (fm_fault_set(fault, status, __VA_ARGS__), status)

#define FM_FAIL_MEMORY(fault) FM_FAIL(fault, FM_ERROR_MEMORY, "out of memory")

/* Returns the status of a call that fails. */
#define FM_TRY(call)                        \
  do {                                      \
    fm_status fm_tried = (call);            \
    if (fm_tried != FM_OK) return fm_tried; \
  } while (0)

#endif
