// The portable backward kernel: one block for each work tile, whose warps all load and compute.
//
// A step has two halves, with a barrier between. In the first, warps share out the scores and leave
// P and dS in shared memory. In the second they share out dV, dK and dQ.
//
// Where one tile holds all of a sequence's keys, a kernel for short sequences stands alone: it
// finds the queries' statistics itself, and each step's dQ is final.
#include "templates/backward/gradients.cuh"
#include "templates/backward/query_stats.cuh"
#include "templates/mask/long_rows.cuh"
#include "templates/portable/backward_storage.cuh"

#ifndef FM_HELPERS_APART
#include "templates/helpers.cuh"
#endif

namespace fm {

// Where there are few keys in all, several blocks share out a work tile's queries.
FM_DEVICE Assignment find_own_work(const fm_backward_args &args) {
  if (!config::kShortSequences || args.query_splits == 1)
    return find_work_tile(args.walk, long_rows_first(args.walk, block_index()));
  unsigned splits = args.query_splits;
  Assignment found = find_work_tile(args.walk, block_index() / splits);
  int share = (found.tiles + splits - 1) / splits;
  found.skipped = smaller(int(block_index() % splits) * share, found.tiles);
  found.tiles = smaller(share, found.tiles - found.skipped);
  return found;
}

FM_DEVICE void find_step(const fm_backward_args &args, unsigned count) {
  Progress &progress = BackwardStorage::progress();
  progress.steps[count % Progress::kSteps] = progress.walk.next(args, progress.found);
}

using DqAccum = WarpAccum<kTileQueries, KeyTile>;
using DkAccum = WarpAccum<kTileKeys, KeyTile>;
using DvAccum = WarpAccum<kTileKeys, ValueTile>;

class BackwardPass {
 public:
  FM_DEVICE BackwardPass(const fm_backward_args &args, const Words &mod, const Assignment &found)
      : args_(args),
        mod_(mod),
        found_(found),
        warp_(warp_index()),
        softmax_grad_(args, mod, found.work_tile, warp_, Shared::score_stage(warp_ % kScoreWarps)),
        dk_(warp_),
        dv_(warp_) {}

  FM_DEVICE void run() {
    if (found_.tiles) visit_tiles();
    if (FM_RAGGED && holds_all_keys()) zero_unvisited_dq();
    if (!found_.tiles && args_.dk_accum.totals) return;
    if constexpr (config::kShortSequences) {  // or their places take registers through the loop
      dv_.locate(opaque(thread_index()) / 32);
      dk_.locate(opaque(thread_index()) / 32);
    }
    dv_.each_warp_tile([&](int warp_tile, int column, const DvAccum::Part &part) {
      value_gradient(args_).store(found_.work_tile, found_.kv_head, warp_tile, column, part);
    });
    dk_.each_warp_tile([&](int warp_tile, int column, const DkAccum::Part &part) {
      key_gradient(args_).store(found_.work_tile, found_.kv_head, warp_tile, column, part);
    });
  }

 private:
  using Shared = BackwardStorage;
  static constexpr int kScoreWarps = kKeyWarpTiles * config::kQueryParts;
  static constexpr bool kTwoStages = config::kQStages == 2;
  // Warps with no scores to find then make the last step's dQ, and wait for memory to take it.
  static constexpr bool kLateDq = config::kDsStages == 2;
  static_assert(kTwoStages || !kLateDq);

  FM_DEVICE bool holds_all_keys() const {
    return config::kShortSequences && !args_.dq_accum.totals;
  }

  template <int kWidth, int kRows, class Tile>
  FM_DEVICE void start_rows(Tile tile, const fm_view &view, int head, const Extent &extent,
                            int position) const {
    RowCopier<Tile, kWidth, kRows, config::kThreads>(Rows(view, found_.work_tile.b, head, extent))
        .start(tile, position, 0);
  }

  template <int kWidth, class Tile>
  FM_DEVICE void start_keys(Tile tile, const fm_view &view) const {
    start_rows<kWidth, kTileKeys>(tile, view, found_.kv_head,
                                  found_.work_tile.rows(args_.walk.problem), found_.work_tile.row);
  }

  FM_DEVICE void start_keys() const { start_keys<config::kHeadDim>(Shared::keys(), args_.walk.k); }

  FM_DEVICE void start_values() const {
    start_keys<config::kValueDim>(Shared::values(), args_.walk.v);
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
    if constexpr (config::kShortSequences) {
      if (holds_all_keys()) {
        Preparation<config::kThreads>(args_, mod_, found_.work_tile, step.head(found_.work_tile))
            .run(step.tile.col, in_shared<QueryStats>(Shared::stats(stage)));
        return;
      }
    }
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

  // Replaces K and Q with V and dO, or the reverse, where they share buffers.
  template <bool kToDouts>
  FM_DEVICE void make_room(const Step &step) const {
    if constexpr (Shared::kCramped) {
      sync_block();
      kToDouts ? start_values() : start_keys();
      kToDouts ? start_douts(step, 0) : start_queries(step, 0);
      finish_loads();
    }
  }

  FM_DEVICE void visit_tiles() {
    start_keys();
    if constexpr (!Shared::kCramped) start_values();
    const Step *steps = Shared::progress().steps;
    start_step(steps[0], 0);
    for (unsigned count = 0;; ++count) {
      const Step &step = steps[count % Progress::kSteps];
      const Step &next = steps[(count + 1) % Progress::kSteps];
      int stage = kTwoStages * count % 2;
      if (thread_index() == 0 && !step.ends_work_tile()) find_step(args_, count + 1);
      finish_loads();
      if (kTwoStages && !step.ends_work_tile()) start_step(next, stage ^ 1);
      if (kLateDq && count && warp_ >= kScoreWarps) {
#pragma unroll 1
        for (unsigned share = warp_ - kScoreWarps; share < kWarps; share += kWarps - kScoreWarps) {
          add_dq(steps[(count - 1) % Progress::kSteps], stage ^ 1, share);
        }
      }
      find_score_gradients(step, stage);
      sync_block();
      dv_.add<false>(Shared::weights(), Shared::douts(stage));
      make_room<false>(step);
      dk_.add<false>(Shared::gradients(stage), Shared::queries(stage));
      if (!kTwoStages && !step.ends_work_tile()) {
        sync_block();
        start_step(next, 0);
      }
      if (!kLateDq || step.ends_work_tile()) add_dq(step, stage, warp_);
      if (step.ends_work_tile()) return;
    }
  }

  FM_DEVICE void find_score_gradients(const Step &step, int stage) {
    bool works = kScoreWarps == kWarps || warp_ < kScoreWarps;
    unsigned key = warp_ % kKeyWarpTiles * FM_WARP_TILE_ROWS;
    unsigned query = warp_ / kKeyWarpTiles % config::kQueryParts * kWarpQueries;
    if (works) softmax_grad_.open(step, in_shared<QueryStats>(Shared::stats(stage)));
    WarpScores dots;
    if (works) {
      dots = multiply_rows(Shared::keys().from_row(key), Shared::queries(stage).from_row(query));
    }
    make_room<true>(step);
    if (!works) return;
    WarpScores dp =
        multiply_rows(Shared::values().from_row(key), Shared::douts(stage).from_row(query));
    PackedScores weights, gradients;
    softmax_grad_.differentiate(dots, dp, weights, gradients);
    store_scores(Shared::weights().from_row(key), query, weights);
    store_scores(Shared::gradients(stage).from_row(key), query, gradients);
    softmax_grad_.close(step);
  }

  FM_DEVICE void add_dq(const Step &step, int stage, unsigned share) const {
    DqAccum dq(share);
    dq.add<true>(Shared::gradients(stage), Shared::keys());
    if (holds_all_keys()) return store_dq(dq, step.head(found_.work_tile), step.tile.col);
    dq.each_warp_tile([&](int warp_tile, int column, const DqAccum::Part &part) {
      add_fragment(Accum(args_.dq_accum, args_.pass),
                   warp_tile_offset<kTileQueries, kHeadColumns>(step.number, warp_tile, column),
                   part, dq.columns());
    });
  }

  FM_DEVICE void store_dq(const DqAccum &dq, int head, int query) const {
    Extent queries = found_.work_tile.cols(args_.walk.problem);
    dq.each_warp_tile([&](int warp_tile, int column, const DqAccum::Part &part) {
      store_gradient<config::kHeadDim, true>({args_.dq, found_.work_tile.b, head, queries}, queries,
                                             query + warp_tile * FM_WARP_TILE_ROWS, column, part,
                                             dot_scale(args_));
    });
  }

  // Those of padding, or all of them if the sequence has no keys.
  FM_DEVICE void zero_unvisited_dq() const {
    const WorkTile &work_tile = found_.work_tile;
    if (found_.skipped) return;
    Extent queries = work_tile.cols(args_.walk.problem);
    int visited = work_tile.rows(args_.walk.problem).length() ? tile_count(queries) : 0;
    int heads = smaller(work_tile.heads, args_.walk.schedule.packed_heads);
#pragma unroll 1
    for (int query = queries.first + visited * kTileQueries; query < queries.stop;
         query += kTileQueries) {
#pragma unroll 1
      for (int h = 0; h < heads; ++h) store_dq(DqAccum(warp_), work_tile.h + h, query);
    }
  }

  const fm_backward_args &args_;
  const Words &mod_;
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
  Assignment &found = BackwardStorage::progress().found;
  if (thread_index() == 0) {
    found = find_own_work(args);
    BackwardStorage::progress().walk = StepWalk(args, found);
    if (found.tiles) find_step(args, 0);
  }
  sync_block();
  BackwardPass(args, mod, found).run();
}
