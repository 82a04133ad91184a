/* A clock for durations. */
#ifndef FM_BASE_CLOCK_H
#define FM_BASE_CLOCK_H

#include <time.h>

static inline double fm_clock_seconds(void) {
  struct timespec now = {0};
  (void)clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
