// The portable backward kernel: one block for each work tile, whose warps all load and compute.
//
// A step has two halves, with a barrier between. In the first, warps share out the scores and leave
// P and dS in shared memory. In the second they share out dV, dK and dQ.
#include "templates/backward/gradients.cuh"
#include "templates/portable/backward_products.cuh"

#ifndef FM_HELPERS_APART
#include "templates/helpers.cuh"
#endif

namespace fm {

// The work tile and its latest steps. One thread keeps it, which spares the others' registers.
struct Progress {
  static constexpr int kSteps = 4;
  Assignment found;
  StepWalk walk;
  Step steps[kSteps];
};

// K, V, P, dS, then Q, dO and their statistics for each stage, the Progress, and a ScoreStage for
// each warp. With no stage, there is room for only one of Q and dO at a time.
struct PortableBuffers {
  static constexpr bool kCramped = config::kQStages == 0;
  static constexpr unsigned kValues = kTileKeys * KeyTile::kPitch;
  static constexpr unsigned kWeights = kValues + kTileKeys * ValueTile::kPitch;
  static constexpr unsigned kGradients = kWeights + kTileKeys * ScoreTile::kPitch;
  static constexpr unsigned kStages = kGradients + kTileKeys * ScoreTile::kPitch;
  static constexpr unsigned kQueryBytes = kTileQueries * KeyTile::kPitch;
  static constexpr unsigned kDouts = kCramped ? 0 : kQueryBytes;
  static constexpr unsigned kDoutsEnd = kDouts + kTileQueries * ValueTile::kPitch;
  static constexpr unsigned kStats = kDoutsEnd > kQueryBytes ? kDoutsEnd : kQueryBytes;
  static constexpr unsigned kStageBytes = (kStats + sizeof(QueryStats) + 127) / 128 * 128;
  static constexpr unsigned kProgress = kStages + kAtLeastOne<config::kQStages> * kStageBytes;
  static constexpr unsigned kScoreStages = kProgress + sizeof(Progress);
  static_assert(kScoreStages + kKeyWarpTiles * config::kQueryParts * sizeof(ScoreStage) <=
                config::kSharedBytes);

  static FM_DEVICE unsigned at(unsigned offset) { return dynamic_shared_address() + offset; }
  static FM_DEVICE KeyTile keys() { return {at(0)}; }
  static FM_DEVICE ValueTile values() { return {at(kValues)}; }
  static FM_DEVICE ScoreTile weights() { return {at(kWeights)}; }
  static FM_DEVICE ScoreTile gradients() { return {at(kGradients)}; }
  static FM_DEVICE KeyTile queries(int stage) { return {at(kStages + stage * kStageBytes)}; }
  static FM_DEVICE ValueTile douts(int stage) { return {queries(stage).address + kDouts}; }
  static FM_DEVICE unsigned stats(int stage) { return queries(stage).address + kStats; }
  static FM_DEVICE Progress &progress() { return in_shared<Progress>(at(kProgress)); }
  static FM_DEVICE ScoreStage &score_stage(int warp) {
    return in_shared<ScoreStage>(at(kScoreStages + warp * sizeof(ScoreStage)));
  }
};

FM_DEVICE void find_step(const fm_backward_args &args, unsigned count) {
  Progress &progress = PortableBuffers::progress();
  progress.steps[count % Progress::kSteps] = progress.walk.next(args, progress.found);
}

using DqAccum = WarpAccum<kTileQueries, KeyTile>;
using DkAccum = WarpAccum<kTileKeys, KeyTile>;
using DvAccum = WarpAccum<kTileKeys, ValueTile>;

class BackwardPass {
 public:
  FM_DEVICE BackwardPass(const fm_backward_args &args, const Words &mod, const Assignment &found)
      : args_(args),
        found_(found),
        warp_(warp_index()),
        softmax_grad_(args, mod, found.work_tile, warp_, Shared::score_stage(warp_ % kScoreWarps)),
        dk_(warp_),
        dv_(warp_) {}

  FM_DEVICE void run() {
    if (found_.tiles) visit_tiles();
    if (!found_.tiles && args_.dk_accum.totals) return;
    dv_.each_warp_tile([&](int warp_tile, int column, const DvAccum::Part &part) {
      value_gradient(args_).store(found_.work_tile, found_.kv_head, warp_tile, column, part);
    });
    dk_.each_warp_tile([&](int warp_tile, int column, const DkAccum::Part &part) {
      key_gradient(args_).store(found_.work_tile, found_.kv_head, warp_tile, column, part);
    });
  }

 private:
  using Shared = PortableBuffers;
  static constexpr int kScoreWarps = kKeyWarpTiles * config::kQueryParts;
  static constexpr bool kTwoStages = config::kQStages == 2;

  template <int kWidth, int kRows, class Tile>
  FM_DEVICE void start_rows(Tile tile, const fm_view &view, int head, const Extent &extent,
                            int position) const {
    RowCopier<Tile, kWidth, kRows, config::kThreads>(Rows(view, found_.work_tile.b, head, extent))
        .start(tile, position, 0);
  }

  FM_DEVICE void start_queries(const Step &step, int stage) const {
    start_rows<config::kHeadDim, kTileQueries>(
        Shared::queries(stage), args_.walk.q, step.head(found_.work_tile),
        found_.work_tile.cols(args_.walk.problem), step.tile.col);
  }

  FM_DEVICE void start_douts(const Step &step, int stage) const {
    start_rows<config::kValueDim, kTileQueries>(
        Shared::douts(stage), args_.dout, step.head(found_.work_tile),
        found_.work_tile.cols(args_.walk.problem), step.tile.col);
  }

  FM_DEVICE void start_step(const Step &step, int stage) const {
    start_queries(step, stage);
    if constexpr (!Shared::kCramped) start_douts(step, stage);
    constexpr int kVectors = sizeof(QueryStats) / sizeof(Vector);
    static_assert(kVectors <= config::kThreads);
    if (thread_index() >= kVectors) return;
    start_copy(Shared::stats(stage) + thread_index() * sizeof(Vector),
               reinterpret_cast<const Vector *>(&stats_of(args_, step.number)) + thread_index());
  }

  static FM_DEVICE void finish_loads() {
    wait_for_copies();
    sync_block();
  }

  // Replaces Q with dO, or the reverse, where they share a buffer.
  template <bool kToDouts>
  FM_DEVICE void make_room(const Step &step) const {
    if constexpr (Shared::kCramped) {
      sync_block();
      kToDouts ? start_douts(step, 0) : start_queries(step, 0);
      finish_loads();
    }
  }

  FM_DEVICE void visit_tiles() {
    Extent keys = found_.work_tile.rows(args_.walk.problem);
    start_rows<config::kHeadDim, kTileKeys>(Shared::keys(), args_.walk.k, found_.kv_head, keys,
                                            found_.work_tile.row);
    start_rows<config::kValueDim, kTileKeys>(Shared::values(), args_.walk.v, found_.kv_head, keys,
                                             found_.work_tile.row);
    const Step *steps = Shared::progress().steps;
    start_step(steps[0], 0);
    for (unsigned count = 0;; ++count) {
      const Step &step = steps[count % Progress::kSteps];
      const Step &next = steps[(count + 1) % Progress::kSteps];
      int stage = kTwoStages * count % 2;
      if (thread_index() == 0 && !step.ends_work_tile()) find_step(args_, count + 1);
      finish_loads();
      if (kTwoStages && !step.ends_work_tile()) start_step(next, stage ^ 1);
      find_score_gradients(step, stage);
      sync_block();
      dv_.add<false>(Shared::weights(), Shared::douts(stage));
      make_room<false>(step);
      dk_.add<false>(Shared::gradients(), Shared::queries(stage));
      if (!kTwoStages && !step.ends_work_tile()) {
        sync_block();
        start_step(next, 0);
      }
      add_dq(step);
      if (step.ends_work_tile()) return;
    }
  }

  FM_DEVICE void find_score_gradients(const Step &step, int stage) {
    bool works = kScoreWarps == kWarps || warp_ < kScoreWarps;
    unsigned key = warp_ % kKeyWarpTiles * FM_WARP_TILE_ROWS;
    unsigned query = warp_ / kKeyWarpTiles % config::kQueryParts * kWarpQueries;
    if (works) softmax_grad_.open(step, in_shared<QueryStats>(Shared::stats(stage)));
    WarpScores dots =
        multiply_rows(Shared::keys().from_row(key), Shared::queries(stage).from_row(query));
    make_room<true>(step);
    if (!works) return;
    WarpScores dp =
        multiply_rows(Shared::values().from_row(key), Shared::douts(stage).from_row(query));
    PackedScores weights, gradients;
    softmax_grad_.differentiate(dots, dp, weights, gradients);
    store_scores(Shared::weights().from_row(key), query, weights);
    store_scores(Shared::gradients().from_row(key), query, gradients);
    softmax_grad_.close(step);
  }

  FM_DEVICE void add_dq(const Step &step) const {
    DqAccum dq(warp_);
    dq.add<true>(Shared::gradients(), Shared::keys());
    dq.each_warp_tile([&](int warp_tile, int column, const DqAccum::Part &part) {
      add_fragment(Accum(args_.dq_accum, args_.pass),
                   warp_tile_offset<kTileQueries, kHeadColumns>(step.number, warp_tile, column),
                   part, dq.columns());
    });
  }

  const fm_backward_args &args_;
  const Assignment &found_;
  unsigned warp_;
  SoftmaxGrad softmax_grad_;
  DkAccum dk_;
  DvAccum dv_;
};

}  // namespace fm

extern "C" __global__ void __launch_bounds__(fm::config::kThreads, fm::config::kResidentBlocks)
    fm_backward(const __grid_constant__ fm_backward_args args,
                const __grid_constant__ fm::Words mod) {
  using namespace fm;
  wait_for_previous_kernel();
  let_next_kernel_start();
  Assignment &found = PortableBuffers::progress().found;
  if (thread_index() == 0) {
    found = find_work_tile(args.walk, block_index());
    PortableBuffers::progress().walk = StepWalk(args, found);
    if (found.tiles) find_step(args, 0);
  }
  sync_block();
  BackwardPass(args, mod, found).run();
}
