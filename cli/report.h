/* How the command tells its user that something went wrong. */
#ifndef FM_CLI_REPORT_H
#define FM_CLI_REPORT_H

#include <stdbool.h>

#include "flashmod.h"

/* Prints a line to stderr, after the command's name and the given kind. */
void report(const char *kind, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define NOTE(...) report("note", __VA_ARGS__)

/* Reports an error and is false, so that a failing path is one `return FAIL(...)`. */
#define FAIL(...) (report("error", __VA_ARGS__), false)

/* An fm_progress_handler that stays silent for its first few seconds. */
void report_progress(void *user, size_t done, size_t total, const char *label);

void report_library_error(void);

/* Whether a library call succeeded; if not, its error has been printed. */
static inline bool succeeded(fm_status status) {
  if (status == FM_OK) return true;
  report_library_error();
  return false;
}

#endif
