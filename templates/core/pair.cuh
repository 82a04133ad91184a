// Single elements, and the mod at a single pair, for code that is off the main loops.
#pragma once
#include "templates/core/common.cuh"

namespace fm {

FM_DEVICE float widen(float element) { return element; }
FM_DEVICE float widen(unsigned short element) {
  return config::kBfloat16 ? float_of(unsigned(element) << 16) : fm_widen_f16(element);
}

FM_DEVICE float widen(const Vector &vector, int i) {
  if constexpr (sizeof(Element) == sizeof(float)) return float_of(vector.words[i]);
  return widen(Element(vector.words[i / 2] >> i % 2 * 16));
}

FM_DEVICE bool keeps_pair(const fm_scope &scope, int row, int col) {
  variant::MaskHead head = variant::mask_head(scope);
  return variant::mask(scope, head, variant::mask_row(scope, head, row),
                       variant::mask_column(scope, head, col), row, col);
}

// A backward kernel also gives it an array for the derivatives.
template <class... Derivatives>
FM_DEVICE float score_of_pair(const fm_scope &scope, int row, int col, float dot,
                              Derivatives... derivatives) {
  variant::Head head = variant::score_head(scope);
  variant::Row own = variant::score_row(scope, head, row);
  unsigned column[kAtLeastOne<variant::kColumnWords>];
  unsigned diagonal[kAtLeastOne<variant::kDiagonalWords>];
  variant::score_column(scope, head, col, column);
  variant::score_diagonal(scope, head, col - row, diagonal);
  fm_element element = {row, col, 0, col - row, 0};
  float score = variant::score(scope, head, own, column, diagonal, dot, element, derivatives...);
  return multiply_unfused(score, variant::score_factor(scope, head));
}

}  // namespace fm
