// Results over some of a row's keys, and how they add up.
#pragma once
#include "templates/abi/merge_arguments.h"
#include "templates/core/primitives.cuh"

namespace fm::merge {

constexpr int kColumns = FM_MERGE_COLUMNS;

// A few columns of one row, over some of its keys, weighed as in fm_row_weight.
struct Partial {
  float top, total, sums[kColumns];
};

FM_DEVICE Partial empty() { return {-infinity(), 0.0f, {}}; }

FM_DEVICE float weight_of(float top, float highest) {
  return top == -infinity() ? 0.0f : fast_exp2((top - highest) * 1.4426950408889634f);
}

// Adding an empty part changes no bit. Its sums may be garbage.
template <int kCount>
FM_DEVICE void absorb(Partial &whole, const Partial (&parts)[kCount]) {
  float top = whole.top;
#pragma unroll
  for (int i = 0; i < kCount; ++i) top = max_ignoring_nan(top, parts[i].top);
  const float kept = weight_of(whole.top, top);
  whole.top = top;
  whole.total = multiply_unfused(whole.total, kept);
#pragma unroll
  for (int c = 0; c < kColumns; ++c) whole.sums[c] = multiply_unfused(whole.sums[c], kept);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float weight = weight_of(parts[i].top, top);
    whole.total = multiply_add(weight, parts[i].total, whole.total);
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const float value = parts[i].top == -infinity() ? 0.0f : parts[i].sums[c];
      whole.sums[c] = multiply_add(weight, value, whole.sums[c]);
    }
  }
}

struct Row {
  unsigned b, h, q;

  template <class T>
  FM_DEVICE T *in(const fm_view &view) const {
    return static_cast<T *>(view.data) + b * view.batch_stride + h * view.head_stride +
           q * view.row_stride;
  }
};

FM_DEVICE void store_out(const fm_merge_target &target, Row row, const Partial &whole,
                         int first_column, int column_step) {
  const float factor = whole.total == 0.0f ? 0.0f : fast_reciprocal(whole.total);
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    const int column = first_column + c * column_step;
    if (column >= target.columns) break;
    const float value = multiply_add(whole.sums[c], factor, 0.0f);
    const long long offset = column * target.out.column_stride;
#if FM_ELEMENT_BYTES == 4 || FM_Q_STORED == FM_STORED_F32
    row.in<float>(target.out)[offset] = value;
#else
    row.in<unsigned short>(target.out)[offset] = (unsigned short)pack_half2(value, 0.0f);
#endif
  }
}

FM_DEVICE void store_lse(const fm_merge_target &target, Row row, const Partial &whole) {
  if (!target.lse.data) return;
  *row.in<float>(target.lse) = multiply_add(fast_log2(whole.total), 0.6931471805599453f, whole.top);
}

}  // namespace fm::merge
