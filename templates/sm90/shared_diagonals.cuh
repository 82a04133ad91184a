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
    stages += warp / 4 * 4;
    if (FM_RARELY(is_first || col != last_col_ - config::kTileN)) {
      work_out(scope, head, row, col + config::kTileN, warp, last_);
      work_out(scope, head, row, col, warp, next_);
    }
    // This tile's last 64 diagonals were the first of its neighbour.
    if (own < 64) hand_out(last_, config::kTileN + own, stages);
    if (own < config::kTileN) hand_out(next_, own, stages);
    last_ = next_;
    last_col_ = col;
    sync_warpgroup(kFirstBarrier + warp / 4);
  }

  // For the tile before, which as a rule comes next. Its long chain then runs beside the scores.
  FM_DEVICE void work_ahead(const Scope &scope, const variant::Head &head, int row, int col,
                            int warp) {
    if constexpr (config::kSharedDiagonals)
      work_out(scope, head, row, larger(col - config::kTileN, 0), warp, next_);
  }

 private:
  static constexpr int kFirstBarrier = 4;  // after those of the consumers' turns

  struct Values {
    unsigned words[kAtLeastOne<variant::kDiagonalWords>];
  };

  static FM_DEVICE void work_out(const Scope &scope, const variant::Head &head, int row, int col,
                                 int warp, Values &values) {
    const int last_row = row + (4 - warp % 4) * FM_WARP_TILE_ROWS - 1;
    variant::score_diagonal(scope, head, col - last_row + thread_index() % 128, values.words);
  }

  static FM_DEVICE void hand_out(const Values &values, int diagonal, ScoreStage *stages) {
#pragma unroll
    for (int warp = 0; warp < 4; ++warp) {
      unsigned index = diagonal - (3 - warp) * FM_WARP_TILE_ROWS;
      if (index >= ScoreStage::kDiagonals) continue;
#pragma unroll
      for (int w = 0; w != variant::kDiagonalWords; ++w) {
        stages[warp].diagonals()[w * ScoreStage::kDiagonals + index] = values.words[w];
      }
    }
  }

  Values last_, next_;
  int last_col_;
};

}  // namespace fm
