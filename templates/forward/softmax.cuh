// The online softmax, in fp32, for a thread's two rows.
#pragma once
#include "templates/core/exp2.cuh"
#include "templates/core/fragment.cuh"

namespace fm {

// A finished row: its lse is reference + log(sum), where sum is still spread over a quad.
struct RowTotals {
  float reference[2];
  float sum[2];
  float shift[2];  // what the output still lacks as a factor, to match that reference
};

// One tile's share of the sums, in four independent chains.
struct TileSums {
  float chains[kBlockValues];

  // Takes a fragment's weights in order.
  FM_DEVICE void add(int i, float weight) {
    float &chain = chains[i % kBlockValues];
    chain = i < kBlockValues ? weight : chain + weight;
  }

  FM_DEVICE float row(int r) const { return chains[2 * r] + chains[2 * r + 1]; }
};

// A weight is 2^(score * factor * log2(e) - offset): one FMA and one ex2. The offset need not be
// the row's maximum, only near enough to it that no weight overflows, so most tiles rescale nothing
// and share nothing between lanes. A kernel learns that it must rescale() the maximum either
// beforehand, from needs_rescale(), or afterwards and more cheaply, from overflows(), which needs
// init_max(). Bounded scores need no offset at all, and with a weight_mod the scores are the
// weights.
class Softmax {
 public:
  FM_DEVICE void begin(float factor) {
    factor_ = factor;
    to_log2_ = factor * kLog2E;
    headroom_ = kHeadroom * fast_reciprocal(to_log2_);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      row_max_[r] = peak_[r] = -infinity();
      offset_[r] = row_sum_[r] = 0.0f;
    }
  }

  // Sees every masked tile before the rest do, since the offsets do not follow the true maxima.
  FM_DEVICE void observe(const Scores &scores) {
    if constexpr (config::kMaxScores) {
#pragma unroll
      for (int r = 0; r < 2; ++r) peak_[r] = max_ignoring_nan(peak_[r], own_max(scores, r));
    }
  }

  // Whether this thread's scores are too far above the offset.
  FM_DEVICE bool needs_rescale(const Scores &scores) const {
    if (!variant::kHasSoftmax) return false;
    float top[2] = {own_max(scores, 0), own_max(scores, 1)};
    return !(top[0] - row_max_[0] <= headroom_ && top[1] - row_max_[1] <= headroom_);
  }

  // Gives an offset to each row that has met its first key, and so has no output to correct yet. A
  // row with a base is made to overflow. Returns whether the warp's next tile can do without this.
  FM_DEVICE bool init_max(const Scores &scores) {
    bool settled = true;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float max = quad_max(own_max(scores, r));
      if (row_max_[r] == -infinity() && max > -infinity()) {
        row_max_[r] = max;
        offset_[r] = multiply_unfused(max, to_log2_);
      }
      if (base(row_max_[r]) != 0.0f) offset_[r] = not_a_number();
      settled &= row_max_[r] > -infinity() && base(row_max_[r]) == 0.0f;
    }
    return !any_lane(!settled);
  }

  // Whether this thread's weights must be found again, after rescale().
  static FM_DEVICE bool overflows(const TileSums &sums) {
    constexpr float kLargest = config::kBfloat16Operands ? 16777216.0f : 32768.0f;
    return !(sums.row(0) <= kLargest && sums.row(1) <= kLargest);
  }

  // Moves the offsets to the maxima, for the whole warp. The output so far must then be multiplied
  // by `corrections`. Returns false if a row has a base.
  FM_DEVICE bool rescale(Scores &scores, float (&corrections)[2]) {
    float bases[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float max = max_ignoring_nan(row_max_[r], quad_max(own_max(scores, r)));
      bases[r] = base(max);
      float offset = max == -infinity() ? 0.0f : multiply_unfused(max - bases[r], to_log2_);
      float old_base = base(row_max_[r]), old_offset = old_base == 0.0f ? offset_[r] : 0.0f;
      float shift = multiply_add(old_base - bases[r], to_log2_, old_offset - offset);
      corrections[r] = row_max_[r] == -infinity() ? 0.0f : fast_exp2(shift);
      row_sum_[r] *= corrections[r];
      row_max_[r] = max;
      offset_[r] = offset;
    }
    if (!FM_RARELY(any_lane(bases[0] != 0.0f || bases[1] != 0.0f))) return true;
    headroom_ = not_a_number();  // makes every later tile of the row lag
#pragma unroll
    for (int i = 0; i < Scores::kValues; ++i) scores.values[i] -= bases[which_row(i)];
    return false;
  }

  // Finds the weights of the columns from kFirst to kEnd. `weights` may be `scores`.
  template <int kFirst = 0, int kEnd = kScoreColumns>
  FM_DEVICE void exp_scores(const Scores &scores, Scores &weights, TileSums &sums) const {
#pragma unroll
    for (int i = kFirst / 2; i != kEnd / 2; ++i) {
      float exponent = multiply_add(scores.values[i], to_log2_, -offset_[which_row(i)]);
      weights.values[i] = variant::kHasSoftmax ? fast_exp2(exponent) : scores.values[i];
      sums.add(i, weights.values[i]);
    }
  }

  // In place of exp_scores(), for bounded scores. It needs no state and may come before the mask.
  static FM_DEVICE void exp_bounded_scores(Scores &scores, float factor) {
    if (!variant::kHasSoftmax) return;
    float to_log2 = factor * kLog2E;
#pragma unroll
    for (int i = 0; i < Scores::kValues; ++i) {
      float &value = scores.values[i];
      bool by_polynomial = config::kPolynomialWeights && i / kBlockValues % 2 == 0;
      value = by_polynomial ? polynomial_exp2(value, to_log2) : fast_exp2(value * to_log2);
    }
  }

  static FM_DEVICE TileSums sums_of(const Scores &weights) {
    TileSums sums;
#pragma unroll
    for (int i = 0; i < Scores::kValues; ++i) sums.add(i, weights.values[i]);
    return sums;
  }

  FM_DEVICE void add(const TileSums &sums) {
    row_sum_[0] += sums.row(0);
    row_sum_[1] += sums.row(1);
  }

  FM_DEVICE RowTotals totals() const {
    RowTotals totals;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      totals.reference[r] =
          config::kBoundedScores ? 0.0f : base(row_max_[r]) * (to_log2_ * kLn2) + offset_[r] * kLn2;
      totals.sum[r] = row_sum_[r];
      totals.shift[r] = 1.0f;
      if constexpr (config::kMaxScores) refer_to_peak(totals, r);
    }
    return totals;
  }

 private:
  static constexpr float kHeadroom = 8.0f;  // weights reach 2^8, which f16 holds

  static FM_DEVICE float own_max(const Scores &scores, int row) {
    float even = scores.values[2 * row], odd = scores.values[2 * row + 1];
#pragma unroll
    for (int i = kBlockValues + 2 * row; i < Scores::kValues; i += kBlockValues) {
      even = max_ignoring_nan(even, scores.values[i]);
      odd = max_ignoring_nan(odd, scores.values[i + 1]);
    }
    return max_ignoring_nan(even, odd);
  }

  // Makes the row's greatest score its reference, which a merge then carries along.
  FM_DEVICE void refer_to_peak(RowTotals &totals, int r) const {
    float peak = quad_max(peak_[r]);
    float exponent = multiply_add(base(row_max_[r]) - peak, to_log2_, offset_[r]);
    totals.reference[r] = peak * factor_;
    totals.shift[r] = peak == -infinity() ? 1.0f : fast_exp2(exponent);
    totals.sum[r] *= totals.shift[r];
  }

  // A huge maximum would overflow or lose its last digits in an offset. It is subtracted from the
  // scores first, as their base.
  FM_DEVICE float base(float max) const {
    return magnitude(max * to_log2_) > 1048576.0f && max != -infinity() ? max : 0.0f;
  }

  float factor_, to_log2_, headroom_;
  float row_max_[2], offset_[2], row_sum_[2];
  float peak_[2];  // of this thread's own scores
};

}  // namespace fm
