// The Hopper kernel for a decode step whose queries and heads fill one warp tile at most.
//
// wgmma would work on 64 rows for those few, and would need an 8-bit cache widened in shared memory
// first. Here each warp takes some of every tile's keys with mma, and has a softmax of its own. The
// warps join their results at the end of a work tile.
#include "templates/forward/partial.cuh"
#include "templates/forward/tile_softmax.cuh"
#include "templates/sm90/decode_products.cuh"
#include "templates/sm90/forward_producer.cuh"
#include "templates/sm90/queries.cuh"

#ifndef FM_HELPERS_APART
#include "templates/helpers.cuh"
#endif

namespace fm {

// What each warp has found for a work tile. The sums lie as a fragment's blocks do.
struct WarpResults {
  struct alignas(16) Block {
    float values[kBlockValues];
  };
  Block sums[kConsumerWarps][WarpOutput::kBlocks][32];
  fm_row_weight weights[kConsumerWarps][FM_WARP_TILE_ROWS];
};

struct DecodeStorage {
  ForwardStorage forward;
  WarpResults results;
};

static_assert(sizeof(DecodeStorage) <= config::kSharedBytes);

class DecodeConsumer {
 public:
  FM_DEVICE DecodeConsumer(const fm_forward_args &args, const Words &mod, DecodeStorage &shared,
                           int warp)
      : args_(args),
        mod_(mod),
        shared_(shared.forward),
        results_(shared.results),
        warp_(warp),
        place_(args.problem, 0),
        softmax_(args, mod) {}

  FM_DEVICE void run() {
    for (unsigned work_tile = 0; !wait_for_step().is_end(); ++work_tile) {
      begin_work_tile(work_tile);
      while (attend(wait_for_step())) continue;
      share_results();
      sync_consumers();
      if (warp_ * kJoinedColumns < config::kValueDim) store_joined_results();
      sync_consumers();
    }
  }

 private:
  // Of the output, that one warp joins and stores.
  static constexpr int kJoinedColumns =
      (config::kValueDim + 16 * kConsumerWarps - 1) / (16 * kConsumerWarps) * 16;

  static FM_DEVICE void sync_consumers() {
    kConsumerWarps == 4 ? sync_warpgroup(1) : named_barrier_sync(1);
  }

  FM_DEVICE Step wait_for_step() {
    shared_.key_ring.wait(keys_at_);
    return shared_.steps[keys_at_.stage];
  }

  FM_DEVICE void begin_work_tile(unsigned number) {
    warp_tile_ = place_.in(args_.problem, shared_.work_tiles[number % ForwardStorage::kWorkTiles]);
    softmax_.begin(warp_tile_);
    out_ = {};
    const auto at = Cursor<config::kQStages>::after(number);
    shared_.query_ring.wait(at);
    if constexpr (kConvertsQueries) {
      if (!warp_) store_queries(args_, warp_tile_, shared_.queries[at.stage], 0);
      sync_consumers();
    }
    load_warp_queries(shared_.queries[at.stage], queries_);
    sync_warp();
    shared_.query_ring.release(at);
  }

  // Returns whether the work tile has another step.
  FM_DEVICE bool attend(const Step step) {
    const int first = warp_ * kScoreColumns;
    const Tile own = {step.tile.col + first, step.tile.slot};
    softmax_.prepare_mask(warp_tile_, own);
    Scores scores = find_scores(queries_, shared_.keys[keys_at_.stage], first);
    if (FM_TOKEN_SCALES) shared_.value_ring.wait(keys_at_);  // V's scales come with it
    float corrections[2];
    if (FM_RARELY(softmax_.find_weights(warp_tile_, own.col, scores, corrections,
                                        shared_.scales_of(keys_at_.stage), first))) {
      out_.scale_rows(corrections);
    }
    sync_warp();
    shared_.key_ring.release(keys_at_);

    PackedFragment<kScoreColumns> weights;
    weights.pack(scores);
    shared_.value_ring.wait(keys_at_);
    add_values(weights, shared_.values[keys_at_.stage], first, out_);
    sync_warp();
    shared_.value_ring.release(keys_at_);
    keys_at_ = keys_at_.next();
    return !step.is_last();
  }

  FM_DEVICE void share_results() {
    const RowTotals totals = softmax_.totals();
    if (kShiftsOutput) out_.scale_rows(totals.shift);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      fm_row_weight weight = {totals.reference[r], quad_sum(totals.sum[r])};
      if (variant::kHasSoftmax && weight.total == 0.0f) weight.top = -infinity();
      if (!quad_lane()) results_.weights[warp_][lane_row() + 8 * r] = weight;
    }
#pragma unroll
    for (int block = 0; block < out_.kBlocks; ++block) {
      if constexpr (kHasBytes) {
        // A thread has four neighbouring columns of 16, which belong to two lanes of one block.
        const float *even = out_.values + block / 2 * 2 * kBlockValues + block % 2;
        const float *odd = even + kBlockValues;
        const int lane = lane_at(lane_row(), quad_lane() % 2 * 2 + block % 2);
        results_.sums[warp_][block / 2 * 2 + quad_lane() / 2][lane] = {
            {even[0], odd[0], even[2], odd[2]}};
      } else {
        const float *own = out_.values + block * kBlockValues;
        results_.sums[warp_][block][lane_index()] = {{own[0], own[1], own[2], own[3]}};
      }
    }
  }

  // Row r of two blocks, over all the warps' keys.
  FM_DEVICE merge::Partial join(int first_block, int r) const {
    merge::Partial parts[kConsumerWarps], whole = merge::empty();
#pragma unroll
    for (int warp = 0; warp < kConsumerWarps; ++warp) {
      const fm_row_weight weight = results_.weights[warp][lane_row() + 8 * r];
      const WarpResults::Block left = results_.sums[warp][first_block][lane_index()];
      const WarpResults::Block right = results_.sums[warp][first_block + 1][lane_index()];
      parts[warp] = {weight.top,
                     weight.total,
                     {left.values[2 * r], left.values[2 * r + 1], right.values[2 * r],
                      right.values[2 * r + 1]}};
    }
    merge::absorb(whole, parts);
    return whole;
  }

  FM_DEVICE void store_joined_results() const {
    Fragment<kJoinedColumns> out;
    RowTotals totals;
#pragma unroll
    for (int block = 0; block < out.kBlocks; block += 2) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const merge::Partial whole =
            join(smaller(warp_ * out.kBlocks + block, out_.kBlocks - 2), r);
        totals.reference[r] = whole.top;
        totals.sum[r] = quad_lane() ? 0.0f : whole.total;
        totals.shift[r] = 1.0f;
#pragma unroll
        for (int c = 0; c < merge::kColumns; ++c) {
          out.values[(block + c / 2) * kBlockValues + 2 * r + c % 2] = whole.sums[c];
        }
      }
    }
    store_warp_tile(args_, mod_, warp_tile_, totals, out, warp_ * kJoinedColumns);
  }

  const fm_forward_args &args_;
  const Words &mod_;
  ForwardStorage &shared_;
  WarpResults &results_;
  int warp_;
  WarpTilePlace place_;
  TileSoftmax softmax_;
  Cursor<config::kKvStages> keys_at_;
  WarpTile warp_tile_ = {};
  WarpQueries queries_;
  WarpOutput out_;
};

}  // namespace fm

extern "C" __global__ void __launch_bounds__(fm::config::kThreads, 1)
    fm_forward(const __grid_constant__ fm_forward_args args, const __grid_constant__ fm::Words mod,
               const __grid_constant__ fm_tensor_maps maps) {
  using namespace fm;
  DecodeStorage &shared = dynamic_shared<DecodeStorage>();
  begin_block(args, maps, shared.forward);

  constexpr bool kTrades = config::kThreads > 256;
  int warp = warp_index();
  if (warp < 4) {
    if constexpr (kTrades) give_up_registers<config::kProducerRegisters>();
    if (warp != kLoaders + 1) wait_for_previous_kernel();  // that one has EarlySequences
    produce(args, mod, maps, shared.forward, warp);
  } else {
    if constexpr (kTrades) take_registers<(504 - config::kProducerRegisters) / 2 / 8 * 8>();
    wait_for_previous_kernel();
    DecodeConsumer(args, mod, shared, warp - 4).run();
  }
}
