// Makes dQ repeatable: the tiles of keys that meet a tile of queries add to it in the order of
// their keys. The tile counts the turns that have been taken, and each waits for its own.
//
// A block that owns its dQ takes all of those turns itself. It needs only to know which are the
// first and the last.
#pragma once
#include "templates/backward/axes.cuh"
#include "templates/mask/plan_rows.cuh"

namespace fm {

// A kernel that learns a tensor in fixed point runs twice, and leaves all else to the second pass.
FM_DEVICE bool is_last_pass(const fm_backward_args &args) {
  return !config::kOrdersDq || variant::kScoreParamGrads == 0 || args.pass;
}

FM_DEVICE void wait_for_turn(const fm_backward_args &args, unsigned tile, unsigned turn) {
  wait_for_count(&stats_of(args, tile).turns_taken, turn);
}

// What this thread has written, or has seen written, comes before the next turn.
FM_DEVICE void end_turn(const fm_backward_args &args, unsigned tile, unsigned turn) {
  publish_count(&stats_of(args, tile).turns_taken, turn + 1);
}

FM_DEVICE bool row_visits(const fm_plan_view &plan, long long row, int tile) {
  const fm_run *runs = plan.runs + row * plan.runs_per_row;
  bool visits = false;
#pragma unroll 4
  for (int i = 0, end = plan.sizes[row].runs; i < end; ++i) {
    const unsigned place = tile - runs[i].first, count = runs[i].count;
    visits |=
        config::kPlansPatterns ? place < FM_PATTERN_TILES && count >> place & 1 : place < count;
  }
  return visits;
}

// The tiles of keys that, by the plan, meet the tile from `query` on. A whole warp uses it.
class Visitors {
 public:
  FM_DEVICE Visitors(const fm_backward_args &args, const Sequence &sequence, int h, int query)
      : plan_(args.walk.plan) {
    const fm_problem &problem = args.walk.problem;
    RowSpan rows(problem, kPlansByBatch ? sequence.b : 0, config::kMaskUsesHead ? h : 0,
                 config::kMaskUsesHead ? problem.heads : 1);
    first_row_ = rows.first;
    count_ = smaller(rows.count, (sequence.rows(problem).length() + kTileKeys - 1) / kTileKeys);
    tile_ = (query - sequence.cols(problem).first) / kTileQueries;
  }

  FM_DEVICE int candidates() const { return count_; }

  // A bit for each of 32 tiles of keys.
  FM_DEVICE unsigned among(int first) const {
    int row = first + lane_index();
    return ballot(row < count_ && row_visits(plan_, first_row_ + row, tile_));
  }

  FM_DEVICE bool exist() const {
    int first = 0;
    while (first < count_ && !among(first)) first += 32;
    return first < count_;
  }

 private:
  const fm_plan_view &plan_;
  long long first_row_;
  int count_, tile_;
};

// Fills in the turns at the tile from `query` on. A whole warp calls it.
FM_DEVICE void deal_turns(const fm_backward_args &args, const Sequence &sequence, int h,
                          int query) {
  if ((!config::kMaskUsesHead && h) || (!kPlansByBatch && sequence.b)) return;
  wait_for_previous_kernel();
  const Visitors visitors(args, sequence, h, query);
  unsigned taken = 0;
  int last = -1;
  for (int first = 0; first < visitors.candidates(); first += 32) {
    const unsigned found = visitors.among(first);
    if (found >> lane_index() & 1) {
      const unsigned turn = taken + count_bits(found & ~(~0u << lane_index()));
      planned_turn(args, sequence, h, first + lane_index(), query) =
          config::kOwnsDq ? !turn * Step::kFirstKeys : turn;
    }
    taken += count_bits(found);
    if (found) last = first + highest_bit(found);
  }
  if (config::kOwnsDq && last % 32 == lane_index())
    planned_turn(args, sequence, h, last, query) |= Step::kLastKeys;
}

}  // namespace fm
