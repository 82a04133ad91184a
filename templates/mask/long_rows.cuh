// Starts a mask's few very long rows early, such as those of global tokens or of attention sinks.
//
// Work goes key head by key head, so the long rows of the last heads would run on alone after all
// the rest. They move ahead of those heads instead, and everything else keeps its order.
#pragma once
#include "templates/mask/tile_scheduler.cuh"

namespace fm {

struct LongRows {
  unsigned count;        // in each head group
  unsigned head_groups;  // whose work lasts about as long as one such row
};

// Rows far longer than the median, unless there are many. The plan's last slice speaks for all.
FM_DEVICE LongRows find_long_rows(const fm_forward_args &args) {
  constexpr unsigned kLeastRows = 32, kTimesMedian = 3;
  constexpr float kRunningBlocks = 128 * config::kResidentBlocks;
  constexpr float kSlowness = 2;  // of a long row's steps, which miss L2
  const unsigned rows = args.problem.rows;
  if (!kReadsRuns || FM_FOLLOWS_KEYS || rows < kLeastRows) return {};
  const fm_ranked_row *order = args.plan.order + (args.plan.slices - 1LL) * rows;
  const int longest = order[0].size.tiles, median = order[rows / 2].size.tiles;
  const int limit = kTimesMedian * median;
  if ((longest <= limit) | (order[rows / 8].size.tiles > limit)) return {};
  unsigned count = 1;
#pragma unroll 1
  while (order[count].size.tiles > limit) ++count;
  const float group_tiles = float(rows) * median + float(count) * longest;
  return {count, unsigned(kSlowness * kRunningBlocks * longest * fast_reciprocal(group_tiles)) + 1};
}

// The index of the work that goes at `turn`, of `total`. Work lies in sweeps of one key head's
// rows, and then one of `last_groups` head groups. Each sweep begins with its longest rows.
FM_DEVICE unsigned long_rows_first(const fm_forward_args &args, unsigned turn, unsigned total,
                                   unsigned last_groups) {
  const LongRows found = find_long_rows(args);
  if (found.head_groups <= last_groups) return turn;
  const fm_index_divisor &groups = args.schedule.groups_per_kv_head;
  const fm_index_divisor &sweep_size = args.schedule.rows_per_kv_head;
  const unsigned end = total - last_groups * args.problem.rows;
  const unsigned sweeps = smaller(divide(end, sweep_size).whole,
                                  divide(found.head_groups - last_groups - 1, groups).whole + 1);
  const unsigned start = end - sweeps * sweep_size.value;
  if (turn < start) return turn;
  const unsigned moved = found.count * groups.value, kept = sweep_size.value - moved;  // in a sweep
  const unsigned first_kept = start + sweeps * moved + found.count * last_groups;
  if (turn < first_kept) return turn + smaller((turn - start) / moved, sweeps) * kept;
  const unsigned sweep = (turn - first_kept) / kept;
  return sweep < sweeps ? start + (turn - first_kept) + (sweep + 1) * moved : turn;
}

FM_DEVICE unsigned long_rows_first(const fm_forward_args &args, unsigned turn) {
  return long_rows_first(args, turn, args.schedule.work_tiles, args.schedule.tail_groups.value);
}

}  // namespace fm
