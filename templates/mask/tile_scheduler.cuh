// The order of work: which work tile comes next, and which tiles it visits.
#pragma once
#include "templates/core/counter.cuh"
#include "templates/mask/mask.cuh"
#include "templates/mask/runs.cuh"

namespace fm {

// A work tile, and where to find its tiles.
struct Assignment {
  WorkTile work_tile;
  int kv_head;
  PlannedRuns runs;
  int skipped;  // tiles at the row's end that belong to other parts
  int tiles;
#if FM_KEY_WARPS
  fm_run last_run;  // of a scanned mask, since a short step has no time to search twice
#endif
};

struct Quotient {
  unsigned whole, rest;
};

FM_DEVICE Quotient divide(unsigned n, const fm_index_divisor &by) {
  unsigned whole = unsigned((unsigned long long)n * by.multiplier >> by.shift);
  return {whole, n - whole * by.value};
}

FM_DEVICE void set_heads(const fm_schedule &schedule, int kv_head, int head_group,
                         Assignment &found) {
  int in_group = head_group * schedule.packed_heads;
  found.kv_head = kv_head;
  found.work_tile.h = kv_head * schedule.group + in_group;
  found.work_tile.heads = schedule.group - in_group;
#if FM_PACK_GQA
  found.work_tile.tile_heads = smaller(found.work_tile.heads, schedule.packed_heads);
#endif
}

#if !FM_SPLITS  // a kernel that splits has its order in stream_k.cuh

FM_DEVICE Assignment find_work_tile(const fm_forward_args &args, unsigned index) {
  const fm_problem &problem = args.problem;
  const fm_schedule &schedule = args.schedule;
  Assignment found;
  unsigned rows = problem.rows;
  unsigned first_head_group =
      divide(index, schedule.rows_per_kv_head).whole * schedule.groups_per_kv_head.value;
  bool in_tail = first_head_group >= schedule.tail_first_group;
  first_head_group = smaller(first_head_group, schedule.tail_first_group);
  auto [rank, lane] = divide(index - first_head_group * rows,
                             in_tail ? schedule.tail_groups : schedule.groups_per_kv_head);
  auto [stream, head_group] = divide(first_head_group + lane, schedule.groups_per_kv_head);
  int b = divide(stream, schedule.kv_heads).whole;
  set_heads(schedule, divide(stream, schedule.kv_heads).rest, head_group, found);

  fm_ranked_row ranked = {b, int(rank)};
  found.runs.end = nullptr;
  if (kReadsRuns || (FM_RAGGED && problem.shares_rows)) {
    long long slice = config::kMaskUsesBatch || FM_RAGGED ? b : 0;
    if (config::kMaskUsesHead) slice = slice * problem.heads + found.work_tile.h;
    ranked = args.plan.order[slice * rows + rank];
    if (FM_RAGGED) b = ranked.b;
    long long row = slice * rows + ranked.row;
    if (FM_RAGGED && problem.shares_rows) row += first_shared_row(problem, b);
    found.runs.end = args.plan.runs + row * args.plan.runs_per_row + ranked.size.runs;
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
  return found;
}

// A block starts on the work tile of its own index, and one of its threads calls this once for each
// work tile that it takes. Work tiles that all cost the same are dealt in turn, as are very many;
// others are claimed.
FM_DEVICE unsigned next_work_tile_index(const fm_forward_args &args, unsigned index,
                                        unsigned work_tiles) {
  if (!(FM_PLANNED || variant::kHasMask) || work_tiles <= block_count() ||
      work_tiles > Counter::kMost) {
    return block_count() + index;
  }
  Counter claims(args.claims);
  if (index < block_count()) claims.open();
  return block_count() + claims.take(work_tiles);
}

FM_DEVICE unsigned next_work_tile_index(const fm_forward_args &args, unsigned index) {
  return next_work_tile_index(args, index, args.schedule.work_tiles);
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

#endif

// Walks a work tile's tiles from the last key to the first. The largest scores tend to lie at the
// end, so the softmax's maximum seldom moves after the first tile.
template <class Runs>
class RunWalk {
 public:
  FM_DEVICE RunWalk(const fm_problem &problem, const Assignment &assignment)
      : RunWalk(problem, assignment, assignment.runs) {}

  FM_DEVICE RunWalk(const fm_problem &problem, const Assignment &assignment, const Runs &runs)
      : runs_(runs),
        tiles_left_(assignment.tiles),
        first_col_(assignment.work_tile.cols(problem).first),
        run_{0, kReadsRuns ? 0 : tile_count(assignment.work_tile.cols(problem)), kUnplannedSlot} {
#if FM_KEY_WARPS
    if constexpr (Runs::kIsScanned) runs_.go_on_before(run_ = assignment.last_run);
#endif
    if ((FM_SPLITS || (FM_BACKWARD && (config::kShortSequences || !FM_PLANNED))) && tiles_left_) {
      run_.count -= assignment.skipped;
      while (kReadsRuns && run_.count < 0) {
        int owed = run_.count;
        run_ = runs_.previous();
        run_.count += owed;
      }
    }
  }

  FM_DEVICE bool done() const { return tiles_left_ == 0; }

  FM_DEVICE Tile next() {
    if (kReadsRuns && run_.count == 0) run_ = runs_.previous();
    --tiles_left_;
    if constexpr (config::kPlansPatterns) {
      const int bit = highest_bit(run_.count);
      run_.count ^= 1u << bit;
      return {first_col_ + (run_.first + bit) * config::kTileN,
              run_.slot & 1u << bit ? FM_SLOT_EVALUATE : FM_SLOT_FULL};
    }
    --run_.count;
    return {first_col_ + (run_.first + run_.count) * config::kTileN,
            run_.slot >= 0 ? run_.slot + run_.count : run_.slot};
  }

 private:
  Runs runs_;
  int tiles_left_;
  int first_col_;
  fm_run run_;
};

using TileWalk = RunWalk<PlannedRuns>;

// A whole warp takes this walk, which may be of either kind.
template <bool kScans = kScansRuns>
FM_DEVICE auto walk_of(const fm_problem &problem, const Words &mod, const Assignment &assignment) {
  if constexpr (kScans) {
    return RunWalk<ScannedRuns>(problem, assignment, {problem, mod, assignment.work_tile});
  } else {
    return TileWalk(problem, assignment);
  }
}

}  // namespace fm
