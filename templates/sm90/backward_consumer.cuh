// A consumer warpgroup of the backward kernel. It holds a tile of keys, and for each tile of
// queries takes one step:
//
//   S = K . Q      P = exp(S - lse)          dV += P . dO      dQ = dS . K
//   dP = V . dO    dS = P * (dP - delta)     dK += dS . Q
#pragma once
#include "templates/backward/gradients.cuh"
#include "templates/sm90/backward_products.cuh"

namespace fm {

// LLVM, and NVRTC before 12.9, serialise a product that runs from one turn of a loop into the next,
// unless it adds to its own last result. dQ then starts in the next step, and is wasted in a work
// tile's first.
#if defined(__clang__) || (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9)
constexpr bool kStartsDqLate = true;
#else
constexpr bool kStartsDqLate = false;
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
    if constexpr (config::kStagesDq) wait_for_bulk_writes();
  }

 private:
  // ---- The algorithm ---------------------------------------------------------------------------

  FM_DEVICE void differentiate(const KeyWorkTile &own) {
    SoftmaxGrad softmax(args_, mod_, own.work_tile, warp_, shared_.stages[warp_]);
    Step step = {};
    for (bool first = true;; first = false) {
      start_s(softmax, step, first);
      start_dp();
      find_p_and_ds(softmax, first);
      step = release_values();
      start_dv_and_dk(first);
      softmax.close(step);
      if constexpr (kSharesKeys) add_dq<1>(step);
      if (step.ends_work_tile()) break;
      if constexpr (!kSharesKeys && !kStartsDqLate) start_dq_and_release_queries(true);
    }
    finish_last_step(step);
    store_dk_and_dv(own);
  }

  // ---- Its schedule ----------------------------------------------------------------------------
  //
  // Each stretch of other work runs under a product. P is found under dP, dS under dV, and dQ
  // leaves under the next step's S. Consumers that share their keys start dQ first instead, and it
  // leaves under dV and dK.

  // How much goes ahead of dP: nothing, P, or dV too. Each takes more registers.
  static constexpr bool kEarlyP = config::kOverlap >= 1, kEarlyDv = config::kOverlap >= 2;
  static_assert(!(kEarlyDv && kSharesKeys));

  // Where dscore is 1, find_p() leaves P in s_, and it needs no second copy yet.
  static constexpr bool kPacksLate = variant::kUnitDscore && !kEarlyDv;

  // Also finishes the step before.
  FM_DEVICE void start_s(SoftmaxGrad &softmax, Step last, bool first) {
    if constexpr (!kSharesKeys && kStartsDqLate) start_dq_and_release_queries(!first);
    Cursor<config::kQStages> last_queries = queries_;
    queries_ = queries_.next();
    shared_.query_ring.wait(queries_);
    start_score_product(s_, shared_.keys[keys_.stage], shared_.queries[queries_.stage], group());
    Step step = shared_.steps[queries_.stage];
    softmax.open(step, shared_.stats[queries_.stage]);
    wgmma_wait<1>();
    if constexpr (kSharesKeys) {
      release_queries(last_queries, !first);
    } else if (!first) {
      send_dq(last);
    }
  }

  FM_DEVICE void start_dp() {
    start_score_product(dp_, shared_.values[keys_.stage], shared_.douts[queries_.stage], group());
  }

  FM_DEVICE void find_p_and_ds(SoftmaxGrad &softmax, bool first) {
    if constexpr (kEarlyP) {
      wgmma_wait<1>();
      pin(s_);
      PackedScores p;
      softmax.find_p(s_, p);
      if constexpr (kPacksLate) {
        pin(s_);
      } else {
        p_ = p;
      }
      if constexpr (kEarlyDv) {
        start_dv(first);
        wgmma_commit();
      }
      wgmma_wait<kEarlyDv>();
      pin(dp_);
      softmax.find_ds(s_, dp_, ds_);
      if constexpr (kPacksLate) p_.pack(s_);
    } else {
      wgmma_wait<0>();
      pin(s_);
      pin(dp_);
      softmax.differentiate(s_, dp_, p_, ds_);
    }
  }

  // Returns the step, which is read again to spare its registers meanwhile.
  FM_DEVICE Step release_values() {
    Step step = shared_.steps[queries_.stage];
    shared_.value_ring.release(keys_, step.ends_work_tile());
    return step;
  }

  FM_DEVICE void start_dv_and_dk(bool first) {
    if constexpr (kSharesKeys) {
      share_scores();
      start_dq();
      start_dv(first);
      start_dk(first);
    } else {
      if constexpr (!kEarlyDv) start_dv(first);
      start_dk(first);
      share_scores();
    }
  }

  FM_DEVICE void start_dq_and_release_queries(bool releases) {
    start_dq();
    wgmma_wait<1>();
    release_queries(queries_, releases);
  }

  template <int kStillRunning>
  FM_DEVICE void add_dq(const Step &step) {
    wgmma_wait<kStillRunning>();
    send_dq(step);
  }

  FM_DEVICE void finish_last_step(const Step &step) {
    if constexpr (!kSharesKeys) start_dq();
    wgmma_wait<0>();
    release_queries(queries_);
    shared_.key_ring.release(keys_);
    if constexpr (!kSharesKeys) send_dq(step);
  }

  // ---- Its parts -------------------------------------------------------------------------------

  FM_DEVICE int group() const { return warp_ / 4; }
  FM_DEVICE ScoreTile &ds_tile() const { return shared_.scores[ds_stage_]; }
  FM_DEVICE ScoreTile &p_tile() const {
    return shared_.scores[kSharesKeys * config::kDsStages + ds_stage_];
  }

  FM_DEVICE void start_dv(bool first) {
    start_key_product(dv_, p_, p_tile(), shared_.douts[queries_.stage], group(), !first);
  }

  FM_DEVICE void start_dk(bool first) {
    start_key_product(dk_, ds_, ds_tile(), shared_.queries[queries_.stage], group(), !first);
    wgmma_commit();
  }

  FM_DEVICE void start_dq() {
    start_query_product(dq_, ds_tile(), shared_.keys[keys_.stage], group());
  }

  FM_DEVICE void release_queries(Cursor<config::kQStages> at, bool now = true) {
    pin(dk_);
    pin(dv_);
    shared_.query_ring.release(at, now);
  }

  // Puts dS, and P if it is needed, where both consumers' products can read them.
  FM_DEVICE void share_scores() {
    if constexpr (config::kDsStages == 1) {
      named_barrier_sync(kScoresFree);
    } else {
      ds_stage_ ^= 1;
    }
    store_scores(ds_tile(), ds_, warp_);
    if constexpr (kSharesKeys) store_scores(p_tile(), p_, warp_);
    fence_for_async_reads();
    named_barrier_sync(kScoresStored);
  }

  FM_DEVICE void send_dq(const Step &step) {
    pin(dq_);
    int first_column = kSharesQueries * group() * kOwnQueryColumns;
    int columns = kSharesQueries && 2 * kOwnQueryColumns > kHeadColumns
                      ? clamped(kHeadColumns - first_column, 0, kOwnQueryColumns)
                      : kOwnQueryColumns;
    long long first = warp_tile_offset<kTileQueries, kHeadColumns>(
        step.number, kSharesQueries ? warp_ % 4 : warp_, first_column);
    Accum accum(args_.dq_accum, args_.pass);
    if constexpr (config::kStagesDq) {
      BlockValues *staged =
          reinterpret_cast<BlockValues *>(shared_.dq[warp_]) + opaque(thread_index()) % 32;
      wait_for_bulk_reads();
      sync_warp();
#pragma unroll
      for (int i = 0; i < dq_.kValues; i += kBlockValues) {
        const float *values = dq_.values + i;
        staged[i / kBlockValues * 32] = {{values[0], values[1], values[2], values[3]}};
      }
      fence_for_async_reads();
      sync_warp();
      add_bytes_once(accum.floats() + first, shared_.dq[warp_],
                     columns * FM_WARP_TILE_ROWS * sizeof(float));
    } else {
      add_fragment(accum, first, dq_, columns);
    }
  }

  FM_DEVICE void store_dk_and_dv(const KeyWorkTile &own) const {
    int warp_tile = warp_ % kKeyWarpTiles, half = kSharesKeys * group();
    value_gradient(args_).store(own.work_tile, own.kv_head, warp_tile, half * kOwnValueColumns,
                                dv_);
    key_gradient(args_).store(own.work_tile, own.kv_head, warp_tile, half * kOwnHeadColumns, dk_);
  }

  enum { kScoresStored = 1, kScoresFree };  // named barriers

  const fm_backward_args &args_;
  const Words &mod_;
  BackwardStorage &shared_;
  unsigned warp_;
  Cursor<config::kQStages> queries_ = Cursor<config::kQStages>::before_start();
  Cursor<config::kKvStages> keys_;
  unsigned ds_stage_ = 0;
  WarpScores s_, dp_;
  PackedScores p_, ds_;
  DqFragment dq_;
  DkFragment dk_ = {};
  DvFragment dv_ = {};
};

}  // namespace fm
