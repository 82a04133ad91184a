// An exponential for kernels whose pace the special-function unit would otherwise set.
#pragma once
#include "templates/core/common.cuh"

namespace fm {

// 2^(a * b), to 1 part in 13,000, for |a * b| under 126.
FM_DEVICE float polynomial_exp2(float a, float b) {
  constexpr float kRounder = 0x1.8p23f + 127.0f;  // leaves the biased exponent in the lowest bits
  float rounded = multiply_add(a, b, kRounder);
  float rest = multiply_add(a, b, kRounder - rounded);
  float power = multiply_add(0.05517168f, rest, 0.24261117f);
  power = multiply_add(multiply_add(power, rest, 0.69326099f), rest, 0.99992807f);
  return power * float_of(bits_of(rounded) << 23);
}

}  // namespace fm
