// The mod and its weight at one query and one key, with nothing hoisted or staged.
#pragma once
#include "templates/backward/axes.cuh"

namespace fm {

constexpr int kDerivatives = 1 + variant::kScoreParamGrads;

FM_DEVICE bool keeps_element(const fm_scope &scope, int key, int query) {
  variant::MaskHead head = variant::mask_head(scope);
  return variant::mask(scope, head, variant::mask_row(scope, head, key),
                       variant::mask_column(scope, head, query), key, query);
}

FM_DEVICE float score_element(const fm_scope &scope, int key, int query, float dot,
                              float (&derivatives)[kDerivatives]) {
  variant::Head head = variant::score_head(scope);
  unsigned column[kAtLeastOne<variant::kColumnWords>];
  unsigned diagonal[kAtLeastOne<variant::kDiagonalWords>];
  variant::score_column(scope, head, query, column);
  variant::score_diagonal(scope, head, query - key, diagonal);
  float score = variant::score(scope, head, variant::score_row(scope, head, key), column, diagonal,
                               dot, {key, query, 0, query - key, 0}, derivatives);
  return multiply_unfused(score, variant::score_factor(scope, head));
}

// A huge score may exceed its rounded lse by much, but no weight exceeds 1.
FM_DEVICE float careful_exponent(float score, float offset, float log_sum, bool is_extreme) {
  float exponent = multiply_add(score, is_extreme ? 1.0f : kLog2E, offset);
  return multiply_add(fm_min(exponent, 0.0f), is_extreme ? kLog2E : 1.0f, -log_sum);
}

struct Weight {
  float value, slope;  // by the score, but for the softmax's sum
  float dscores[kDerivatives];

  FM_DEVICE void set(float score, float exponent, bool kept) {
    float weight = variant::kHasSoftmax ? fast_exp2(exponent) : score;
    value = kept ? weight : 0.0f;
    slope = variant::kHasSoftmax ? value : kept;
  }

  // An element of no weight adds nothing, even where its dscore is NaN.
  FM_DEVICE float times(float x, int which) const {
    return !variant::kBoundedGradients && slope == 0.0f ? 0.0f : x * dscores[which];
  }
};

}  // namespace fm
