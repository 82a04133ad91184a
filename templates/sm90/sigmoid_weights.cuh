// Sigmoid weights by tanh.approx, for rows whose weights are large enough to hide its error.
//
// (1 + tanh(x / 2)) / 2 is the cheapest sigmoid, but part of its error does not shrink with the
// weight. So a row has a budget for that error: the dtype's epsilon times the sum of the weights
// that it has kept so far. A tile takes tanh only when every row of the warp can pay for it.
#pragma once
#include "templates/core/score.cuh"
#include "templates/forward/softmax.cuh"

namespace fm {

class SigmoidWeights {
 public:
  FM_DEVICE void begin() {
    budgets_[0] = budgets_[1] = 0.0f;
    takes_tanh_ = false;
  }

  // In place of ScoreMod::apply().
  FM_DEVICE void find(const ScoreMod &mod, const Scope &scope, int row, int col, ScoreStage &stage,
                      Scores &scores) {
    if (FM_RARELY(takes_tanh_)) {
      mod.evaluate<true>(scope, row, col, stage, scores);
#pragma unroll
      for (float &value : scores.values) value = multiply_add(fm_tanh_fast(value), 0.5f, 0.5f);
      for (float &budget : budgets_) budget -= kTileCost;
      adds_weights_ = !can_pay(kSpareTiles);
    } else {
      mod.evaluate(scope, row, col, stage, scores);
      adds_weights_ = !take_sigmoids(scores);
    }
  }

  // Follows the mask, since a dropped weight hides nothing. The sums take time, so they are left
  // out while the budget is ample, and while the shortest series serves.
  FM_DEVICE void observe(const Scores &weights) {
    if (!FM_RARELY(adds_weights_)) return;
    const TileSums sums = Softmax::sums_of(weights);
#pragma unroll
    for (int r = 0; r < 2; ++r) budgets_[r] += quad_sum(sums.row(r));
    takes_tanh_ = can_pay(1) && any_lane(fm_max(sums.row(0), sums.row(1)) > kSeriesSum);
  }

 private:
  // Measured on Hopper, beyond 1 part in 7,000 of the weight. PTX promises much less, so a test
  // holds the hardware to it.
  static constexpr float kTanhError = 1.2e-6f;
  static constexpr float kEpsilon = config::kBfloat16 ? 0x1p-7f : 0x1p-10f;
  static constexpr float kTileCost = kScoreColumns * kTanhError / kEpsilon;
  static constexpr int kSpareTiles = 2;  // so that one light tile does not end a run
  // Below this sum of a thread's weights the shortest series as a rule serves, and costs less.
  static constexpr float kSeriesSum = 2 * kTwoTerms.e;

  FM_DEVICE bool can_pay(int tiles) const {
    return !any_lane(!(fm_min(budgets_[0], budgets_[1]) >= tiles * kTileCost));
  }

  float budgets_[2];               // as sums of weights
  int takes_tanh_, adds_weights_;  // as bools, they make ptxas spill
};

}  // namespace fm
