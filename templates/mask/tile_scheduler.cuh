// The order of work: which item comes next, which tiles it visits, and which slab a warp takes.
#pragma once
#include "templates/core/counter.cuh"
#include "templates/mask/mask.cuh"

namespace fm {

// Without a mask, a row visits all of its sequence's tiles, and a plan only says whose row it is.
constexpr bool kReadsRuns = FM_PLANNED && variant::kHasMask;

// Which part of a row's tiles an item takes.
struct Split {
#if FM_SPLITS
  int split;
#else
  static constexpr int split = 0;
#endif
};

// Queries of one head. As a warp's share of an item it has FM_SLAB_ROWS of them.
struct Slab : Sequence, Split {
  int h, q;
};

// One row of tiles, for heads that share their keys. As a Slab it is the first head's.
struct alignas(16) Item : Slab {
  int heads;  // the key head's last unit may have fewer than a tile packs
};

// An item, and where to find its tiles.
struct Assignment {
  Item item;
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

FM_DEVICE Assignment find_item(const fm_forward_args &args, unsigned index) {
  const fm_problem &problem = args.problem;
  const fm_schedule &schedule = args.schedule;
  Assignment found;
#if FM_SPLITS
  found.item.split = divide(index, schedule.splits).rest;
  index = divide(index, schedule.splits).whole;
#endif
  unsigned rows = problem.rows;
  unsigned first_unit =
      divide(index, schedule.rows_per_kv_head).whole * schedule.units_per_kv_head.value;
  bool in_tail = first_unit >= schedule.tail_first_unit;
  first_unit = smaller(first_unit, schedule.tail_first_unit);
  auto [rank, lane] =
      divide(index - first_unit * rows, in_tail ? schedule.tail_units : schedule.units_per_kv_head);
  auto [stream, unit] = divide(first_unit + lane, schedule.units_per_kv_head);
  int in_group = unit * schedule.packed_heads;
  int b = divide(stream, schedule.kv_heads).whole;
  found.kv_head = divide(stream, schedule.kv_heads).rest;
  found.item.h = found.kv_head * schedule.group + in_group;
  found.item.heads = schedule.group - in_group;

  fm_ranked_row ranked = {b, int(rank)};
  found.runs_end = nullptr;
  if (kReadsRuns || (FM_RAGGED && problem.shares_rows)) {
    long long slice = config::kMaskUsesBatch || FM_RAGGED ? b : 0;
    if (config::kMaskUsesHead) slice = slice * problem.heads + found.item.h;
    ranked = args.plan.order[slice * rows + rank];
    if (FM_RAGGED) b = ranked.b;
    long long row = slice * rows + ranked.row;
    if (FM_RAGGED && problem.shares_rows) row += first_shared_row(problem, b);
    found.runs_end = args.plan.runs + row * args.plan.runs_per_row + ranked.size.runs;
  }
  static_cast<Sequence &>(found.item) = Sequence(problem, b);
  Extent queries = found.item.queries(problem);
  found.item.q = queries.first + ranked.row * problem.tile_queries;
  if (!kReadsRuns) {
    bool is_padding = FM_RAGGED && (long long)ranked.row * problem.tile_queries >= queries.length();
    ranked.size.tiles = is_padding ? 0 : tile_count(found.item.keys(problem));
  }
  found.skipped = 0;
  found.tiles = ranked.size.tiles;
  if (FM_SPLITS) keep_split(schedule, ranked.size, found.item.split, found);
  return found;
}

// A block starts on the item of its own index, and one of its threads calls this once for each item
// that it takes. Items that all cost the same are dealt in turn, as are very many; others are
// claimed.
FM_DEVICE unsigned next_item_index(const fm_forward_args &args, unsigned index) {
  unsigned items = args.schedule.items;
  if (!(FM_PLANNED || variant::kHasMask) || items <= block_count() || items > Counter::kMost) {
    return block_count() + index;
  }
  Counter claims(args.claims);
  if (index < block_count()) claims.open();
  return block_count() + claims.take(items);
}

// Calls use(), with the whole warp, for this block's share of the items that visit no tile. Each is
// put in `found`, in shared memory, which spares a producer warp's few registers.
template <class Use>
FM_DEVICE void each_empty_item(const fm_forward_args &args, Assignment &found, Use use) {
  for (unsigned first = block_index(); first < args.schedule.items; first += 32 * block_count()) {
    unsigned own = first + lane_index() * block_count();
    unsigned empty = ballot(own < args.schedule.items && !find_item(args, own).tiles);
    for (; empty; empty &= empty - 1) {
      sync_warp();
      if (lane_index() == lowest_bit(empty))
        found = find_item(args, first + lane_index() * block_count());
      sync_warp();
      use();
    }
  }
}

// Walks an item's tiles from the last key to the first. The largest scores tend to lie at the end,
// so the softmax's maximum seldom moves after the first tile.
class TileWalk {
 public:
  FM_DEVICE TileWalk(const fm_problem &problem, const Assignment &assignment)
      : next_run_(assignment.runs_end),
        tiles_left_(assignment.tiles),
        first_key_(assignment.item.keys(problem).first),
        run_{0, kReadsRuns ? 0 : tile_count(assignment.item.keys(problem)), FM_SLOT_FULL} {
    if (FM_SPLITS && tiles_left_) {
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
    return {first_key_ + (run_.first + run_.count) * config::kTileKv,
            run_.slot >= 0 ? run_.slot + run_.count : run_.slot};
  }

 private:
  const fm_run *next_run_;
  int tiles_left_;
  int first_key_;
  fm_run run_;
};

// A slab's place in every tile: a tile holds all of one head's slabs, then the next head's.
struct SlabPlace {
  int head, slab;

  FM_DEVICE SlabPlace(const fm_problem &problem, unsigned index) {
    unsigned slabs = unsigned(problem.tile_queries) / FM_SLAB_ROWS;
    head = index / slabs;
    slab = index % slabs;
  }

  // A spare warp gets a real head, and queries that are all past the end.
  FM_DEVICE Slab in(const fm_problem &problem, const Item &item) const {
    Slab own = item;
    bool spare = head >= item.heads;
    own.h += spare ? 0 : head;
    own.q = spare ? item.queries(problem).stop : item.q + slab * FM_SLAB_ROWS;
    return own;
  }
};

}  // namespace fm
