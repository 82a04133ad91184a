// The scales of an 8-bit cache that has one for each token and head.
//
// K's go into the scores, so that K stays exact: a rounded K would move a large score by much more
// than a weight's own rounding. V's go into V if it has a tile of its own to be widened in, and
// otherwise into the weights.
#pragma once
#include "templates/core/sequence.cuh"

namespace fm {

struct alignas(16) TileScales {
  float keys[config::kTileN], values[config::kTileN];
};

// A tile's keys in their tensor. With pages, `row` is the logical one.
struct TileRows {
  int b, head, row;
  int valid;  // the rest get a scale of 0
};

FM_DEVICE void start_one_scale(const fm_scales &scales, int head, PagePlace place, bool valid,
                               float &to) {
  if (!scales.per_token) {
    to = 1.0f;
    return;
  }
  long long offset =
      place.page * scales.batch_stride + head * scales.head_stride + place.row * scales.row_stride;
  start_float_copy(&to, scales.data + (valid ? offset : 0), valid);
}

// kThreads threads call it, and then wait for their copies.
template <int kThreads>
FM_DEVICE void start_scale_copy(const fm_scales &scales, const fm_pages &pages, TileRows rows,
                                float *to) {
#pragma unroll 1
  for (int i = opaque(thread_index()) % kThreads; i < config::kTileN; i += kThreads) {
    bool valid = i < rows.valid;
    PagePlace place = {rows.b, rows.row + i};
    if (FM_RAGGED && pages.table && valid && scales.per_token) {
      place = find_page(pages, rows.b, rows.row + i);
      valid = unsigned(place.page) < unsigned(pages.count);
    }
    start_one_scale(scales, rows.head, place, valid, to[i]);
  }
}

// The scale of a thread's value i.
FM_DEVICE float column_scale(const float *scales, int i) {
  struct alignas(8) Pair {
    float scales[2];
  };
  const Pair pair = reinterpret_cast<const Pair *>(scales)[quad_lane() + column_step(i) / 2];
  return pair.scales[i % 2];
}

FM_DEVICE void scale_columns(Scores &scores, const float *scales, float factor = 1.0f) {
#pragma unroll
  for (int i = 0; i < Scores::kValues; ++i) scores.values[i] *= column_scale(scales, i) * factor;
}

// Puts V's scales into the weights. An f16 has too little range for the product, so they count in
// units of the largest so far, as does the output.
class WeightScaler {
 public:
  FM_DEVICE void begin() { unit_ = 1e-30f; }

  // Returns what the output so far must be multiplied by, which is the same in the whole warp.
  FM_DEVICE float apply(const float *scales, Scores &weights) {
    const float before = unit_;
#pragma unroll
    for (int i = 0; i < Scores::kValues; ++i) {
      if (!which_row(i)) unit_ = max_ignoring_nan(unit_, magnitude(column_scale(scales, i)));
    }
    unit_ = quad_max(unit_);
    scale_columns(weights, scales, fast_reciprocal(unit_));
    return unit_ == before ? 1.0f : before * fast_reciprocal(unit_);
  }

  FM_DEVICE float unit() const { return unit_; }

 private:
  float unit_;
};

}  // namespace fm
