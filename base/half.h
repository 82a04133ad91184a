/* Conversions between float and the narrower formats. Narrowing rounds to even. */
#ifndef FM_BASE_HALF_H
#define FM_BASE_HALF_H

#include <stdint.h>

float fm_f16_to_float(uint16_t bits);
float fm_bf16_to_float(uint16_t bits);
uint16_t fm_float_to_f16(float value);
uint16_t fm_float_to_bf16(float value);

/* These two end at their largest finite values, 448 and 57,344. */
uint8_t fm_float_to_e4m3(float value);
uint8_t fm_float_to_e5m2(float value);
float fm_e4m3_to_float(uint8_t bits);
static inline float fm_e5m2_to_float(uint8_t bits) {
  return fm_f16_to_float((uint16_t)(bits << 8));
}

#endif
