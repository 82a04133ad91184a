#include "base/half.h"

#include <math.h>

typedef union {
  float value;
  uint32_t bits;
} float_bits;

enum {
  DROPPED_BITS = 13,             /* the mantissa bits that f16 lacks */
  BIAS_CHANGE = (127 - 15) << 23 /* between the two exponents */
};

static float from_bits(uint32_t bits) { return (float_bits){.bits = bits}.value; }

static uint32_t to_bits(float value) { return (float_bits){.value = value}.bits; }

static uint32_t shift_to_even(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1)) >> count;
}

float fm_f16_to_float(uint16_t bits) {
  uint32_t sign = (bits & 0x8000U) << 16;
  uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00) return from_bits(sign | 0x7f800000U | magnitude << DROPPED_BITS);
  if (magnitude < 0x400) return from_bits(sign | to_bits((float)magnitude * 0x1p-24F));
  return from_bits(sign | ((magnitude << DROPPED_BITS) + BIAS_CHANGE));
}

float fm_bf16_to_float(uint16_t bits) { return from_bits((uint32_t)bits << 16); }

uint16_t fm_float_to_f16(float value) {
  uint32_t sign = (to_bits(value) >> 16) & 0x8000U;
  float magnitude = fabsf(value);
  if (isnan(value)) return (uint16_t)(sign | 0x7e00U);
  if (magnitude >= 0x1p16F) return (uint16_t)(sign | 0x7c00U);
  /* The last place of one half is 2^-24, a subnormal's, so the addition does the rounding. */
  if (magnitude < 0x1p-14F) return (uint16_t)(sign | (to_bits(magnitude + 0.5F) - to_bits(0.5F)));
  return (uint16_t)(sign | shift_to_even(to_bits(magnitude) - BIAS_CHANGE, DROPPED_BITS));
}

uint16_t fm_float_to_bf16(float value) {
  if (isnan(value)) return (uint16_t)(to_bits(value) >> 16 | 0x40U);
  return (uint16_t)shift_to_even(to_bits(value), 16);
}

static uint8_t to_eight_bits(float value, int mantissa_bits, int bias, float largest) {
  uint32_t sign = (to_bits(value) >> 24) & 0x80U;
  if (isnan(value)) return (uint8_t)(sign | 0x7fU);
  float magnitude = fminf(fabsf(value), largest);
  uint32_t bias_change = (uint32_t)(127 - bias) << 23;
  if (to_bits(magnitude) >= bias_change + (1U << 23))
    return (uint8_t)(sign | shift_to_even(to_bits(magnitude) - bias_change, 23 - mantissa_bits));
  /* As for f16: the last place of this is a subnormal's. */
  float rounder = from_bits(bias_change + ((uint32_t)(24 - mantissa_bits) << 23));
  return (uint8_t)(sign | (to_bits(magnitude + rounder) - to_bits(rounder)));
}

uint8_t fm_float_to_e4m3(float value) { return to_eight_bits(value, 3, 7, 448); }

uint8_t fm_float_to_e5m2(float value) { return to_eight_bits(value, 2, 15, 57344); }

/* In the top of an f16's exponent and mantissa, the bits stand for 2^-8 of their value. */
float fm_e4m3_to_float(uint8_t bits) {
  if ((bits & 0x7fU) == 0x7f) return NAN;
  return 256 * fm_f16_to_float((uint16_t)((bits & 0x80U) << 8 | (bits & 0x7fU) << 7));
}
