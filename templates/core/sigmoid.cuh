// The weights of sigmoid attention, for a whole warp tile.
//
// A sigmoid takes the special-function unit twice, which the tensor cores cannot hide. But a row's
// weights add up to about 1, so in most tiles all are small, and e / (1 + e) is then a short
// series. tanh.approx would be cheaper still, but its absolute error is too large beside such
// weights.
#pragma once
#include "templates/core/fragment.cuh"

namespace fm {

// 1 / x for x of 1 or more, to 1 part in 7,500, without the special-function unit.
FM_DEVICE float newton_reciprocal(float x) {
  constexpr unsigned kGuessBits = 0x7ef311c7u;  // within 5.1%
  x = fm_min(x, float_of(kGuessBits));          // so that infinity gives 0
  const float guess = float_of(kGuessBits - bits_of(x));
  const float error = multiply_add(-x, guess, 1.0f);
  return multiply_add(multiply_add(error, error, error), guess, guess);
}

// Turns each x into 1 / (1 + 2^-x), within about a quarter of a 16-bit dtype's rounding error.
template <int kColumns>
FM_DEVICE void take_sigmoids(Fragment<kColumns> &scores) {
  // A series of n terms errs by a share of e^n.
  constexpr float kLog2Error = config::kBfloat16 ? -10.0f : -13.0f;
  // A float above a negative one has smaller bits, and Hopper takes the least of three at once.
  unsigned tops[2] = {~0u, ~0u};
#pragma unroll
  for (int i = 0; i < scores.kValues; i += 2) {
    unsigned &top = tops[i / 2 % 2];
    top = smaller(smaller(top, bits_of(scores.values[i])), bits_of(scores.values[i + 1]));
  }
  const unsigned top = smaller(tops[0], tops[1]);
  if (!FM_RARELY(any_lane(top < bits_of(kLog2Error / 2)))) {
#pragma unroll
    for (float &x : scores.values) {
      const float e = fast_exp2(x);
      x = multiply_add(-e, e, e);
    }
  } else if (!any_lane(top < bits_of(kLog2Error / 3))) {
#pragma unroll
    for (float &x : scores.values) {
      const float e = fast_exp2(x);
      x = multiply_add(multiply_add(e, e, -e), e, e);
    }
  } else {
#pragma unroll
    for (int i = 0; i < scores.kValues; ++i) {
      const float sum = 1.0f + fast_exp2(-scores.values[i]);
      scores.values[i] = i % 4 ? fast_reciprocal(sum) : newton_reciprocal(sum);
    }
  }
}

}  // namespace fm
