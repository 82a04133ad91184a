// A consumer warpgroup: the attention of 64 rows, tile by tile.
//
// A warp's own chain of instructions sets the pace, so a plain step takes no maximum and no branch
// that it can avoid. Pipeline decides when the products run.
#pragma once
#include "templates/forward/epilogue.cuh"
#include "templates/mask/tile_scan.cuh"
#include "templates/sm90/forward_pipeline.cuh"
#include "templates/sm90/shared_diagonals.cuh"
#include "templates/sm90/sigmoid_weights.cuh"

namespace fm {

class Consumer {
 public:
  FM_DEVICE Consumer(const fm_forward_args &args, const Words &mod, ForwardStorage &shared,
                     int warp)
      : args_(args),
        mod_(mod),
        shared_(shared),
        warp_(warp),
        place_(args.problem, warp),
        pipeline_(shared, warp) {}

  FM_DEVICE void run() {
    Step step = pipeline_.first_step();
    if (step.is_end()) return;
    fetch_tiled_reads(step);
    while (attend(step)) continue;
    wgmma_wait<0>();  // nothing is running, but ptxas cannot tell, and may serialise every product
  }

 private:
  static constexpr bool kMayTakeTanh = variant::kSigmoidWeights && !config::kLongScore;

  // Leaves the next step in `step`. The end of the stream is a step too, whose scores go unused: it
  // finishes the last work tile with no second copy of the epilogue to compile.
  FM_DEVICE bool attend(Step &step) {
    const bool first = step.is_first(), end = step.is_end();
    Scores scores;
    pipeline_.start_products(step, scores, [&](QueryTile &tile) {
      fill_queries(args_, warp_tile_of(work_tiles_ - (kTiledReads > 0)), tile, warp_);
    });
    if (FM_RARELY(first) && !kTiledReads) begin_work_tile();
    apply_mods(step, scores);

    if (FM_RARELY(first || end || !has_max_)) {
      if (first || end) store_output(work_tiles_ - first);
      if (end) return false;
      if (first) begin_softmax();
      if constexpr (!config::kBoundedScores) has_max_ = softmax_.init_max(scores);
    }
    softmax_.observe(scores);
    step = config::kBoundedScores ? bounded_softmax(scores, step.tile.col, first)
                                  : online_softmax(scores, step.tile.col, first);
    pipeline_.advance(first);
    return true;
  }

  // score_mod, and then the mask. Their loads run under Q.K. Bounded scores come out as weights.
  FM_DEVICE void apply_mods(const Step &step, Scores &scores) {
    const Scope scope = this->scope();
    const int row = warp_tile_.row, col = step.tile.col;
    TileMask mask;
    if (!config::kScansMask && step.is_masked())
      mask.fetch(args_, scope, row, place_.warp_tile, step.tile);
    stage_hoisted_values(step, scope);
    bool is_special = step.flags || !(config::kBoundedScores || score_mod_.defers_factor(scope));

    pipeline_.wait_for_scores(scores);
    score_mod_.wait_for_tiles();
    diagonals_.work_ahead(score_mod_.scaled(scope), score_mod_.head(), row, col, warp_);
    if constexpr (kMayTakeTanh) {
      sigmoids_.find(score_mod_, scope, row, col, shared_.stages[warp_], scores);
    } else {
      score_mod_.apply(scope, row, col, shared_.stages[warp_], scores);
    }
    // With no branch between score_mod and the weights, the special-function unit never idles.
    if (config::kBoundedScores) Softmax::exp_bounded_scores(scores, score_mod_.whole_factor(scope));
    if (FM_RARELY(is_special)) {
      pipeline_.release_queries_after(step);
      if (!config::kBoundedScores) score_mod_.apply_factor(scope, scores);
      if (step.is_masked()) {
        config::kScansMask ? mask_elements(scope, row, col, scores) : mask.apply(scores);
      }
    }
    if constexpr (kMayTakeTanh) sigmoids_.observe(scores);
    pipeline_.end_long_turn();
  }

  FM_DEVICE void stage_hoisted_values(const Step &step, const Scope &scope) {
    const int row = warp_tile_.row, col = step.tile.col;
    bool shares = config::kSharedDiagonals && args_.problem.tile_queries % 64 == 0;
    score_mod_.stage(scope, row, col, shared_.stages[warp_], !shares);
    if (shares)
      diagonals_.stage(score_mod_.scaled(scope), score_mod_.head(), row, col, step.is_first(),
                       warp_, shared_.stages);
  }

  // Readies the weights for the next P.V, and returns the next step. It trusts the old offsets, and
  // starts again in the rare case that they were low.
  FM_DEVICE Step online_softmax(Scores &scores, int col, bool first) {
    TileSums sums;
    Scores weights;
    softmax_.exp_scores<0, config::kEarlyKeys>(scores, weights, sums);
    Step next = wait_for_output(sums, first);

    // The branch on `safe` also keeps ptxas from putting off all packing until after the vote.
    for (bool safe = first && has_max_;; safe = true) {
      softmax_.exp_scores<config::kEarlyKeys>(scores, weights, sums);
      hand_over(weights, col);
      if (!FM_RARELY(!safe && any_lane(Softmax::overflows(sums)))) break;
      float corrections[2];
      has_max_ &= softmax_.rescale(scores, corrections);
      pipeline_.out.scale_rows(corrections);
      softmax_.exp_scores<0, config::kEarlyKeys>(scores, weights, sums);
    }
    softmax_.add(sums);
    return next;
  }

  // The same, for weights that need no offset.
  FM_DEVICE Step bounded_softmax(Scores &weights, int col, bool first) {
    TileSums sums = Softmax::sums_of(weights);
    Step next = wait_for_output(sums, first);
    hand_over(weights, col);
    softmax_.add(sums);
    return next;
  }

  FM_DEVICE Step wait_for_output(const TileSums &early, bool first) {
    unsigned zero = unsigned(args_.problem.batch) >> 31;
    Step next = pipeline_.wait_for_next_step(early.row(0) + early.row(1), zero);
    pipeline_.wait_for_output(!first);
    fetch_tiled_reads(next);
    return next;
  }

  // These start half a step early, so a kernel that has them begins its work tiles here.
  FM_DEVICE void fetch_tiled_reads(const Step &next) {
    if (!kTiledReads || next.is_end()) return;
    if (FM_RARELY(next.is_first())) begin_work_tile();
    score_mod_.fetch_tiles(scope(), warp_tile_.row, next.tile.col, shared_.stages[warp_]);
  }

  FM_DEVICE void hand_over(Scores &weights, int col) {
    dropout_.apply(args_.dropout, col, weights);
    pipeline_.weights.pack(weights);
  }

  FM_DEVICE void begin_work_tile() {
    warp_tile_ = warp_tile_of(work_tiles_++);
    score_mod_.begin(scope(), warp_tile_.row, dot_scales(args_, warp_tile_));
    sigmoids_.begin();
  }

  FM_DEVICE void begin_softmax() {
    softmax_.begin(score_mod_.factor(scope()));
    dropout_.begin(args_.dropout, scope(), warp_tile_.row);
  }

  // Stores the last of the `finished` work tiles, if there is one.
  FM_DEVICE void store_output(unsigned finished) {
    pipeline_.wait_for_output(finished);
    if (finished) {
      store_warp_tile(args_, mod_, warp_tile_of(finished - 1), softmax_.totals(), pipeline_.out,
                      first_value_column(finished - 1));
    }
  }

  FM_DEVICE Scope scope() const { return warp_tile_.scope(args_.problem, mod_); }

  FM_DEVICE WarpTile warp_tile_of(unsigned work_tile) const {
    return place_.in(args_.problem, shared_.work_tiles[work_tile % ForwardStorage::kWorkTiles]);
  }

  const fm_forward_args &args_;
  const Words &mod_;
  ForwardStorage &shared_;
  int warp_;
  WarpTilePlace place_;
  Pipeline pipeline_;
  unsigned work_tiles_ = 0;  // begun
  bool has_max_ = true;
  WarpTile warp_tile_ = {};
  ScoreMod score_mod_ = {};
  SharedDiagonals diagonals_ = {};
  SigmoidWeights sigmoids_ = {};
  Softmax softmax_ = {};
  Dropout dropout_ = {};
};

}  // namespace fm
