// Dropout in a kernel: the words of dropout_bits.h, for the rows and columns of a fragment.
#pragma once
#include "templates/core/sequence.cuh"
#include "templates/mod/dropout_bits.h"

namespace fm {

FM_DEVICE fm_dropout_head find_dropout_head(const fm_dropout_args &dropout, int b, int h) {
  unsigned long long seed = dropout.seed + (dropout.device_seed ? *dropout.device_seed : 0);
  unsigned long long offset = dropout.offset + (dropout.device_offset ? *dropout.device_offset : 0);
  return fm_dropout_head_of(fm_dropout_stream(seed, offset), b, h);
}

// Multiplies the weights that are kept.
FM_DEVICE float kept_scale(const fm_dropout_args &dropout) {
  return FM_DROPOUT ? dropout.scale : 1.0f;
}

// The words of a thread's two rows.
struct RowWords {
  unsigned words[2];

  FM_DEVICE void begin(fm_dropout_side side, int first_row) {
    words[0] = fm_dropout_word(side, first_row + lane_row());
    words[1] = fm_dropout_word(side, first_row + lane_row() + 8);
  }

  FM_DEVICE bool keep(const fm_dropout_args &dropout, int i, unsigned column_word) const {
    return fm_dropout_keeps(words[which_row(i)], column_word, dropout.threshold);
  }
};

// A forward kernel's warp tile. It zeroes weights once they are summed, and leaves the scale of the
// rest to the epilogue.
class Dropout {
 public:
  FM_DEVICE void begin(const fm_dropout_args &dropout, const Scope &scope, int first_row) {
    if constexpr (FM_DROPOUT) {
      fm_dropout_head head;
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        if (r < kRowHeads) head = find_dropout_head(dropout, scope.b, scope.of_row(r).h);
        queries_.words[r] = fm_dropout_word(head.queries, scope.row(first_row, r));
        keys_[r % kRowHeads] = head.keys;
      }
    }
  }

  // Each lane makes one key's word in every 32, and the warp shares them if it has one head.
  template <int kFirst = 0, int kEnd = kScoreColumns>
  FM_DEVICE void apply(const fm_dropout_args &dropout, int kv, Scores &weights) const {
    if constexpr (FM_DROPOUT && FM_PACK_GQA) {
#pragma unroll
      for (int i = kFirst / 2; i != kEnd / 2; ++i) {
        unsigned word = fm_dropout_word(keys_[which_row(i) % kRowHeads],
                                        position_of(kv + lane_column() + column_step(i)));
        if (!queries_.keep(dropout, i, word)) weights.values[i] = 0.0f;
      }
    } else if constexpr (FM_DROPOUT) {
      fm_dropout_side own = fm_dropout_advance(keys_[0], kv + lane_index());
#pragma unroll
      for (int i = kFirst / 2; i != kEnd / 2; ++i) {
        if (which_row(i)) continue;
        unsigned word = from_lane(fm_dropout_word(own, column_step(i) / 32 * 32),
                                  column_step(i) % 32 + lane_column());
        if (!queries_.keep(dropout, i, word)) weights.values[i] = 0.0f;
        if (!queries_.keep(dropout, i + 2, word)) weights.values[i + 2] = 0.0f;
      }
    }
  }

 private:
  RowWords queries_;
  fm_dropout_side keys_[kRowHeads];
};

}  // namespace fm
