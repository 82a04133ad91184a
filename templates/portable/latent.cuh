// The portable kernel for latent attention, where V is the first columns of K and is loaded once.
//
// Four warps share a warp tile. Each keeps a quarter of Q's columns in registers, and a quarter of
// the output's. They add up their scores through shared memory, and all find the same weights.
#include "templates/forward/gaps.cuh"
#include "templates/forward/tile_softmax.cuh"
#include "templates/mask/stream_k.cuh"
#include "templates/portable/loader.cuh"
#include "templates/portable/mma.cuh"

#ifndef FM_HELPERS_APART
#include "templates/helpers.cuh"
#endif

namespace fm {

class LatentPass {
 public:
  FM_DEVICE LatentPass(const fm_forward_args &args, const Words &mod, const Assignment &found)
      : args_(args),
        mod_(mod),
        loader_(args, found.work_tile, found.kv_head),
        warp_(warp_index()),
        warp_tile_(
            WarpTilePlace(args.problem, warp_ / kQuarters).in(args.problem, found.work_tile)),
        softmax_(args, mod) {
    softmax_.begin(warp_tile_);
  }

  template <class Walk>
  FM_DEVICE void run(Walk walk) {
    if (!walk.done()) {
      Tile tile = walk.next();
      start_keys(tile, 0);
      load_queries();
      for (int stage = 0;; stage ^= 1) {
        wait_for_copies();
        widen_tile(keys(stage));
        sync_block();
        const bool is_last = walk.done();
        const Tile next = is_last ? tile : walk.next();
        if (!is_last) start_keys(next, stage ^ 1);
        attend(tile, keys(stage), scales(stage));
        if (is_last) break;
        tile = next;
      }
    }
    const int first_column = quarter() * config::kValuePart;
    if (first_column >= config::kValueDim) return;
    store_warp_tile(args_, mod_, warp_tile_, softmax_.totals(), out_, first_column);
  }

 private:
  static constexpr int kQuarters = 4, kDepth = config::kHeadPart / kQuarters;

  // Shared memory holds two stages of K, each warp's share of the scores, and any TileScales. Q
  // passes through the second stage.
  static constexpr unsigned kStageBytes = config::kTileN * KeyTile::kPitch;
  static constexpr unsigned kShareBytes = 32 * sizeof(Scores);
  static constexpr unsigned kScales = 2 * kStageBytes + config::kThreads / 32 * kShareBytes;
  static_assert(kScales + FM_TOKEN_SCALES * 2 * sizeof(TileScales) + kWalkBytes ==
                config::kSharedBytes);
  static_assert(config::kTileM <= config::kTileN);

  static FM_DEVICE KeyTile keys(int stage) {
    return {dynamic_shared_address() + stage * kStageBytes};
  }

  static FM_DEVICE Vector &shared_scores(int warp, int block) {
    return in_shared<Vector>(keys(2).address + warp * kShareBytes +
                             (32 * block + lane_index()) * sizeof(Vector));
  }

  static FM_DEVICE TileScales *scales(int stage) {
    if (!FM_TOKEN_SCALES) return nullptr;
    return &in_shared<TileScales>(dynamic_shared_address() + kScales + stage * sizeof(TileScales));
  }

  FM_DEVICE void start_keys(Tile tile, int stage) const {
    loader_.start_keys(keys(stage), tile.col, 0);
    if constexpr (FM_TOKEN_SCALES) {
      loader_.start_scales(args_.k_scale, scales(stage)->keys, tile.col);
      loader_.start_scales(args_.v_scale, scales(stage)->values, tile.col);
    }
  }

  FM_DEVICE int quarter() const { return warp_ % kQuarters; }

  FM_DEVICE void load_queries() {
    QueryTile tile = keys(1).from_row(warp_ / kQuarters * FM_WARP_TILE_ROWS);
    if (!quarter()) start_query_copy(args_, warp_tile_, tile, 0);
    wait_for_copies();
    sync_block();
#pragma unroll
    for (int k = 0; k < kDepth; k += kMmaSize) {
      queries_[k / kMmaSize] = load_a(tile, 0, quarter() * kDepth + k);
    }
  }

  FM_DEVICE void attend(Tile tile, KeyTile keys, const TileScales *scales) {
    softmax_.prepare_mask(warp_tile_, tile);
    Scores scores = multiply_keys(keys);
    add_up_quarters(scores);
    float corrections[2];
    if (softmax_.find_weights(warp_tile_, tile.col, scores, corrections, scales)) {
      out_.scale_rows(corrections);
    }
    Weights weights;
    weights.pack(scores);
#pragma unroll
    for (int kv = 0; kv < config::kTileN; kv += kMmaSize) {
      OperandA left = weights_as_a(weights, kv);
#pragma unroll
      for (int column = 0; column < config::kValuePart; column += kMmaSize) {
        mma(out_.values + column / kMmaSize * kMmaValues, left,
            load_b(keys, kv, quarter() * config::kValuePart + column));
      }
    }
  }

  FM_DEVICE Scores multiply_keys(KeyTile keys) const {
    Scores scores = {};
#pragma unroll
    for (int k = 0; k < kDepth; k += kMmaSize) {
#pragma unroll
      for (int kv = 0; kv < config::kTileN; kv += kMmaSize) {
        mma_transposed(scores.values + kv / kMmaSize * kMmaValues, queries_[k / kMmaSize],
                       load_b_transposed(keys, kv, quarter() * kDepth + k));
      }
    }
    return scores;
  }

  // Every warp adds in the same order, and so gets the same bits.
  FM_DEVICE void add_up_quarters(Scores &scores) const {
#pragma unroll
    for (int block = 0; block < Scores::kBlocks; ++block) {
      const float *own = scores.values + block * kBlockValues;
      shared_scores(warp_,
                    block) = {{bits_of(own[0]), bits_of(own[1]), bits_of(own[2]), bits_of(own[3])}};
    }
    sync_block();
#pragma unroll
    for (int block = 0; block < Scores::kBlocks; ++block) {
#pragma unroll
      for (int other = 0; other < kQuarters; ++other) {
        const Vector share = shared_scores(warp_ - quarter() + other, block);
#pragma unroll
        for (int i = 0; i < kBlockValues; ++i) {
          float &sum = scores.values[block * kBlockValues + i];
          sum = other ? sum + float_of(share.words[i]) : float_of(share.words[i]);
        }
      }
    }
  }

  const fm_forward_args &args_;
  const Words &mod_;
  KeyLoader loader_;
  int warp_;
  WarpTile warp_tile_;
  TileSoftmax softmax_;
  OperandA queries_[kDepth / kMmaSize];
  Fragment<config::kValuePart> out_ = {};
};

}  // namespace fm

extern "C" __global__ void __launch_bounds__(fm::config::kThreads, fm::config::kResidentBlocks)
    fm_forward(const __grid_constant__ fm_forward_args args,
               const __grid_constant__ fm::Words mod) {
  using namespace fm;
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (thread_index() < 32) fill_gaps(args);
#if FM_KEY_LISTS
  const ListedWork found = find_listed_work(args, block_index());
  if (!found.has_rows) return;
  LatentPass(args, mod, found).run(WarpListWalk(args, found, dynamic_shared_address()));
#else
  StreamK(args, mod).each_assignment([&](const Assignment &found) {
    LatentPass(args, mod, found).run(walk_of(args.problem, mod, found));
    sync_block();
  });
#endif
}
