/* Each thread's last error. */
#include "runtime/args/error.h"

#include <stdio.h>

static _Thread_local char last_message[sizeof((fm_fault *)0)->message];
static _Thread_local char last_report[sizeof((fm_fault *)0)->report];
static _Thread_local fm_error last_error = {"", "", 0, 0};

void fm_error_record(const fm_fault *fault) {
  (void)snprintf(last_message, sizeof last_message, "%s", fault->message);
  (void)snprintf(last_report, sizeof last_report, "%s",
                 fault->report[0] ? fault->report : fault->message);
  last_error = (fm_error){last_message, last_report, fault->line, fault->column};
}

const fm_error *fm_last_error(void) { return &last_error; }
