// A consumer warpgroup of the backward kernel: five matrix products for each tile of queries.
//
// Each stretch of other work runs under one of them. The weights are found under V . dO, the
// gradients under dV, and dQ leaves under the next tile's K . Q.
#pragma once
#include "templates/backward/gradients.cuh"
#include "templates/backward/softmax_grad.cuh"
#include "templates/sm90/backward_storage.cuh"
#include "templates/sm90/wgmma.cuh"

namespace fm {

// In LLVM's PTX, a product that runs from one turn of a loop into the next is serialised, unless it
// adds to its own last result. dQ then starts in the next step, and is wasted in a work tile's
// first.
#ifdef __clang__
constexpr bool kStartsSumsLate = true;
#else
constexpr bool kStartsSumsLate = false;
#endif

class Consumer {
 public:
  FM_DEVICE Consumer(const fm_backward_args &args, const Words &mod, BackwardStorage &shared,
                     int warp)
      : args_(args), mod_(mod), shared_(shared), warp_(warp) {}

  FM_DEVICE void run() {
    for (unsigned work_tiles = 0;; ++work_tiles, keys_ = keys_.next()) {
      shared_.key_ring.wait(keys_);
      const KeyWorkTile &own = shared_.work_tiles[work_tiles % BackwardStorage::kWorkTiles];
      if (own.kv_head < 0) break;
      shared_.value_ring.wait(keys_);
      differentiate(own);
    }
    if constexpr (config::kStagesSums) wait_for_bulk_writes();
  }

 private:
  static constexpr int kDepth = 16;  // of one product
  static constexpr int kRowBytes = KeyTile::kRowBytes;
  static constexpr int kOwnHeadColumns = kSharesKeys ? kHalfOf<config::kHeadDim> : kHeadColumns;
  static constexpr int kOwnValueColumns = kSharesKeys ? kHalfOf<config::kValueDim> : kValueColumns;
  // How much goes ahead of V . dO: nothing, the weights, or dV too. Each takes more registers.
  static constexpr bool kEarlyWeights = config::kOverlap >= 1, kEarlyValues = config::kOverlap >= 2;
  static_assert(!(kEarlyValues && kSharesKeys));

  FM_DEVICE int group() const { return warp_ / 4; }

  FM_DEVICE void differentiate(const KeyWorkTile &own) {
    Pairs pairs(args_, mod_, own.work_tile, warp_, shared_.stages[warp_]);
    Step step = {};
    for (bool first = true;; first = false) {
      step = kSharesKeys ? follow_shared_step(pairs, first) : follow_own_step(pairs, step, first);
      start_products(products_, shared_.values[keys_.stage], shared_.douts[queries_.stage]);
      find_gradients(pairs, !first);
      step = shared_.steps[queries_.stage];  // read again, to spare its registers meanwhile
      shared_.value_ring.release(keys_, step.ends_work_tile());
      start_sums(!first);
      pairs.close(step);
      if constexpr (kSharesKeys) {
        wgmma_wait<1>();
        add_query_sums(step);
      }
      if (step.ends_work_tile()) break;
      if constexpr (!kSharesKeys && !kStartsSumsLate) turn_to_query_sums(true);
    }
    if constexpr (!kSharesKeys) start_query_sums();
    wgmma_wait<0>();
    release_queries(queries_);
    shared_.key_ring.release(keys_);
    if constexpr (!kSharesKeys) add_query_sums(step);
    store_key_sums(own);
  }

  FM_DEVICE void turn_to_query_sums(bool releases) {
    start_query_sums();
    wgmma_wait<1>();
    release_queries(queries_, releases);
  }

  // These two begin a step, and finish any before it.
  FM_DEVICE Step follow_own_step(Pairs &pairs, Step last, bool first) {
    if constexpr (kStartsSumsLate) turn_to_query_sums(!first);
    Step step = begin_step(pairs);
    wgmma_wait<1>();
    if (!first) add_query_sums(last);
    return step;
  }

  FM_DEVICE Step follow_shared_step(Pairs &pairs, bool first) {
    Cursor<config::kQStages> last = queries_;
    Step step = begin_step(pairs);
    wgmma_wait<1>();
    release_queries(last, !first);
    return step;
  }

  FM_DEVICE Step begin_step(Pairs &pairs) {
    queries_ = queries_.next();
    shared_.query_ring.wait(queries_);
    start_products(dots_, shared_.keys[keys_.stage], shared_.queries[queries_.stage]);
    Step step = shared_.steps[queries_.stage];
    pairs.open(step, shared_.stats[queries_.stage]);
    return step;
  }

  FM_DEVICE void find_gradients(Pairs &pairs, bool accumulate) {
    if constexpr (kEarlyWeights) {
      wgmma_wait<1>();
      pin(dots_);
      Operand weights;
      pairs.weigh(dots_, weights);
      if constexpr (kPacksLate) {
        pin(dots_);
      } else {
        weights_ = weights;
      }
      if constexpr (kEarlyValues) {
        start_value_sums(accumulate);
        wgmma_commit();
      }
      wgmma_wait<kEarlyValues>();
      pin(products_);
      pairs.finish(dots_, products_, gradients_);
      if constexpr (kPacksLate) weights_.pack(dots_);
    } else {
      wgmma_wait<0>();
      pin(dots_);
      pin(products_);
      pairs.differentiate(dots_, products_, weights_, gradients_);
    }
  }

  // Where the slope is 1, weigh() leaves the weights in dots_, and they need no second copy yet.
  static constexpr bool kPacksLate = variant::kUnitDscore && !kEarlyValues;

  FM_DEVICE void start_sums(bool accumulate) {
    if constexpr (kSharesKeys) {
      share_pairs();
      start_query_sums();
      start_value_sums(accumulate);
      start_key_sums(accumulate);
    } else {
      if constexpr (!kEarlyValues) start_value_sums(accumulate);
      start_key_sums(accumulate);
      share_pairs();
    }
  }

  FM_DEVICE void release_queries(Cursor<config::kQStages> at, bool now = true) {
    pin(key_sums_);
    pin(value_sums_);
    shared_.query_ring.release(at, now);
  }

  // K . Q, or V . dO.
  template <int kWidth>
  FM_DEVICE void start_products(Products &results, const Panels<kTileKeys, kWidth> &rows,
                                const Panels<kTileQueries, kWidth> &columns) {
    MatrixDescriptor left(shared_address(&rows) + !kSharesKeys * group() * 64 * kRowBytes, 0);
    MatrixDescriptor right(shared_address(&columns) + kSharesKeys * group() * 32 * kRowBytes, 0);
    Products fresh;
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < kWidth; k += kDepth) {
      wgmma(fresh, left.at(rows.column_offset(k)), right.at(columns.column_offset(k)), k > 0);
    }
    wgmma_commit();
    results = fresh;
  }

  FM_DEVICE PairTile &gradient_tile() const { return shared_.pairs[pair_stage_]; }
  FM_DEVICE PairTile &weight_tile() const {
    return shared_.pairs[kSharesKeys * config::kPairStages + pair_stage_];
  }

  // Puts dS, and P if it is needed, where both consumers' products can read them.
  FM_DEVICE void share_pairs() {
    if constexpr (config::kPairStages == 1) {
      named_barrier_sync(kPairsFree);
    } else {
      pair_stage_ ^= 1;
    }
    store_pairs(gradient_tile(), gradients_);
    if constexpr (kSharesKeys) store_pairs(weight_tile(), weights_);
    fence_for_async_reads();
    named_barrier_sync(kPairsStored);
  }

  FM_DEVICE void store_pairs(PairTile &tile, const Operand &operand) const {
    unsigned lane = opaque(thread_index()) % 32;
    unsigned row = warp_ % kKeyWarpTiles * FM_WARP_TILE_ROWS + lane % 16;
    unsigned swizzle = (lane / 16 ^ kSharesKeys * group() * 4 ^ row % 8) * 16;
#pragma unroll
    for (int k = 0; k < kWarpQueries; k += kDepth) {
      unsigned offset = PairTile::column_offset(k);
      store_matrices(shared_address(&tile) + row * kRowBytes + (offset % kRowBytes ^ swizzle) +
                         offset / kRowBytes * kRowBytes,
                     operand.half2s + k / 4);
    }
  }

  // P . dO, or dS . Q.
  template <int kColumns, class Tile>
  FM_DEVICE void start_key_product(Fragment<kColumns> &sums, Operand &operand,
                                   const PairTile &stored, const Tile &tile, bool accumulate) {
    MatrixDescriptor left(shared_address(&stored), 0);
    MatrixDescriptor right(
        shared_address(&tile) + kSharesKeys * group() * Tile::column_offset(kColumns),
        Tile::kPanelBytes);
    if constexpr (!kSharesKeys) pin(operand);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < kTileQueries; k += kDepth) {
      if constexpr (kSharesKeys) {
        wgmma<false, true>(sums, left.at(PairTile::column_offset(k)), right.at(k * kRowBytes),
                           k > 0 || accumulate);
      } else {
        wgmma<true>(sums, operand.half2s + k / 4, right.at(k * kRowBytes), k > 0 || accumulate);
      }
    }
  }

  FM_DEVICE void start_value_sums(bool accumulate) {
    start_key_product(value_sums_, weights_, weight_tile(), shared_.douts[queries_.stage],
                      accumulate);
  }

  FM_DEVICE void start_key_sums(bool accumulate) {
    start_key_product(key_sums_, gradients_, gradient_tile(), shared_.queries[queries_.stage],
                      accumulate);
    wgmma_commit();
  }

  // dS . K, summed over the rows of both.
  FM_DEVICE void start_query_sums() {
    MatrixDescriptor left(
        shared_address(&gradient_tile()) + !kSharesQueries * group() * PairTile::kPanelBytes, 0);
    MatrixDescriptor right(shared_address(&shared_.keys[keys_.stage]) +
                               kSharesQueries * group() * KeyTile::column_offset(kOwnQueryColumns),
                           KeyTile::kPanelBytes);
    Fragment<kOwnQueryColumns> fresh;
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < kTileKeys; k += kDepth) {
      wgmma<true, true>(fresh, left.at(k * kRowBytes), right.at(k * kRowBytes), k > 0);
    }
    wgmma_commit();
    query_sums_ = fresh;
  }

  FM_DEVICE void add_query_sums(const Step &step) {
    pin(query_sums_);
    int first_column = kSharesQueries * group() * kOwnQueryColumns;
    int columns = kSharesQueries && 2 * kOwnQueryColumns > kHeadColumns
                      ? clamped(kHeadColumns - first_column, 0, kOwnQueryColumns)
                      : kOwnQueryColumns;
    long long first = warp_tile_sums<kTileQueries, kHeadColumns>(
        step.number, kSharesQueries ? warp_ % 4 : warp_, first_column);
    Sums sums(args_.dq_sums, args_.pass);
    if constexpr (config::kStagesSums) {
      BlockValues *staged =
          reinterpret_cast<BlockValues *>(shared_.sums[warp_]) + opaque(thread_index()) % 32;
      wait_for_bulk_reads();
      sync_warp();
#pragma unroll
      for (int i = 0; i < query_sums_.kValues; i += kBlockValues) {
        const float *values = query_sums_.values + i;
        staged[i / kBlockValues * 32] = {{values[0], values[1], values[2], values[3]}};
      }
      fence_for_async_reads();
      sync_warp();
      add_bytes_once(sums.floats() + first, shared_.sums[warp_],
                     columns * FM_WARP_TILE_ROWS * sizeof(float));
    } else {
      add_fragment(sums, first, query_sums_, columns);
    }
  }

  FM_DEVICE void store_key_sums(const KeyWorkTile &own) const {
    int warp_tile = warp_ % kKeyWarpTiles, half = kSharesKeys * group();
    value_gradient(args_).store(own.work_tile, own.kv_head, warp_tile, half * kOwnValueColumns,
                                value_sums_);
    key_gradient(args_).store(own.work_tile, own.kv_head, warp_tile, half * kOwnHeadColumns,
                              key_sums_);
  }

  enum { kPairsStored = 1, kPairsFree };  // named barriers

  const fm_backward_args &args_;
  const Words &mod_;
  BackwardStorage &shared_;
  unsigned warp_;
  Cursor<config::kQStages> queries_ = Cursor<config::kQStages>::before_start();
  Cursor<config::kKvStages> keys_;
  unsigned pair_stage_ = 0;
  Products dots_, products_;
  Operand weights_, gradients_;
  Fragment<kOwnQueryColumns> query_sums_;
  Fragment<kOwnHeadColumns> key_sums_ = {};
  Fragment<kOwnValueColumns> value_sums_ = {};
};

}  // namespace fm
