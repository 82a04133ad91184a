// The weights of sigmoid attention, for a whole warp tile.
//
// A sigmoid takes the special-function unit twice, which the tensor cores cannot hide. But a row's
// weights add up to about 1, so in most tiles all are small, and e / (1 + e) is then e - e * e.
// tanh.approx would be cheaper still, but its absolute error is too large beside such weights.
#pragma once
#include "templates/core/fragment.cuh"

namespace fm {

// Turns each x into 1 / (1 + 2^-x).
template <int kColumns>
FM_DEVICE void take_sigmoids(Fragment<kColumns> &scores) {
  // The series errs by a share of e * e, which stays under a quarter of the dtype's rounding error.
  constexpr float kLargestSmall = FM_ELEMENT_BYTES == 4 ? -13.0f
                                  : config::kBfloat16   ? -5.0f
                                                        : -6.5f;
  float tops[kBlockValues];
#pragma unroll
  for (int i = 0; i < scores.kValues; ++i) {
    float &top = tops[i % kBlockValues];
    top = i < kBlockValues ? scores.values[i] : max_ignoring_nan(top, scores.values[i]);
  }
  const float top =
      max_ignoring_nan(max_ignoring_nan(tops[0], tops[1]), max_ignoring_nan(tops[2], tops[3]));
  if (FM_RARELY(any_lane(top > kLargestSmall))) {
#pragma unroll
    for (float &x : scores.values) x = fast_reciprocal(1.0f + fast_exp2(-x));
  } else {
#pragma unroll
    for (float &x : scores.values) {
      const float e = fast_exp2(x);
      x = multiply_add(-e, e, e);
    }
  }
}

}  // namespace fm
