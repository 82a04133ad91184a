// The weights of sigmoid attention, for a whole warp tile.
//
// A sigmoid takes the special-function unit twice, which the tensor cores cannot hide. But a row's
// weights add up to about 1, so in most tiles all are small, and e / (1 + e) is then a short
// series. tanh.approx is cheaper still, but its absolute error is too large beside such weights.
#pragma once
#include "templates/core/fragment.cuh"

namespace fm {

// A series of n terms errs by a share of e^n, which sets its greatest x and e.
struct SeriesLimit {
  float x, e;
};
constexpr SeriesLimit kTwoTerms =
    config::kBfloat16 ? SeriesLimit{-5.0f, 0.031f} : SeriesLimit{-6.5f, 0.011f};
constexpr SeriesLimit kThreeTerms =
    config::kBfloat16 ? SeriesLimit{-3.34f, 0.099f} : SeriesLimit{-4.34f, 0.049f};

// 1 / x for x of 1 or more, to 1 part in 7,500, without the special-function unit.
FM_DEVICE float newton_reciprocal(float x) {
  constexpr unsigned kGuessBits = 0x7ef311c7u;  // within 5.1%
  x = fm_min(x, float_of(kGuessBits));          // so that infinity gives 0
  const float guess = float_of(kGuessBits - bits_of(x));
  const float error = multiply_add(-x, guess, 1.0f);
  return multiply_add(multiply_add(error, error, error), guess, guess);
}

// e / (1 + e), where the first half holds e = 2^x already and the second half holds x.
template <int kTerms, int kColumns>
FM_DEVICE void take_series(Fragment<kColumns> &scores) {
#pragma unroll
  for (int i = 0; i < scores.kValues; ++i) {
    const float e = i < scores.kValues / 2 ? scores.values[i] : fast_exp2(scores.values[i]);
    scores.values[i] = multiply_add(kTerms == 2 ? -e : multiply_add(e, e, -e), e, e);
  }
}

// Turns each x into 1 / (1 + 2^-x), within about a quarter of a 16-bit dtype's rounding error.
// Returns whether the weights were so small that the shortest series served.
//
// The first half becomes e = 2^x before the form is chosen, so the special-function unit works
// during the search for the largest. The second half keeps it busy during the series.
template <int kColumns>
FM_DEVICE bool take_sigmoids(Fragment<kColumns> &scores) {
  constexpr int kHalf = Fragment<kColumns>::kValues / 2;
  float *const early = scores.values, *const late = scores.values + kHalf;

  // Hopper compares three integers at once. A float above a negative one has smaller bits.
  unsigned top_e = 0, top_x = ~0u;
#pragma unroll
  for (int i = 0; i < kHalf; ++i) {
    early[i] = fast_exp2(early[i]);
    top_e = larger(top_e, bits_of(early[i]));
    top_x = smaller(top_x, bits_of(late[i]));
  }
  auto exceeds = [&](SeriesLimit limit) {
    return any_lane((top_x < bits_of(limit.x)) | (top_e > bits_of(limit.e)));
  };

  if (!FM_RARELY(exceeds(kTwoTerms))) {
    take_series<2>(scores);
    return true;
  }
  if (!exceeds(kThreeTerms)) {
    take_series<3>(scores);
  } else {
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const float e = fm_min(early[i], 0x1p64f);  // so that infinity gives 1
      early[i] = e * fast_reciprocal(1.0f + e);
      const float sum = 1.0f + fast_exp2(-late[i]);
      late[i] = i % 2 ? newton_reciprocal(sum) : fast_reciprocal(sum);
    }
  }
  return false;
}

}  // namespace fm
