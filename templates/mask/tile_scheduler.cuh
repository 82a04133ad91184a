// The order of work: which work tile comes next, which tiles it visits, and which warp tile a warp
// takes.
#pragma once
#include "templates/core/counter.cuh"
#include "templates/mask/mask.cuh"

namespace fm {

// Without a mask, a row visits all of its sequence's tiles, and a plan only says whose row it is.
// So it does in a kernel for short sequences, which evaluates its mask on every tile.
constexpr bool kReadsRuns = FM_PLANNED && variant::kHasMask && !config::kShortSequences;
constexpr int kUnplannedSlot =
    variant::kHasMask && config::kShortSequences ? FM_SLOT_EVALUATE : FM_SLOT_FULL;

// Which part of a row's tiles a work tile takes.
struct Split {
#if FM_SPLITS
  int split;
#else
  static constexpr int split = 0;
#endif
};

// Queries of one head. As a warp's share of a work tile it has FM_WARP_TILE_ROWS of them.
struct WarpTile : Sequence, Split {
  int h, row;
};

// One row of tiles, for heads that share their keys. As a WarpTile it is the first head's.
struct alignas(16) WorkTile : WarpTile {
  int heads;  // the key head's last unit may have fewer than a tile packs
};

// A work tile, and where to find its tiles.
struct Assignment {
  WorkTile work_tile;
  int kv_head;
  const fm_run *runs_end;
  int skipped;  // tiles at the row's end that belong to later splits
  int tiles;
};

struct Quotient {
  unsigned whole, rest;
};

FM_DEVICE Quotient divide(unsigned n, const fm_index_divisor &by) {
  unsigned whole = unsigned((unsigned long long)n * by.multiplier >> by.shift);
  return {whole, n - whole * by.value};
}

// The tiles of a row that lie at or after `tile`.
FM_DEVICE int tiles_from(const fm_run *runs_end, fm_row_size size, long long tile) {
  if (!kReadsRuns) return int(larger(size.tiles - tile, 0ll));
  int count = 0;
#pragma unroll 1
  for (const fm_run *run = runs_end - size.runs; run != runs_end; ++run) {
    count += int(clamped<long long>(run->first + run->count - tile, 0, run->count));
  }
  return count;
}

FM_DEVICE void keep_split(const fm_schedule &schedule, fm_row_size size, int split,
                          Assignment &found) {
  auto from_split = [&](unsigned first) {
    if (schedule.split_tiles) {
      return tiles_from(found.runs_end, size, (long long)first * schedule.split_tiles);
    }
    Quotient share = divide(size.tiles, schedule.splits);
    return int(size.tiles - first * share.whole - smaller(first, share.rest));
  };
  found.skipped = from_split(split + 1);
  found.tiles = from_split(split) - found.skipped;
}

FM_DEVICE Assignment find_work_tile(const fm_forward_args &args, unsigned index) {
  const fm_problem &problem = args.problem;
  const fm_schedule &schedule = args.schedule;
  Assignment found;
#if FM_SPLITS
  found.work_tile.split = divide(index, schedule.splits).rest;
  index = divide(index, schedule.splits).whole;
#endif
  unsigned rows = problem.rows;
  unsigned first_head_group =
      divide(index, schedule.rows_per_kv_head).whole * schedule.groups_per_kv_head.value;
  bool in_tail = first_head_group >= schedule.tail_first_group;
  first_head_group = smaller(first_head_group, schedule.tail_first_group);
  auto [rank, lane] = divide(index - first_head_group * rows,
                             in_tail ? schedule.tail_groups : schedule.groups_per_kv_head);
  auto [stream, head_group] = divide(first_head_group + lane, schedule.groups_per_kv_head);
  int in_group = head_group * schedule.packed_heads;
  int b = divide(stream, schedule.kv_heads).whole;
  found.kv_head = divide(stream, schedule.kv_heads).rest;
  found.work_tile.h = found.kv_head * schedule.group + in_group;
  found.work_tile.heads = schedule.group - in_group;

  fm_ranked_row ranked = {b, int(rank)};
  found.runs_end = nullptr;
  if (kReadsRuns || (FM_RAGGED && problem.shares_rows)) {
    long long slice = config::kMaskUsesBatch || FM_RAGGED ? b : 0;
    if (config::kMaskUsesHead) slice = slice * problem.heads + found.work_tile.h;
    ranked = args.plan.order[slice * rows + rank];
    if (FM_RAGGED) b = ranked.b;
    long long row = slice * rows + ranked.row;
    if (FM_RAGGED && problem.shares_rows) row += first_shared_row(problem, b);
    found.runs_end = args.plan.runs + row * args.plan.runs_per_row + ranked.size.runs;
  }
  static_cast<Sequence &>(found.work_tile) = Sequence(problem, b);
  Extent extent = found.work_tile.rows(problem);
  found.work_tile.row = extent.first + ranked.row * problem.tile_queries;
  if (!kReadsRuns) {
    bool is_padding = FM_RAGGED && (long long)ranked.row * problem.tile_queries >= extent.length();
    ranked.size.tiles = is_padding ? 0 : tile_count(found.work_tile.cols(problem));
  }
  found.skipped = 0;
  found.tiles = ranked.size.tiles;
  if (FM_SPLITS) keep_split(schedule, ranked.size, found.work_tile.split, found);
  return found;
}

// A block starts on the work tile of its own index, and one of its threads calls this once for each
// work tile that it takes. Work tiles that all cost the same are dealt in turn, as are very many;
// others are claimed.
FM_DEVICE unsigned next_work_tile_index(const fm_forward_args &args, unsigned index) {
  unsigned work_tiles = args.schedule.work_tiles;
  if (!(FM_PLANNED || variant::kHasMask) || work_tiles <= block_count() ||
      work_tiles > Counter::kMost) {
    return block_count() + index;
  }
  Counter claims(args.claims);
  if (index < block_count()) claims.open();
  return block_count() + claims.take(work_tiles);
}

// Calls use(), with the whole warp, for this block's share of the work tiles that visit no tile.
// Each is put in `found`, in shared memory, which spares a producer warp's few registers.
template <class Use>
FM_DEVICE void each_empty_work_tile(const fm_forward_args &args, Assignment &found, Use use) {
  for (unsigned first = block_index(); first < args.schedule.work_tiles;
       first += 32 * block_count()) {
    unsigned own = first + lane_index() * block_count();
    unsigned empty = ballot(own < args.schedule.work_tiles && !find_work_tile(args, own).tiles);
    for (; empty; empty &= empty - 1) {
      sync_warp();
      if (lane_index() == lowest_bit(empty))
        found = find_work_tile(args, first + lane_index() * block_count());
      sync_warp();
      use();
    }
  }
}

// Walks a work tile's tiles from the last key to the first. The largest scores tend to lie at the
// end, so the softmax's maximum seldom moves after the first tile.
class TileWalk {
 public:
  FM_DEVICE TileWalk(const fm_problem &problem, const Assignment &assignment)
      : next_run_(assignment.runs_end),
        tiles_left_(assignment.tiles),
        first_col_(assignment.work_tile.cols(problem).first),
        run_{0, kReadsRuns ? 0 : tile_count(assignment.work_tile.cols(problem)), kUnplannedSlot} {
    if ((FM_SPLITS || (FM_BACKWARD && config::kShortSequences)) && tiles_left_) {
      run_.count -= assignment.skipped;
      while (kReadsRuns && run_.count < 0) {
        int owed = run_.count;
        run_ = *--next_run_;
        run_.count += owed;
      }
    }
  }

  FM_DEVICE bool done() const { return tiles_left_ == 0; }

  FM_DEVICE Tile next() {
    if (kReadsRuns && run_.count == 0) run_ = *--next_run_;
    --run_.count;
    --tiles_left_;
    return {first_col_ + (run_.first + run_.count) * config::kTileN,
            run_.slot >= 0 ? run_.slot + run_.count : run_.slot};
  }

 private:
  const fm_run *next_run_;
  int tiles_left_;
  int first_col_;
  fm_run run_;
};

// A warp tile's place in every tile: a tile holds all of one head's warp tiles, then the next
// head's.
struct WarpTilePlace {
  int head, warp_tile;

  FM_DEVICE WarpTilePlace(const fm_problem &problem, unsigned index) {
    unsigned warp_tiles = unsigned(problem.tile_queries) / FM_WARP_TILE_ROWS;
    head = index / warp_tiles;
    warp_tile = index % warp_tiles;
  }

  // A spare warp gets a real head, and queries that are all past the end.
  FM_DEVICE WarpTile in(const fm_problem &problem, const WorkTile &work_tile) const {
    WarpTile own = work_tile;
    bool spare = head >= work_tile.heads;
    own.h += spare ? 0 : head;
    own.row = spare ? work_tile.rows(problem).stop : work_tile.row + warp_tile * FM_WARP_TILE_ROWS;
    return own;
  }
};

}  // namespace fm
