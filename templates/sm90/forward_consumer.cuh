// A consumer warpgroup: the attention of 64 rows, step by step.
//
// Each step starts this tile's Q.K and the previous tile's P.V together, and begins the softmax
// while P.V runs. The previous tile may belong to the previous work tile, so the tensor cores do
// not drain between work tiles. A warp's own chain of instructions sets the pace, so a plain step
// takes no maximum and no branch that it can avoid.
#pragma once
#include "templates/forward/epilogue.cuh"
#include "templates/mask/tile_scan.cuh"
#include "templates/sm90/forward_storage.cuh"
#include "templates/sm90/wgmma.cuh"

namespace fm {

class Consumer {
 public:
  FM_DEVICE Consumer(const fm_forward_args &args, const Words &mod, ForwardStorage &shared,
                     int warp)
      : args_(args), mod_(mod), shared_(shared), warp_(warp), place_(args.problem, warp) {}

  FM_DEVICE void run() {
    if (group() == kConsumers - 1) pass_turn();
    Step step = wait_for_keys(keys_at_);
    if (step.flags & Step::kEnd) return;
    while (attend(step)) continue;
  }

 private:
  static constexpr int kDepth = 16;  // of one product
  static constexpr int kHeadColumns = (config::kHeadDim + kDepth - 1) / kDepth * kDepth;
  static constexpr int kValueColumns = (config::kValueDim + kDepth - 1) / kDepth * kDepth;

  // Leaves the next step in `step`. The end of the stream is a step too, whose scores go unused: it
  // finishes the last work tile with no second copy of the epilogue to compile.
  FM_DEVICE bool attend(Step &step) {
    bool first = step.flags & Step::kFirst;
    if (FM_RARELY(first)) wait_for_queries();
    Scores scores;
    take_turn();
    start_scores(scores);
    start_output();
    if (!config::kLongTurns) pass_turn();

    if (FM_RARELY(first)) begin_work_tile();
    Scope scope = make_scope(args_.problem, mod_, warp_tile_, warp_tile_.h);
    TileMask mask;
    if (!config::kScansMask && step.flags & Step::kMasked)
      mask.fetch(args_, scope, warp_tile_.row, place_.warp_tile, step.tile);
    score_mod_.stage(scope, warp_tile_.row, step.tile.col, shared_.stages[warp_]);
    bool is_special = step.flags || !(config::kBoundedScores || score_mod_.defers_factor(scope));

    wait_for_scores(scores);
    score_mod_.apply(scope, warp_tile_.row, step.tile.col, shared_.stages[warp_], scores);
    // With no branch between score_mod and the weights, the special-function unit never idles.
    if (config::kBoundedScores) Softmax::exp_bounded_scores(scores, score_mod_.whole_factor(scope));
    if (FM_RARELY(is_special)) {
      if (step.flags & (config::kQInRegisters ? Step::kFirst : Step::kLast)) release_queries();
      if (!config::kBoundedScores) score_mod_.apply_factor(scope, scores);
      if (step.flags & Step::kMasked) {
        float dropped = config::kBoundedScores ? 0.0f : -infinity();
        config::kScansMask ? mask_elements(scope, warp_tile_.row, step.tile.col, scores, dropped)
                           : mask.apply(scores, dropped);
      }
    }
    if (config::kLongTurns) pass_turn();

    const int kv = step.tile.col;
    bool end = step.flags & Step::kEnd;
    if (FM_RARELY(first || end || !has_max_)) {
      if (first || end) finish_work_tile(work_tiles_ - first);
      if (end) return false;
      if (first) {
        softmax_.begin(score_mod_.factor(scope));
        dropout_.begin(args_.dropout, warp_tile_.b, warp_tile_.h, warp_tile_.row);
      }
      if constexpr (!config::kBoundedScores) has_max_ = softmax_.init_max(scores);
    }
    step =
        config::kBoundedScores ? keep_weights(scores, kv, first) : find_weights(scores, kv, first);

    accumulate_ = !first;
    values_at_ = keys_at_;
    keys_at_ = keys_at_.next();
    return true;
  }

  // Readies weights for the next P.V, and returns the next step.
  FM_DEVICE Step keep_weights(Scores &weights, int kv, bool first) {
    TileSums sums = Softmax::sums_of(weights);
    Step next = wait_for_next_keys(sums);
    finish_output(!first);
    dropout_.apply(args_.dropout, kv, weights);
    weights_.pack(weights);
    softmax_.add(sums);
    return next;
  }

  // The same, from scores. Trusts the old offsets, and weighs again in the rare case that they were
  // low.
  FM_DEVICE Step find_weights(Scores &scores, int kv, bool first) {
    TileSums sums;
    Scores weights;
    softmax_.exp_scores<0, config::kEarlyKeys>(scores, weights, sums);

    Step next = wait_for_next_keys(sums);
    finish_output(!first);

    // The branch on `safe` also keeps ptxas from putting off all packing until after the vote.
    for (bool safe = first && has_max_;; safe = true) {
      softmax_.exp_scores<config::kEarlyKeys>(scores, weights, sums);
      dropout_.apply(args_.dropout, kv, weights);
      weights_.pack(weights);
      if (!FM_RARELY(!safe && any_lane(Softmax::overflows(sums)))) break;
      float corrections[2];
      has_max_ &= softmax_.rescale(scores, corrections);
      out_.scale_rows(corrections);
      softmax_.exp_scores<0, config::kEarlyKeys>(scores, weights, sums);
    }
    softmax_.add(sums);
    return next;
  }

  FM_DEVICE void finish_work_tile(unsigned finished) {
    finish_output(finished);
    if (finished) store_warp_tile(args_, mod_, warp_tile_of(finished - 1), softmax_.totals(), out_);
  }

  FM_DEVICE int group() const { return warp_ / 4; }

  // Turns stagger the warpgroups, so that one's softmax falls under another's products.
  FM_DEVICE void take_turn() const {
    if (kConsumers > 1) named_barrier_sync(1 + group());
  }
  FM_DEVICE void pass_turn() const {
    if (kConsumers > 1) named_barrier_arrive(group() == kConsumers - 1 ? 1 : 2 + group());
  }

  FM_DEVICE WarpTile warp_tile_of(unsigned work_tile) const {
    return place_.in(args_.problem, shared_.work_tiles[work_tile % ForwardStorage::kWorkTiles]);
  }

  FM_DEVICE void begin_work_tile() {
    warp_tile_ = warp_tile_of(work_tiles_++);
    score_mod_.begin(make_scope(args_.problem, mod_, warp_tile_, warp_tile_.h), warp_tile_.row);
  }

  FM_DEVICE Step wait_for_keys(Cursor<config::kKvStages> at) {
    shared_.key_ring.wait(at);
    return shared_.steps[at.stage];
  }

  // Left alone, ptxas puts the wait for P.V before the early weights. It cannot cross this wait's
  // loop, and the loop needs their sum, though only for a sign bit that is never set.
  FM_DEVICE Step wait_for_next_keys(const TileSums &early) {
    Cursor<config::kKvStages> at = keys_at_.next();
    if constexpr (config::kEarlyKeys > 0) at.parity ^= bits_of(early.row(0) + early.row(1)) >> 31;
    return wait_for_keys(at);
  }

  FM_DEVICE unsigned query_address() const {
    return shared_address(&shared_.queries[queries_at_.stage]);
  }

  FM_DEVICE void wait_for_queries() {
    queries_at_ = queries_at_.next();
    shared_.query_ring.wait(queries_at_);
    if constexpr (config::kQInRegisters) {
      unsigned lane = opaque(thread_index()) % 32;  // or the addresses stay in registers
      unsigned row = warp_ * FM_WARP_TILE_ROWS + lane % 16;
      unsigned swizzle = (lane / 16 ^ row % 8) * 16;
#pragma unroll
      for (int k = 0; k < kHeadColumns; k += kDepth) {
        unsigned offset = row * QueryTile::kRowBytes + (QueryTile::column_offset(k) ^ swizzle);
        load_matrices(queries_.half2s + k / 4, query_address() + offset);
      }
    }
  }

  FM_DEVICE void release_queries() { shared_.query_ring.release(queries_at_); }

  FM_DEVICE void start_scores(Scores &scores) {
    MatrixDescriptor queries(query_address() + group() * 64 * QueryTile::kRowBytes, 0);
    MatrixDescriptor keys(shared_address(&shared_.keys[keys_at_.stage]), 0);
    if constexpr (config::kQInRegisters) pin(queries_);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < kHeadColumns; k += kDepth) {
      if constexpr (config::kQInRegisters) {
        wgmma<false>(scores, queries_.half2s + k / 4, keys.at(KeyTile::column_offset(k)), k > 0);
      } else {
        wgmma(scores, queries.at(QueryTile::column_offset(k)), keys.at(KeyTile::column_offset(k)),
              k > 0);
      }
    }
    wgmma_commit();
  }

  FM_DEVICE void wait_for_scores(Scores &scores) {
    wgmma_wait<1>();
    pin(scores);
    shared_.key_ring.release(keys_at_);
  }

  // The block's first step has no previous tile. It multiplies whatever is there, and nothing reads
  // the result: a product under a branch would be serialised.
  FM_DEVICE void start_output() {
    shared_.value_ring.wait(values_at_);
    MatrixDescriptor values(shared_address(&shared_.values[values_at_.stage]),
                            ValueTile::kPanelBytes);
    pin(out_);
    pin(weights_);
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < config::kTileN; k += kDepth) {
      wgmma<true>(out_, weights_.half2s + k / 4, values.at(k * ValueTile::kRowBytes),
                  k > 0 || accumulate_);
    }
    wgmma_commit();
  }

  // Only the step may decide where this is called: a warpgroup's warps must all wait in one place.
  FM_DEVICE void finish_output(bool releases_values) {
    wgmma_wait<0>();
    pin(out_);
    shared_.value_ring.release(values_at_, releases_values);
  }

  const fm_forward_args &args_;
  const Words &mod_;
  ForwardStorage &shared_;
  int warp_;
  WarpTilePlace place_;
  Cursor<config::kQStages> queries_at_ = Cursor<config::kQStages>::before_start();
  Cursor<config::kKvStages> keys_at_, values_at_ = Cursor<config::kKvStages>::before_start();
  unsigned work_tiles_ = 0;  // begun
  int accumulate_ = false;
  bool has_max_ = true;
  WarpTile warp_tile_ = {};
  ScoreMod score_mod_ = {};
  Softmax softmax_ = {};
  Dropout dropout_ = {};
  PackedFragment<kHeadColumns> queries_ = {};
  PackedFragment<config::kTileN> weights_ = {};
  Fragment<kValueColumns> out_ = {};
};

}  // namespace fm
