// From a warp's Q.K to its weights in one step, for a kernel that must know of a new maximum
// before it adds to its output.
#pragma once
#include "templates/core/score.cuh"
#include "templates/forward/queries.cuh"
#include "templates/forward/token_scales.cuh"

namespace fm {

class TileSoftmax {
 public:
  static_assert(FM_PACK_GQA, "it stages nothing, and takes no bits from a plan");

  FM_DEVICE TileSoftmax(const fm_forward_args &args, const Words &mod) : args_(args), mod_(mod) {}

  FM_DEVICE void begin(const WarpTile &warp_tile) {
    const Scope scope = warp_tile.scope(args_.problem, mod_);
    score_mod_.begin(scope, warp_tile.row, dot_scales(args_, warp_tile));
    softmax_.begin(score_mod_.factor(scope));
    dropout_.begin(args_.dropout, scope, warp_tile.row);
    scaler_.begin();
  }

  // Goes before find_weights(), where something else hides its reads.
  FM_DEVICE void prepare_mask(const WarpTile &warp_tile, Tile tile) {
    const Scope scope = warp_tile.scope(args_.problem, mod_);
    is_masked_ = TileMask::is_needed(scope.col_end, tile);
    if (is_masked_) mask_.fetch(args_, scope, warp_tile.row, 0, tile);
  }

  // Turns the scores into weights. The output so far must then be multiplied by `corrections`,
  // which are 1 unless it returns true.
  FM_DEVICE bool find_weights(const WarpTile &warp_tile, int col, Scores &scores,
                              float (&corrections)[2], const TileScales *scales = nullptr,
                              int first_scale = 0) {
    const Scope scope = warp_tile.scope(args_.problem, mod_);
    if constexpr (FM_TOKEN_SCALES) scale_columns(scores, scales->keys + first_scale);
    ScoreStage unused;
    score_mod_.apply(scope, warp_tile.row, col, unused, scores);
    score_mod_.apply_factor(scope, scores);
    if (is_masked_) mask_.apply(scores);
    softmax_.observe(scores);

    corrections[0] = corrections[1] = 1.0f;
    const bool rescales = any_lane(softmax_.needs_rescale(scores));
    if (FM_RARELY(rescales)) softmax_.rescale(scores, corrections);
    TileSums sums;
    softmax_.exp_scores(scores, scores, sums);
    softmax_.add(sums);
    dropout_.apply(args_.dropout, col, scores);
    if constexpr (!kScalesWeights) return rescales;
    const float change = scaler_.apply(scales->values + first_scale, scores);
    for (float &correction : corrections) correction *= change;
    return rescales || change != 1.0f;
  }

  FM_DEVICE RowTotals totals() const {
    RowTotals totals = softmax_.totals();
    for (float &shift : totals.shift) shift *= kScalesWeights ? scaler_.unit() : 1.0f;
    return totals;
  }

 private:
  const fm_forward_args &args_;
  const Words &mod_;
  ScoreMod score_mod_ = {};
  Softmax softmax_ = {};
  Dropout dropout_ = {};
  WeightScaler scaler_ = {};
  TileMask mask_ = {};
  bool is_masked_ = false;
};

}  // namespace fm
