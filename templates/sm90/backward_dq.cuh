// How a step's dQ leaves the consumers' registers.
//
// As a rule they stage it in shared memory, and a thread of the producer has TMA add it to the
// accumulator. Without room for that they add it themselves. A block that takes all of a head's
// keys needs no additions at all.
#pragma once
#include "templates/backward/gradients.cuh"
#include "templates/backward/turns.cuh"
#include "templates/sm90/backward_convert.cuh"

namespace fm {

// A block that owns its dQ has totals of its own, which each of its key heads uses in turn.
FM_DEVICE unsigned owned_tile_number(const fm_backward_args &args, const WorkTile &work_tile,
                                     const Step &step) {
  unsigned head = block_index() * args.walk.schedule.group + (step.flags >> Step::kFlagBits);
  unsigned query = step.tile.col - work_tile.cols(args.walk.problem).first;
  return head * args.query_tiles.per_sequence + query / kTileQueries;
}

// One consumer warp's side. Each step's columns are put between a begin() and an end().
class DqSender {
 public:
  FM_DEVICE DqSender(const fm_backward_args &args, BackwardStorage &shared, unsigned warp)
      : args_(args),
        shared_(shared),
        warp_tile_(kSharesQueries ? warp % 4 : warp),
        ring_(shared.dq_rings[warp / 4 % kDqParts]) {}

  FM_DEVICE void begin(unsigned parity) const {
    if constexpr (kHasDqWriter) ring_.wait({0, parity});
  }

  template <int kColumns>
  FM_DEVICE void put(const Step &step, int first_column, const Fragment<kColumns> &dq) const {
    constexpr bool kAllInside =
        !kSharesQueries || kHeadColumns == 2 * (kOwnQueryColumns + kCramped * kRestColumns);
    int columns = kAllInside ? kColumns : kHeadColumns - first_column;
    if constexpr (config::kStagesDq) {
      write_fragment(shared_.dq + offset(0, first_column), dq, columns);
    } else if (is_last_pass(args_)) {
      add_fragment(Accum(args_.dq_accum, args_.pass), offset(step.number, first_column), dq,
                   columns);
    }
  }

  FM_DEVICE void end() const {
    if constexpr (kHasDqWriter) {
      sync_warp();
      ring_.release({});
    }
  }

  // In a block that owns its dQ, a thread keeps its own sums so far in memory.
  template <int kColumns>
  FM_DEVICE Fragment<kColumns> fetch_owned(const Step &step, int first_column) const {
    if (step.flags & Step::kFirstKeys) return {};
    return read_fragment<kColumns>(Accum(args_.dq_accum, 0), offset(step.number, first_column),
                                   kHeadColumns - first_column);
  }

  template <int kColumns>
  FM_DEVICE void put_owned(const WorkTile &work_tile, const Step &step, int first_column,
                           const Fragment<kColumns> &dq) const {
    if (!(step.flags & Step::kLastKeys)) {
      float *sums = Accum(args_.dq_accum, 0).floats() + offset(step.number, first_column);
      return write_fragment(sums, dq, kHeadColumns - first_column);
    }
    Extent queries = work_tile.cols(args_.walk.problem);
    store_gradient<config::kHeadDim, true>({args_.dq, work_tile.b, step.head(work_tile), queries},
                                           queries, step.tile.col + warp_tile_ * FM_WARP_TILE_ROWS,
                                           first_column, dq, dot_scale(args_));
  }

 private:
  FM_DEVICE long long offset(unsigned tile, int column) const {
    return warp_tile_offset<kTileQueries, kHeadColumns>(tile, warp_tile_, column);
  }

  const fm_backward_args &args_;
  BackwardStorage &shared_;
  unsigned warp_tile_;
  Ring<1> &ring_;
};

// Has TMA add one part of the stage to a tile's totals, and waits until it has been read.
FM_DEVICE void add_staged(float *totals, const float *stage, int part) {
  constexpr int kWarpTile = FM_WARP_TILE_ROWS * kHeadColumns;
  if constexpr (kDqParts == 1 || !kSharesQueries) {
    constexpr int kFloats = kTileQueries * kHeadColumns / kDqParts;
    add_bytes(totals + part * kFloats, stage + part * kFloats, kFloats * sizeof(float));
  } else {
    constexpr int kFirst =
        FM_WARP_TILE_ROWS * (kOwnQueryColumns < kHeadColumns ? kOwnQueryColumns : kHeadColumns);
    if (part && kFirst == kWarpTile) return;
#pragma unroll
    for (int at = 0; at < 4 * kWarpTile; at += kWarpTile) {
      add_bytes(totals + at + part * kFirst, stage + at + part * kFirst,
                (part ? kWarpTile - kFirst : kFirst) * sizeof(float));
    }
  }
  wait_for_bulk_reads();
}

// The producer's side. It follows the steps through their ring, and hands the consumers either an
// empty stage or, where they add for themselves, their turn.
FM_DEVICE void write_dq(const fm_backward_args &args, BackwardStorage &shared) {
  constexpr unsigned kTileFloats = kTileQueries * kHeadColumns;
  const bool adds = is_last_pass(args), takes_turns = config::kOrdersDq && adds;
  if constexpr (config::kStagesDq) {
    for (Ring<1> &ring : shared.dq_rings) ring.filled[0][0].arrive();
  }
  Cursor<config::kQStages> at;
  for (unsigned parity = 0;; parity ^= 1, at = at.next()) {
    shared.query_ring.wait(at);
    const Step step = shared.steps[at.stage];
    if (step.flags & Step::kEndsBlock) break;
    shared.query_ring.release_own(at);
    if (takes_turns) wait_for_turn(args, step.number, step.turn());
    if constexpr (config::kStagesDq) {
      float *totals =
          static_cast<float *>(args.dq_accum.totals) + (long long)step.number * kTileFloats;
      if (takes_turns) fence_for_async_additions();
#pragma unroll
      for (int part = 0; part < kDqParts; ++part) {
        shared.dq_rings[part].drained[0].wait(parity);
        fence_for_async_reads();  // in a consumer it would wait for stores that queue behind wgmma
        if (adds) add_staged(totals, shared.dq, part);
        shared.dq_rings[part].filled[0][0].arrive();
      }
      bool counts = kConvertsEarly && adds && args.early_tiles && step.flags & Step::kEndsHead;
      if (takes_turns || counts) {
        wait_for_bulk_writes();
        fence_for_async_additions();
      }
      if (counts) raise_count(keys_done(args, step.number));
    } else {
      shared.dq_rings[0].filled[0][0].arrive();
      shared.dq_rings[0].drained[0].wait(parity);
    }
    if (takes_turns) end_turn(args, step.number, step.turn());
  }
  wait_for_bulk_writes();
}

}  // namespace fm
