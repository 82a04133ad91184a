// Makes dQ repeatable: the tiles of keys that meet a tile of queries add to it in the order of
// their keys. The tile counts the turns that have been taken, and each waits for its own.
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

// Fills in the turns at the tile from `query` on, from the plan. A whole warp calls it.
FM_DEVICE void deal_turns(const fm_backward_args &args, const Sequence &sequence, int h,
                          int query) {
  const fm_problem &problem = args.walk.problem;
  constexpr bool kByBatch = config::kMaskUsesBatch || FM_RAGGED;
  if ((!config::kMaskUsesHead && h) || (!kByBatch && sequence.b)) return;
  wait_for_previous_kernel();
  RowSpan rows(problem, sequence.b, h, config::kMaskUsesHead ? problem.heads : 1);
  int count = smaller(rows.count, (sequence.rows(problem).length() + kTileKeys - 1) / kTileKeys);
  int tile = (query - sequence.cols(problem).first) / kTileQueries;
  unsigned taken = 0;
  for (int first = 0; first < count; first += 32) {
    int row = first + lane_index();
    unsigned visitors = ballot(row < count && row_visits(args.walk.plan, rows.first + row, tile));
    if (visitors >> lane_index() & 1) {
      planned_turn(args, sequence, h, row, query) =
          taken + count_bits(visitors & ~(~0u << lane_index()));
    }
    taken += count_bits(visitors);
  }
}

}  // namespace fm
