// The order of work: which item comes next, which tiles it visits, and which slab a warp takes.
#pragma once
#include "mask.cuh"

namespace fm {

// One row of tiles, for heads that share their keys.
struct alignas(16) Item {
  int b, h;
  int heads;  // the key head's last unit may have fewer than a tile packs
  int q;
};

// An item, and where to find its tiles.
struct Assignment {
  Item item;
  int kv_head;
  int run_count;  // 0 when the item has nothing to attend to
  const fm_run *runs;
};

FM_DEVICE Assignment find_item(const fm_forward_args &args, unsigned index) {
  const fm_problem &problem = args.problem;
  const fm_schedule &schedule = args.schedule;
  unsigned rows = problem.rows, width = schedule.units_per_kv_head;
  unsigned first_unit = index / (rows * width) * width;
  if (first_unit >= schedule.tail_first_unit) {
    first_unit = schedule.tail_first_unit;
    width = schedule.tail_units;
  }
  unsigned place = index - first_unit * rows;
  unsigned rank = place / width, unit = first_unit + place % width;
  unsigned stream = unit / schedule.units_per_kv_head;
  int in_group = unit % schedule.units_per_kv_head * schedule.packed_heads;

  Assignment found;
  found.kv_head = stream % unsigned(problem.kv_heads);
  found.item.b = stream / unsigned(problem.kv_heads);
  found.item.h = found.kv_head * schedule.group + in_group;
  found.item.heads = schedule.group - in_group;
  fm_ranked_row ranked = {int(rank), problem.kv_len > 0};
  found.runs = nullptr;
  if constexpr (variant::kHasMask) {
    long long slice = config::kMaskUsesBatch ? found.item.b : 0;
    if (config::kMaskUsesHead) slice = slice * problem.heads + found.item.h;
    ranked = args.plan.order[slice * rows + rank];
    found.runs = args.plan.runs + (slice * rows + ranked.row) * args.plan.runs_per_row;
  }
  found.item.q = ranked.row * problem.tile_queries;
  found.run_count = ranked.runs;
  return found;
}

// A block starts on the item of its own index. Without a mask all items cost the same, and are
// dealt in turn; with one they are claimed.
FM_DEVICE unsigned next_item_index(const fm_forward_args &args, unsigned index) {
  return block_count() + (variant::kHasMask ? atomic_add(args.claimed, 1u) : index);
}

// Walks an item's tiles from the last key to the first. The largest scores tend to lie at the end,
// so the softmax's maximum seldom moves after the first tile.
class TileWalk {
 public:
  FM_DEVICE explicit TileWalk(const Assignment &assignment)
      : runs_(assignment.runs), runs_left_(assignment.run_count), run_{0, 0, FM_SLOT_FULL} {}

  FM_DEVICE bool done() const { return runs_left_ == 0 && run_.count == 0; }

  FM_DEVICE Tile next(const fm_problem &problem) {
    if (run_.count == 0) {
      --runs_left_;
      run_ =
          variant::kHasMask ? runs_[runs_left_] : fm_run{0, kv_tile_count(problem), FM_SLOT_FULL};
    }
    --run_.count;
    return {(run_.first + run_.count) * config::kTileKv,
            run_.slot >= 0 ? run_.slot + run_.count : run_.slot};
  }

 private:
  const fm_run *runs_;
  int runs_left_;
  fm_run run_;
};

// A warp's share of an item. A spare warp gets a real head, and queries that are all past the end.
struct Slab {
  int b, h, q;
};

// A slab's place in every tile: a tile holds all of one head's slabs, then the next head's.
struct SlabPlace {
  int head, slab;

  FM_DEVICE SlabPlace(const fm_problem &problem, unsigned index) {
    unsigned slabs = unsigned(problem.tile_queries) / FM_SLAB_ROWS;
    head = index / slabs;
    slab = index % slabs;
  }

  FM_DEVICE Slab in(const fm_problem &problem, const Item &item) const {
    if (head >= item.heads) return {item.b, item.h, problem.q_len};
    return {item.b, item.h + head, item.q + slab * FM_SLAB_ROWS};
  }
};

}  // namespace fm
