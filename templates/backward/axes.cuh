// The backward kernels' names for their tiles, and where a tile lies in the workspace.
//
// Rows are keys and columns are queries. Only the variant still calls them q and kv.
#pragma once
#include "variant.cuh"  // first, for FM_LEARNED_COUNT

#include "templates/abi/backward_arguments.h"
#include "templates/core/pair.cuh"
#include "templates/mask/tile_scheduler.cuh"

namespace fm {

constexpr int kTileKeys = config::kTileM;
constexpr int kTileQueries = config::kTileN;
constexpr int kKeyWarpTiles = kTileKeys / FM_WARP_TILE_ROWS;

// Warps that share a warp tile of keys share out a tile's queries.
constexpr int kWarpQueries = kTileQueries / config::kQueryParts;

// The head dims, as whole products.
constexpr int kHeadColumns = FM_ACCUM_COLUMNS(config::kHeadDim);
constexpr int kValueColumns = FM_ACCUM_COLUMNS(config::kValueDim);

// The number of the tile that starts at `position`. Packed sequences each get one tile more than
// the tile boundaries that they cross.
template <int kTile>
FM_DEVICE unsigned tile_number(const fm_numbering &numbering, const fm_extent_args &side,
                               const Extent &extent, int b, int head, int position) {
  unsigned first = FM_RAGGED && side.starts ? unsigned(extent.first + extent.row_offset) / kTile + b
                                            : b * numbering.per_sequence;
  return head * numbering.per_head + first + unsigned(position - extent.first) / kTile;
}

FM_DEVICE unsigned query_tile_number(const fm_backward_args &args, const Sequence &sequence, int h,
                                     int query) {
  return tile_number<kTileQueries>(args.query_tiles, args.walk.problem.keys,
                                   sequence.cols(args.walk.problem), sequence.b, h, query);
}

FM_DEVICE unsigned key_tile_number(const fm_backward_args &args, const Sequence &sequence,
                                   int kv_head, int key) {
  return tile_number<kTileKeys>(args.key_tiles, args.walk.problem.queries,
                                sequence.rows(args.walk.problem), sequence.b, kv_head, key);
}

// The rows of one head of one sequence, by position.
template <class T>
struct HeadRows {
  T *origin;
  const fm_view &view;
  Extent extent;

  FM_DEVICE HeadRows(const fm_view &tensor, int b, int head, const Extent &positions)
      : origin(static_cast<T *>(tensor.data) + b * tensor.batch_stride + head * tensor.head_stride +
               positions.row_offset * tensor.row_stride),
        view(tensor),
        extent(positions) {}

  FM_DEVICE T *at(int position) const {
    return origin + (FM_ORDERED ? extent.row(position) : position) * view.row_stride;
  }
};

template <class T>
struct alignas(2 * sizeof(T)) Neighbours {
  T of[2];
};

// What the main kernel needs to know of each query of a tile. A query that keeps no key, or lies
// past the end, has an offset of -inf, so that its weights are zero.
struct alignas(16) QueryStats {
  // Whether an lse, or the score's factor, is too large to be multiplied by log2(e).
  unsigned is_extreme;
  unsigned turns_taken;                         // see turns.cuh
  unsigned keys_done, is_converted;             // see sm90/backward_convert.cuh
  Neighbours<float> offsets[kTileQueries / 2];  // -lse, times log2(e) unless the tile is extreme
  Neighbours<float> deltas[kTileQueries / 2];   // dO . O - dlse
  // Where the lse is huge, the offset is minus the row's maximum and this is the rest, in base 2.
  Neighbours<float> log_sums[kTileQueries / 2];
#if FM_DROPOUT
  Neighbours<unsigned> dropout_words[kTileQueries / 2];
#endif
};

static_assert(sizeof(QueryStats) == FM_STATS_BYTES(kTileQueries, FM_DROPOUT));

FM_DEVICE QueryStats &stats_of(const fm_backward_args &args, unsigned tile) {
  return static_cast<QueryStats *>(args.stats)[tile];
}

constexpr bool kPlansByBatch = config::kMaskUsesBatch || FM_RAGGED;

// Heads and sequences that the mask does not tell apart share their turns. For a block that owns
// its dQ, a turn is the step's kFirstKeys and kLastKeys.
FM_DEVICE unsigned short &planned_turn(const fm_backward_args &args, Sequence sequence, int h,
                                       int row, int query) {
  if (!kPlansByBatch) sequence.b = 0;
  unsigned column = query_tile_number(args, sequence, config::kMaskUsesHead ? h : 0, query);
  return args.turns[(long long)row * args.turn_columns + column];
}

// One tile of queries that a work tile meets.
struct alignas(16) Step {
  enum : unsigned {
    kStartsHead = 1,
    kEndsHead = 2,
    kEndsWorkTile = 4,
    kMasked = 8,
    kFirstKeys = 16,  // to meet these queries, in a block that owns its dQ
    kLastKeys = 32,
    kEndsBlock = 64,  // not a step
    kFlagBits = 7,
  };
  Tile tile;
  unsigned number;  // of the tile, in the workspace
  unsigned flags;   // under the head's place in the work tile
#if FM_ORDERS_DQ
  unsigned own_turn;
  FM_DEVICE unsigned turn() const { return own_turn; }
#else
  FM_DEVICE unsigned turn() const { return 0; }
#endif

  FM_DEVICE int head(const WorkTile &work_tile) const { return work_tile.h + (flags >> kFlagBits); }
  FM_DEVICE bool ends_work_tile() const { return flags & kEndsWorkTile; }
};

// A work tile's steps: the same tiles in each of its heads.
class StepWalk {
 public:
  FM_DEVICE StepWalk(const fm_backward_args &args, const Assignment &found)
      : tiles_(args.walk.problem, found) {}

  FM_DEVICE Step next(const fm_backward_args &args, const Assignment &found) {
    const WorkTile &work_tile = found.work_tile;
    Step step = {tiles_.next(), 0, flags_};
    step.number = query_tile_number(args, work_tile, step.head(work_tile), step.tile.col);
    if (TileMask::is_needed(work_tile.cols(args.walk.problem).end, step.tile) ||
        work_tile.rows(args.walk.problem).end - work_tile.row < kTileKeys) {
      step.flags |= Step::kMasked;
    }
    Extent keys = work_tile.rows(args.walk.problem);
    [[maybe_unused]] auto turn = [&]() -> unsigned {
      const unsigned row = unsigned(work_tile.row - keys.first) / kTileKeys;
      return kReadsRuns ? planned_turn(args, work_tile, step.head(work_tile), row, step.tile.col)
                        : row;
    };
    if constexpr (config::kOwnsDq && kReadsRuns) {
      step.flags |= turn();
    } else if constexpr (config::kOwnsDq) {
      step.flags |= (work_tile.row == keys.first) * Step::kFirstKeys |
                    (keys.end - work_tile.row <= kTileKeys) * Step::kLastKeys;
    }
#if FM_ORDERS_DQ
    step.own_turn = turn();
#endif
    flags_ &= ~Step::kStartsHead;
    if (!tiles_.done()) return step;

    tiles_ = TileWalk(args.walk.problem, found);
    flags_ += (1 << Step::kFlagBits) + Step::kStartsHead;
    bool last =
        flags_ >> Step::kFlagBits == smaller(work_tile.heads, args.walk.schedule.packed_heads);
    step.flags |= Step::kEndsHead | last * Step::kEndsWorkTile;
    return step;
  }

 private:
  TileWalk tiles_;
  unsigned flags_ = Step::kStartsHead;
};

}  // namespace fm
