// The work between the matrix products: from a warp's K . Q and V . dO to its weights P and its
// gradients dS = P * (dP - delta) * dscore. With a weight_mod, P is the score and dS = dP * dscore.
//
// dS still lacks the scale and dscore_factor(), and P the scale of dropout. dQ, dK and dV get them
// last.
#pragma once
#include "templates/backward/element.cuh"
#include "templates/backward/loop_grads.cuh"
#include "templates/core/dropout.cuh"
#include "templates/core/score.cuh"

namespace fm {

using WarpScores = Fragment<kWarpQueries>;

// P or dS, in the kernel's dtype.
#if FM_ELEMENT_BYTES == 4
using PackedScores = WarpScores;

FM_DEVICE void set_half2(PackedScores &operand, int i, const float (&values)[2]) {
  operand.values[i] = values[0];
  operand.values[i + 1] = values[1];
}
#else
using PackedScores = PackedFragment<kWarpQueries>;

FM_DEVICE void set_half2(PackedScores &operand, int i, const float (&values)[2]) {
  operand.half2s[i / 2] = pack_half2(values[0], values[1]);
}
#endif

// A warp's warp tile of keys, against its part of each tile of queries.
class SoftmaxGrad {
 public:
  FM_DEVICE SoftmaxGrad(const fm_backward_args &args, const Words &mod, const WorkTile &work_tile,
                        unsigned warp, ScoreStage &stage)
      : args_(args),
        mod_(mod),
        work_tile_(work_tile),
        stage_(stage),
        warp_tile_(warp % kKeyWarpTiles),
        column_(config::kQueryParts > 1 ? warp / kKeyWarpTiles * kWarpQueries : 0),
        key_(work_tile.row + warp_tile_ * FM_WARP_TILE_ROWS) {}

  // Begins a tile. Call it early, so that its loads are hidden.
  FM_DEVICE void open(const Step &step, const QueryStats &stats) {
    stats_ = &stats;
    query_ = step.tile.col;
    key_ = opaque(key_);  // or what derives from it stays in registers
    if (step.flags & Step::kStartsHead) begin_head(step.head(work_tile_));
    is_extreme_ = stats.is_extreme;
    is_masked_ = step.flags & Step::kMasked;
    if (variant::kHasMask && is_masked_)
      mask_.fetch(args_.walk, scope(), key_, warp_tile_, step.tile);
    score_mod_.fetch_tiles(scope(), key_, query_ + column_, stage_);
    score_mod_.stage(scope(), key_, query_, stage_);
  }

  // Goes before find_p() and its wait, since reads of shared memory queue behind the products'.
  FM_DEVICE void fetch_offsets() {
#pragma unroll
    for (int block = 0; kHoldsOffsets && block < WarpScores::kBlocks; ++block)
      offsets_[block] = stats_->offsets[place(block * kBlockValues)];
  }

  // The two halves of differentiate(), so that the first can run while V . dO is still under way.
  // It leaves P * dscore in `dots`. They take no dropout, and only additive reads.
  FM_DEVICE void find_p(WarpScores &dots, PackedScores &weights) const {
    each_weight(dots, [&](int i, const Weight(&both)[2]) {
      set_half2(weights, i, {both[0].value, both[1].value});
      dots.values[i] = both[0].times(both[0].slope, 0);
      dots.values[i + 1] = both[1].times(both[1].slope, 0);
    });
  }

  FM_DEVICE void find_ds(const WarpScores &p, const WarpScores &dp, PackedScores &gradients) {
#pragma unroll
    for (int i = 0; i < WarpScores::kValues; i += 2) {
      // Zeros are subtracted too, since ptxas spills where staggered consumers multiply dP itself.
      Neighbours<float> deltas = stats_->deltas[place(i)];
      ds_.values[i] = p.values[i] * (dp.values[i] - deltas.of[0]);
      ds_.values[i + 1] = p.values[i + 1] * (dp.values[i + 1] - deltas.of[1]);
      set_half2(gradients, i, {ds_.values[i], ds_.values[i + 1]});
    }
  }

  FM_DEVICE void differentiate(const WarpScores &dots, const WarpScores &dp, PackedScores &weights,
                               PackedScores &gradients) {
    param_grads_.begin_tile();
    each_weight(dots, [&](int i, const Weight(&both)[2]) {
      auto deltas = variant::kHasSoftmax ? stats_->deltas[place(i)] : Neighbours<float>{};
      float kept[2], ds[2];
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        bool keep = keeps(i, c);
        float scale = kept_scale(args_.walk.dropout);
        float product = keep ? dp.values[i + c] : 0.0f;
        float gradient = both[c].slope * multiply_add(product, scale, -deltas.of[c]);
        kept[c] = keep ? both[c].value : 0.0f;
        ds_.values[i + c] = ds[c] = both[c].times(gradient, 0);
#pragma unroll
        for (int t = 0; t != (variant::kAdditiveReads ? 0 : variant::kScoreParamGrads); ++t) {
          param_grads_.add(args_, scope(), t, i + c, both[c].times(gradient, 1 + t),
                           dots.values[i + c], key_, query_ + column_);
        }
      }
      set_half2(weights, i, kept);
      set_half2(gradients, i, ds);
    });
  }

  // Ends a tile. Call it once the products have started, since it may take long.
  FM_DEVICE void close(const Step &step) {
    if (!(step.flags & Step::kEndsHead))
      score_mod_.prefetch_tiles(scope(), key_, query_ + column_, stage_);
    if constexpr (variant::kAdditiveReads && !config::kAddsBiasApart) {
      param_grads_.begin_tile();
      param_grads_.add_additive(args_, scope(), ds_, key_, query_ + column_);
    }
    if constexpr (variant::kScoreParamGrads > 0 && !config::kAddsBiasApart) {
      param_grads_.end_tile(args_, scope(), key_, query_ + column_, stage_);
      if (step.flags & Step::kEndsHead) param_grads_.end_head(args_, scope(), key_);
    }
  }

 private:
  // Each has its own copy of the loop over elements, and takes whatever the one before it takes.
  enum Care { kFullTile, kMaskedTile, kAnyScore };
  // Only these kernels both call fetch_offsets() and have the registers.
  static constexpr bool kHoldsOffsets = config::kStaggers && config::kOverlap && kWarpQueries == 64;
  static constexpr bool kHasMaskedForm = variant::kHasMask && config::kCheapScore;

  FM_DEVICE Scope scope() const { return make_scope(args_.walk.problem, mod_, work_tile_, h_); }
  FM_DEVICE int keys_left() const { return scope().row_end - key_; }

  // Of value i's query and its neighbour, in a QueryStats.
  FM_DEVICE int place(int i) const { return column_ / 2 + quad_lane() + column_step(i) / 2; }

  FM_DEVICE void begin_head(int h) {
    h_ = h;
    score_mod_.begin(scope(), key_);
    param_grads_.begin_head();
    if constexpr (FM_DROPOUT) {
      key_words_.begin(find_dropout_head(args_.walk.dropout, work_tile_.b, h).keys, key_);
    }
  }

  FM_DEVICE bool keeps(int i, int c) const {
#if FM_DROPOUT
    Neighbours<unsigned> words = stats_->dropout_words[place(i)];
    return key_words_.keep(args_.walk.dropout, i, words.of[c]);
#else
    return true;
#endif
  }

  // This warp's part of the mask, less the keys past the end.
  FM_DEVICE MaskBits own_mask() const {
    static_assert(config::kQueryParts == 1 || MaskBits::kWords == 1);
    unsigned rows = (lane_row() < keys_left() ? 0x33333333u : 0) |
                    (lane_row() + 8 < keys_left() ? 0xccccccccu : 0);
    TileMask mask = mask_;
    // Without a mod's mask the bits are cheap to make, and need no registers until now.
    if (!variant::kHasMask)
      mask.fetch(args_.walk, scope(), key_, warp_tile_, {query_, FM_SLOT_FULL});
    MaskBits bits = mask.bits();
#pragma unroll
    for (int w = 0; w < MaskBits::kWords; ++w) {
      bits.words[w] = is_masked_ ? bits.words[w] >> column_ / 2 & rows : ~0u;
    }
    return bits;
  }

  template <class Use>
  FM_DEVICE void each_weight(const WarpScores &dots, Use use) const {
    score_mod_.wait_for_tiles();
    if constexpr (config::kLongScore) {
      float all_dscores[WarpScores::kValues][kDerivatives];
      const WarpScores scores =
          score_mod_.in_a_loop(scope(), key_, query_, stage_, column_, dots, all_dscores);
      each_weight_with<kAnyScore>(use, [&](int i, float(&dscores)[kDerivatives]) {
#pragma unroll
        for (int s = 0; s < kDerivatives; ++s) dscores[s] = all_dscores[i][s];
        return scores.values[i];
      });
    } else {
      auto find_score = [&](int i, float(&dscores)[kDerivatives]) {
        return score_mod_.at(scope(), key_, query_, stage_, column_, i, dots.values[i], dscores);
      };
      if (!(is_masked_ | is_extreme_)) {
        each_weight_with<kFullTile>(use, find_score);
      } else if (kHasMaskedForm && !is_extreme_) {
        each_weight_with<kMaskedTile>(use, find_score);
      } else {
        each_weight_with<kAnyScore>(use, find_score);
      }
    }
  }

  // Calls use(i, both) for values i and i + 1.
  template <Care kCare, class Use, class FindScore>
  FM_DEVICE void each_weight_with(Use use, FindScore find_score) const {
    float factor = score_mod_.whole_factor(scope());
    MaskBits bits = own_mask();
#pragma unroll
    for (int i = 0; i < WarpScores::kValues; i += 2) {
      Neighbours<float> offsets =
          kHoldsOffsets ? offsets_[i / kBlockValues] : stats_->offsets[place(i)];
      Neighbours<float> log_sums = stats_->log_sums[place(i)];
      Weight both[2];
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        float score = find_score(i + c, both[c].dscores);
        float exponent = kCare == kAnyScore
                             ? careful_exponent(multiply_unfused(score, factor), offsets.of[c],
                                                log_sums.of[c], is_extreme_)
                             : multiply_add(score, factor * kLog2E, offsets.of[c]);
        bool by_polynomial = config::kPolynomialWeights && kCare == kFullTile && (i + c) % 8 == 0;
        both[c].set(score, exponent, kCare == kFullTile || bits.keeps(i + c), by_polynomial);
      }
      use(i, both);
    }
  }

  const fm_backward_args &args_;
  const Words &mod_;
  const WorkTile &work_tile_;
  ScoreStage &stage_;
  int warp_tile_, column_;  // in the tile
  int key_, query_ = 0, h_ = 0;
  const QueryStats *stats_ = nullptr;
  unsigned is_masked_ = 0, is_extreme_ = 0;
  TileMask mask_ = {};
  ScoreMod score_mod_ = {};
  RowWords key_words_ = {};
  ParamGrads param_grads_ = {};
  Neighbours<float> offsets_[WarpScores::kBlocks];
  WarpScores ds_;  // unrounded, for additive reads
};

}  // namespace fm
