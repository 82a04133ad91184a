// Stages values of kv - q that are dear to work out, such as T5's buckets, for a whole warpgroup.
//
// The diagonals of its four warps overlap, and so do those of neighbouring tiles. Each thread then
// works out one value for a tile, where a warp alone takes five.
#pragma once
#include "templates/core/score.cuh"
#include "templates/sm90/primitives.cuh"

namespace fm {

class SharedDiagonals {
 public:
  // The warpgroup has 64 consecutive rows of one head, and has met at a barrier since it last read
  // its stages. `row` is this warp's first, and `stages` are those of all the consumer warps.
  FM_DEVICE void stage(const Scope &scope, const variant::Head &head, int row, int col,
                       bool is_first, int warp, ScoreStage *stages) {
    static_assert(!config::kSharedDiagonals || (config::kTileN >= 64 && config::kTileN <= 128));
    const int own = opaque(thread_index()) % 128;
    const int lowest = col - (row - warp % 4 * FM_WARP_TILE_ROWS) - 63;
    stages += warp / 4 * 4;

    // This tile's last 64 diagonals were the first of its neighbour.
    bool follows_neighbour = !is_first && col == last_col_ - config::kTileN;
    last_col_ = col;
    if (own < 64) {
      if (!follows_neighbour)
        variant::score_diagonal(scope, head, lowest + config::kTileN + own, words_);
      hand_out(config::kTileN + own, stages);
    }
    variant::score_diagonal(scope, head, lowest + own, words_);
    if (own < config::kTileN) hand_out(own, stages);
    sync_warpgroup(kFirstBarrier + warp / 4);
  }

 private:
  static constexpr int kFirstBarrier = 4;  // after those of the consumers' turns

  FM_DEVICE void hand_out(int diagonal, ScoreStage *stages) const {
#pragma unroll
    for (int warp = 0; warp < 4; ++warp) {
      unsigned index = diagonal - (3 - warp) * FM_WARP_TILE_ROWS;
      if (index >= ScoreStage::kDiagonals) continue;
#pragma unroll
      for (int w = 0; w != variant::kDiagonalWords; ++w) {
        stages[warp].diagonals()[w * ScoreStage::kDiagonals + index] = words_[w];
      }
    }
  }

  unsigned words_[kAtLeastOne<variant::kDiagonalWords>];
  int last_col_;
};

}  // namespace fm
