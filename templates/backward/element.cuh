// The weight at one query and one key.
#pragma once
#include "templates/backward/axes.cuh"
#include "templates/core/exp2.cuh"

namespace fm {

constexpr int kDerivatives = 1 + variant::kScoreParamGrads;

// A huge score may exceed its rounded lse by much, but no weight exceeds 1.
FM_DEVICE float careful_exponent(float score, float offset, float log_sum, bool is_extreme) {
  float exponent = multiply_add(score, is_extreme ? 1.0f : kLog2E, offset);
  return multiply_add(fm_min(exponent, 0.0f), is_extreme ? kLog2E : 1.0f, -log_sum);
}

struct Weight {
  float value, slope;  // by the score, but for the softmax's sum
  float dscores[kDerivatives];

  FM_DEVICE void set(float score, float exponent, bool kept, bool by_polynomial = false) {
    float weight = !variant::kHasSoftmax ? score
                   : by_polynomial       ? polynomial_exp2(fm_max(exponent, -126.0f), 1.0f)
                                         : fast_exp2(exponent);
    value = kept ? weight : 0.0f;
    slope = variant::kHasSoftmax ? value : kept;
  }

  // An element of no weight adds nothing, even where its dscore is NaN.
  FM_DEVICE float times(float x, int which) const {
    return !variant::kBoundedGradients && slope == 0.0f ? 0.0f : x * dscores[which];
  }
};

}  // namespace fm
