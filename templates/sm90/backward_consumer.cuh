// A consumer warpgroup of the backward kernel. It holds a tile of keys, and for each tile of
// queries takes one step:
//
//   S = K . Q      P = exp(S - lse)          dV += P . dO      dQ = dS . K
//   dP = V . dO    dS = P * (dP - delta)     dK += dS . Q
#pragma once
#include "templates/sm90/backward_dq.cuh"
#include "templates/sm90/backward_products.cuh"

namespace fm {

// LLVM, and NVRTC before 12.9, serialise a product that runs from one turn of a loop into the next,
// unless it adds to its own last result. dQ then starts in the next step, and is wasted in a work
// tile's first. Cramped registers have no room for that, so there dQ ends within its own step.
#if defined(__clang__) || (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9)
constexpr bool kStartsDqLate = !kCramped, kEndsDqEarly = kCramped;
#else
constexpr bool kStartsDqLate = false, kEndsDqEarly = false;
#endif

class Consumer {
 public:
  FM_DEVICE Consumer(const fm_backward_args &args, const Words &mod, BackwardStorage &shared,
                     int warp)
      : args_(args), mod_(mod), shared_(shared), warp_(warp), sender_(args, shared, warp) {}

  FM_DEVICE void run() {
    for (unsigned work_tiles = 0;; ++work_tiles, keys_ = keys_.next()) {
      shared_.key_ring.wait(keys_);
      const KeyWorkTile &own = shared_.work_tiles[work_tiles % BackwardStorage::kWorkTiles];
      if (own.kv_head < 0) break;
      shared_.value_ring.wait(keys_);
      differentiate(own);
    }
  }

 private:
  // ---- The algorithm ---------------------------------------------------------------------------

  FM_DEVICE void differentiate(const KeyWorkTile &own) {
    SoftmaxGrad softmax(args_, mod_, own.work_tile, warp_, shared_.stages[warp_]);
    Step step = {};
    for (bool first = true;; first = false) {
      start_s(softmax, own, step, first);
      find_p_and_ds(softmax, step, first);
      const Step last = step;
      step = release_values();
      start_dv_and_dk(step, first);
      softmax.close(step);
      if constexpr (kStaggers) finish_dq(own, last, !first);
      if constexpr (kSharesKeys && !kSpreadsDq) finish_dq(own, step);
      if (step.ends_work_tile()) break;
      if constexpr (!kDqFirst && !kStartsDqLate) turn_to_dq(step, true);
      if constexpr (kEndsDqEarly) finish_dq<0>(own, step);
    }
    finish_last_step(own, step);
    store_dk_and_dv(own);
  }

  // ---- Its schedule ----------------------------------------------------------------------------
  //
  // Each stretch of other work runs under a product. P is found under dP, dS under dV, and dQ
  // leaves under the next step's S. Consumers that share their keys start dQ first instead, and it
  // leaves under dV and dK.
  //
  // dQ needs the dS of both consumers, which keeps them in step, so that both find P at once while
  // the tensor cores wait. Consumers that stagger make the dQ of the step before instead, just
  // ahead of dV and dK. One can then run its products while the other finds P and dS.
  static constexpr bool kStaggers = config::kStaggers, kDqFirst = kSharesKeys || kStaggers;

  // How much goes ahead of dP: nothing, P, or dV too. Each takes more registers.
  static constexpr bool kEarlyP = config::kOverlap >= 1;
  static constexpr bool kEarlyDv = config::kOverlap >= 2 || kCramped;
  static_assert(!(kEarlyDv && kDqFirst));

  // Additions straight from registers take most of a step, and hold up the warp that makes them. So
  // a quarter goes after the start of each of the next four products.
  static constexpr bool kSpreadsDq = kSharesKeys && !config::kStagesDq && kOwnQueryColumns == 128;

  // Where dscore is 1, find_p() leaves P in s_, and it needs no second copy yet.
  static constexpr bool kPacksLate = variant::kUnitDscore && !kEarlyDv;

  // Also finishes the step before.
  FM_DEVICE void start_s(SoftmaxGrad &softmax, const KeyWorkTile &own, Step last, bool first) {
    if constexpr (!kDqFirst && kStartsDqLate) turn_to_dq(last, !first);
    Cursor<config::kQStages> last_queries = queries_;
    queries_ = queries_.next();
    shared_.query_ring.wait(queries_);
    start_score_product(s_, shared_.keys[keys_.stage], shared_.queries[queries_.stage], group());
    Step step = shared_.steps[queries_.stage];
    softmax.open(step, shared_.stats[queries_.stage]);
    if constexpr (kDqFirst) {
      wgmma_wait<1>();
      release_queries(last_queries, !first);
      if (kSpreadsDq && !first) put_quarter(last, 2);
    } else if constexpr (!kEndsDqEarly) {
      finish_dq(own, last, !first);
    }
  }

  FM_DEVICE void find_p_and_ds(SoftmaxGrad &softmax, const Step &last, bool first) {
    if constexpr (kCramped) {
      find_in_turn(softmax, first);
      return;
    }
    start_dp();
    if (kSpreadsDq && !first) put_quarter(last, 3);
    if constexpr (kEarlyP) {
      find_overlapped(softmax, first);
    } else {
      wgmma_wait<0>();
      pin(s_);
      pin(dp_);
      softmax.differentiate(s_, dp_, p_, ds_);
    }
  }

  FM_DEVICE void find_overlapped(SoftmaxGrad &softmax, bool first) {
    softmax.fetch_offsets();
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
  }

  // dP takes the registers of S, so dS comes from the rounded P.
  FM_DEVICE void find_in_turn(SoftmaxGrad &softmax, bool first) {
    wgmma_wait<0>();
    pin(s_);
    softmax.find_p(s_, p_);
    pin(p_);
    start_dv(first);
    start_dp();
    wgmma_wait<0>();
    pin(p_);
    pin(dp_);
    softmax.find_ds(unpack(p_), dp_, ds_);
  }

  // Returns the step, which is read again to spare its registers meanwhile.
  FM_DEVICE Step release_values() {
    Step step = shared_.steps[queries_.stage];
    shared_.value_ring.release(keys_, step.ends_work_tile());
    return step;
  }

  FM_DEVICE void start_dv_and_dk(const Step &step, bool first) {
    if constexpr (kSharesKeys) {
      share_scores();
      start_dq();
      start_dv(first);
      if constexpr (kSpreadsDq) {
        wgmma_commit();
        wgmma_wait<1>();
        pin(dq_);
        put_quarter(step, 0);
      }
      start_dk(first);
      if constexpr (kSpreadsDq) put_quarter(step, 1);
    } else if constexpr (kStaggers) {
      if (!first) shared_.score_ring.wait(scores_);
      start_dq();
      start_dv(first);
      start_dk(first);
      share_scores();
    } else {
      if constexpr (!kEarlyDv) start_dv(first);
      start_dk(first);
      share_scores();
    }
  }

  // Starts dQ, and sees dK out. Before a work tile's first step it only goes through the motions.
  FM_DEVICE void turn_to_dq(const Step &step, bool is_real) {
    start_dq();
    wgmma_wait<1>();
    release_queries(queries_, is_real);
    if constexpr (kCramped) {
      start_query_product(
          dq_rest_, ds_tile(), shared_.keys[keys_.stage],
          KeyTile::column_offset(128) + group() * KeyTile::column_offset(kRestColumns), group());
      wgmma_wait<1>();
      pin(dq_);
      if (!is_real) return;
      sender_.begin(scores_.stage);
      sender_.put(step, first_dq_column(), dq_);
    }
  }

  template <int kStillRunning = 1>
  FM_DEVICE void finish_dq(const KeyWorkTile &own, const Step &step, bool is_real = true) {
    DqFragment earlier = {};
    if (config::kOwnsDq && is_real) {
      earlier = sender_.fetch_owned<kOwnQueryColumns>(step, first_dq_column());
    }
    wgmma_wait<kStillRunning>();
    if (!is_real) return;
    // Until a work tile's end, consumers that stagger have stored another dS since.
    const unsigned stage = scores_.stage ^ (kStaggers && kStillRunning);
    if constexpr (kStaggers) shared_.score_ring.release({stage});
    if constexpr (kCramped) {
      pin(dq_rest_);
      sender_.put(step, 128 + group() * kRestColumns, dq_rest_);
    } else if constexpr (config::kOwnsDq) {
      pin(dq_);
      earlier.add(dq_);
      sender_.put_owned(own.work_tile, step, first_dq_column(), earlier);
    } else {
      pin(dq_);
      sender_.begin(stage);
      sender_.put(step, first_dq_column(), dq_);
    }
    sender_.end();
  }

  FM_DEVICE void put_quarter(const Step &step, int quarter) {
    constexpr int kColumns = kSpreadsDq ? kOwnQueryColumns / 4 : kBlockColumns;
    if (quarter == 0) sender_.begin(scores_.stage);
    sender_.put(step, first_dq_column() + quarter * kColumns,
                dq_.from<kColumns>(quarter * kColumns));
    if (quarter == 3) sender_.end();
  }

  FM_DEVICE void finish_last_step(const KeyWorkTile &own, const Step &step) {
    if constexpr (kStaggers) shared_.score_ring.wait(scores_);
    if constexpr (!kSharesKeys) turn_to_dq(step, true);
    wgmma_wait<0>();
    if constexpr (kSharesKeys) release_queries(queries_);
    shared_.key_ring.release(keys_);
    if constexpr (!kSharesKeys) finish_dq<0>(own, step);
    if constexpr (kSpreadsDq) {
      put_quarter(step, 2);
      put_quarter(step, 3);
    }
  }

  // ---- Its parts -------------------------------------------------------------------------------

  FM_DEVICE int group() const { return warp_ / 4; }
  FM_DEVICE int first_dq_column() const { return kSharesQueries * group() * kOwnQueryColumns; }
  FM_DEVICE ScoreTile &ds_tile() const { return shared_.scores[scores_.stage % config::kDsStages]; }
  FM_DEVICE ScoreTile &p_tile() const { return (&ds_tile())[kSharesKeys * config::kDsStages]; }

  FM_DEVICE void start_dp() {
    start_score_product(dp_, shared_.values[keys_.stage], shared_.douts[queries_.stage], group());
  }

  FM_DEVICE void start_dv(bool first) {
    start_key_product(dv_, p_, p_tile(), shared_.douts[queries_.stage], group(), !first);
  }

  FM_DEVICE void start_dk(bool first) {
    start_key_product(dk_, ds_, ds_tile(), shared_.queries[queries_.stage], group(), !first);
    wgmma_commit();
  }

  FM_DEVICE void start_dq() {
    start_query_product(dq_, ds_tile(), shared_.keys[keys_.stage],
                        kSharesQueries * group() * KeyTile::column_offset(kOwnQueryColumns),
                        group());
  }

  FM_DEVICE void release_queries(Cursor<config::kQStages> at, bool now = true) {
    pin(dk_);
    pin(dv_);
    shared_.query_ring.release(at, now);
  }

  // Puts dS, and P if it is needed, where both consumers' products can read them.
  FM_DEVICE void share_scores() {
    if constexpr (config::kDsStages == 1) named_barrier_sync(kScoresFree);
    scores_ = scores_.next();
    if constexpr (kStaggers || config::kAddsBiasApart) shared_.score_ring.acquire(scores_);
    store_scores(ds_tile(), ds_, warp_);
    if constexpr (kSharesKeys) store_scores(p_tile(), p_, warp_);
    fence_for_async_reads();
    if constexpr (kStaggers || config::kAddsBiasApart) shared_.score_ring.announce(scores_);
    if constexpr (!kStaggers) named_barrier_sync(kScoresStored);
  }

  FM_DEVICE void store_dk_and_dv(const KeyWorkTile &own) const {
    int warp_tile = warp_ % kKeyWarpTiles, half = kSharesKeys * group();
    value_gradient(args_).store(own.work_tile, own.kv_head, own.slot, warp_tile,
                                half * kOwnValueColumns, dv_);
    key_gradient(args_).store(own.work_tile, own.kv_head, own.slot, warp_tile,
                              half * kOwnHeadColumns, dk_);
  }

  enum { kScoresStored = 1, kScoresFree };  // named barriers

  const fm_backward_args &args_;
  const Words &mod_;
  BackwardStorage &shared_;
  unsigned warp_;
  DqSender sender_;
  Cursor<config::kQStages> queries_ = Cursor<config::kQStages>::before_start();
  Cursor<config::kKvStages> keys_;
  Cursor<2> scores_ = Cursor<2>::before_start();  // the latest step whose dS is stored
  WarpScores s_, dp_;
  PackedScores p_, ds_;
  DqFragment dq_ = {};
  Fragment<kRestColumns> dq_rest_;
  DkFragment dk_ = {};
  DvFragment dv_ = {};
};

}  // namespace fm
