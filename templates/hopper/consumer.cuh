// A consumer warpgroup: the attention of 64 rows, step by step.
//
// Each step starts this tile's Q.K and the previous tile's P.V together, and does the softmax while
// P.V runs. The previous tile may belong to the previous item, so the tensor cores do not drain
// between items.
#pragma once
#include "epilogue.cuh"
#include "hopper_shared.cuh"
#include "wgmma.cuh"

namespace fm {

class Consumer {
 public:
  FM_DEVICE Consumer(const fm_forward_args &args, const Words &mod, HopperShared &shared, int warp)
      : args_(args), mod_(mod), shared_(shared), warp_(warp), place_(args.problem, warp) {}

  FM_DEVICE void run() {
    if (config::kTakeTurns && group() == kConsumers - 1) pass_turn();
    for (Step step = wait_for_keys(0); !(step.flags & Step::kEnd);) step = attend(step);
    if (!steps_) return;
    start_output();
    wgmma_wait<0>();
    pin(out_);
    store_slab(args_, mod_, slab_of(items_ - 1), softmax_.totals(), out_);
  }

 private:
  static constexpr int kDepth = 16;  // of one product
  static constexpr int kHeadColumns = (config::kHeadDim + kDepth - 1) / kDepth * kDepth;
  static constexpr int kValueColumns = (config::kValueDim + kDepth - 1) / kDepth * kDepth;

  // Returns the next step.
  FM_DEVICE Step attend(Step step) {
    bool first = step.flags & Step::kFirst;
    if (first) wait_for_queries();
    Scores scores;
    take_turn();
    start_scores(scores);
    start_output();
    pass_turn();

    RowTotals finished;
    if (first) {
      finished = softmax_.totals();
      begin_item();
    }
    fm_scope scope = make_scope(args_.problem, mod_, slab_.b, slab_.h);
    TileMask mask;
    mask.fetch(args_, scope, slab_.q, place_.slab, step.tile);
    score_mod_.stage(scope, slab_.q, step.tile.kv, shared_.stages[warp_]);

    wait_for_scores(scores, step);
    score_mod_.apply(scope, slab_.q, step.tile.kv, shared_.stages[warp_], scores);
    mask.apply(scores);
    float corrections[2];
    bool rescale = softmax_.update(scores, corrections);
    pin(scores);

    // This wait's loop also stops ptxas from hoisting the next wait above the softmax.
    Step next = wait_for_keys(steps_ + 1);
    wait_for_output();
    weights_.pack(scores);
    if (first) {
      if (steps_) store_slab(args_, mod_, slab_of(items_ - 2), finished, out_);
    } else if (rescale) {
      out_.scale_rows(corrections);
    }
    accumulate_ = !first;
    ++steps_;
    return next;
  }

  FM_DEVICE int group() const { return warp_ / 4; }

  // Turns stagger the warpgroups, so that one's softmax falls under another's products.
  FM_DEVICE void take_turn() const {
    if (config::kTakeTurns) pair_wait(1 + group());
  }
  FM_DEVICE void pass_turn() const {
    if (config::kTakeTurns) pair_signal(group() == kConsumers - 1 ? 1 : 2 + group());
  }

  FM_DEVICE Slab slab_of(unsigned item) const {
    return place_.in(args_.problem, shared_.items[item % HopperShared::kItems]);
  }

  FM_DEVICE void begin_item() {
    slab_ = slab_of(items_ - 1);
    fm_scope scope = make_scope(args_.problem, mod_, slab_.b, slab_.h);
    score_mod_.begin(scope, slab_.q);
    softmax_.begin(score_mod_.factor(scope));
  }

  FM_DEVICE Step wait_for_keys(unsigned step) {
    shared_.key_ring.wait(step);
    return shared_.steps[shared_.key_ring.stage(step)];
  }

  FM_DEVICE unsigned query_address() const {
    return shared_address(&shared_.queries[shared_.query_ring.stage(items_ - 1)]);
  }

  FM_DEVICE void wait_for_queries() {
    shared_.query_ring.wait(items_++);
    if constexpr (config::kQInRegisters) {
      int row = warp_ * FM_SLAB_ROWS + lane_index() % 16;
      unsigned swizzle = (lane_index() / 16 ^ row % 8) * 16;
#pragma unroll
      for (int k = 0; k < kHeadColumns; k += kDepth) {
        unsigned offset = row * QueryTile::kRowBytes + (QueryTile::column_offset(k) ^ swizzle);
        load_matrices(queries_.pairs + k / 4, query_address() + offset);
      }
    }
  }

  FM_DEVICE void start_scores(Scores &scores) {
    MatrixDescriptor queries(query_address() + group() * 64 * QueryTile::kRowBytes, 0);
    MatrixDescriptor keys(shared_address(&shared_.keys[shared_.key_ring.stage(steps_)]), 0);
    if constexpr (config::kQInRegisters) pin(queries_);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < kHeadColumns; k += kDepth) {
      if constexpr (config::kQInRegisters) {
        wgmma<false>(scores, queries_.pairs + k / 4, keys.at(KeyTile::column_offset(k)), k > 0);
      } else {
        wgmma(scores, queries.at(QueryTile::column_offset(k)), keys.at(KeyTile::column_offset(k)),
              k > 0);
      }
    }
    wgmma_commit();
  }

  FM_DEVICE void wait_for_scores(Scores &scores, const Step &step) {
    wgmma_wait<1>();
    pin(scores);
    shared_.key_ring.release(steps_).arrive_once();
    if (step.flags & (config::kQInRegisters ? Step::kFirst : Step::kLast)) {
      shared_.query_ring.release(items_ - 1).arrive_once();
    }
  }

  // The block's first step has no previous tile. It multiplies whatever is there, and nothing reads
  // the result: a product under a branch would be serialised.
  FM_DEVICE void start_output() {
    if (steps_) shared_.value_ring.wait(steps_ - 1);
    MatrixDescriptor values(shared_address(&shared_.values[shared_.value_ring.stage(steps_ - 1)]),
                            ValueTile::kPanelBytes);
    pin(out_);
    pin(weights_);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < config::kTileKv; k += kDepth) {
      wgmma<true>(out_, weights_.pairs + k / 4, values.at(k * ValueTile::kRowBytes),
                  k > 0 || accumulate_);
    }
    wgmma_commit();
  }

  FM_DEVICE void wait_for_output() {
    wgmma_wait<0>();
    pin(out_);
    if (steps_) shared_.value_ring.release(steps_ - 1).arrive_once();
  }

  const fm_forward_args &args_;
  const Words &mod_;
  HopperShared &shared_;
  int warp_;
  SlabPlace place_;
  unsigned steps_ = 0, items_ = 0;  // finished, and begun
  bool accumulate_ = false;
  Slab slab_ = {};
  ScoreMod score_mod_ = {};
  Softmax softmax_ = {};
  PackedFragment<kHeadColumns> queries_ = {};
  PackedFragment<config::kTileKv> weights_ = {};
  Fragment<kValueColumns> out_ = {};
};

}  // namespace fm
