/* Integer arithmetic that C lacks. */
#ifndef FM_BASE_INTEGER_H
#define FM_BASE_INTEGER_H

#include <stdint.h>

static inline int64_t fm_divide_up(int64_t value, int64_t step) {
  return (value + step - 1) / step;
}

static inline int64_t fm_clamp(int64_t value, int64_t least, int64_t most) {
  if (value < least) value = least;
  return value > most ? most : value;
}

static inline int64_t fm_common_divisor(int64_t a, int64_t b) {
  while (b) {
    int64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

#endif
