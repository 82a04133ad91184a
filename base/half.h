/* Conversions between float and the two 16-bit formats. Narrowing rounds to even. */
#ifndef FM_BASE_HALF_H
#define FM_BASE_HALF_H

#include <stdint.h>

float fm_f16_to_float(uint16_t bits);
float fm_bf16_to_float(uint16_t bits);
uint16_t fm_float_to_f16(float value);
uint16_t fm_float_to_bf16(float value);

#endif
