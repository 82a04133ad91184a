/* Messages on stderr. */
#include "cli/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void report(const char *kind, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fflush(stdout);
  fprintf(stderr, "flashmod: %s: ", kind);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
}

void report_progress(void *user, size_t done, size_t total, const char *label) {
  enum { SECONDS_APART = 3 };
  static time_t last;
  (void)user;
  if (!last) last = time(NULL);
  if (time(NULL) - last < SECONDS_APART) return;
  last = time(NULL);
  report(label, "%.1f%%", 100 * (double)done / (double)total);
}

void report_library_error(void) {
  const fm_error *error = fm_last_error();
  if (error->line == 0) {
    report("error", "%s", error->message);
    return;
  }
  fprintf(stderr, "%s\n", error->report);
}
