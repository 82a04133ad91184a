// Joins the parts of each work tile that stream-K has cut.
#pragma once
#include "templates/forward/partial.cuh"

namespace fm::merge {

constexpr int kPitch = FM_PARTIAL_PITCH(config::kValueDim);
constexpr unsigned kRowTasks = (config::kValueDim + kColumns - 1) / kColumns;

// A thread reads kBatch parts at a time, and a team of lanes shares out any more than that. The
// order of the sums so follows from the number of parts alone.
constexpr int kBatch = 4, kTeamLanes = 8;

// Takes every `step`th part from `first` on. No read waits for another, or lies under a branch.
FM_DEVICE Partial join(const fm_merge_cuts_args &args, const fm_cut &cut, int first, int step,
                       unsigned row_in_part, int column) {
  Partial whole = empty();
#pragma unroll 1
  for (; first < cut.parts; first += kBatch * step) {
    Partial parts[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const bool exists = first + i * step < cut.parts;
      const unsigned long long row =
          cut.partial_row + row_in_part + (exists ? first + i * step : 0) * cut.heads * cut.queries;
      const fm_row_weight weight = args.weights[row];
      const Vector sums = *reinterpret_cast<const Vector *>(args.sums + row * kPitch + column);
      parts[i] = {exists ? weight.top : -infinity(), exists ? weight.total : 0.0f, {}};
#pragma unroll
      for (int c = 0; c < kColumns; ++c) parts[i].sums[c] = float_of(sums.words[c]);
    }
    absorb(whole, parts);
  }
  return whole;
}

// Leaves the team's result with its first lane.
FM_DEVICE void join_team(Partial &whole) {
#pragma unroll
  for (int lanes = 16; lanes >= 32 / kTeamLanes; lanes /= 2) {
    Partial other[1] = {{from_lane_xor(whole.top, lanes), from_lane_xor(whole.total, lanes), {}}};
#pragma unroll
    for (int c = 0; c < kColumns; ++c) other[0].sums[c] = from_lane_xor(whole.sums[c], lanes);
    absorb(whole, other);
  }
}

// A task is a few columns of one row. The blocks of all the cut's helpers share them out.
FM_DEVICE void merge_cut(const fm_merge_cuts_args &args) {
  constexpr unsigned kWarps = FM_MERGE_THREADS / 32;
  const fm_cut *stored = args.cuts + block_index() / args.blocks_per_cut;
  const unsigned own_warp = block_index() % args.blocks_per_cut * kWarps + thread_index() / 32;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const fm_cut cut = *stored;
  if (!cut.parts) return;

  const bool in_teams = cut.parts > kBatch;
  const unsigned at_once = in_teams ? 32 / kTeamLanes : 32;
  const unsigned member = in_teams ? lane_index() / (32 / kTeamLanes) : 0;
  const unsigned tasks = cut.heads * cut.padded_queries * kRowTasks;
#pragma unroll 1
  for (unsigned first = (own_warp * cut.helpers + cut.helper) * at_once; first < tasks;
       first += cut.helpers * args.blocks_per_cut * kWarps * at_once) {
    const unsigned task = first + (lane_index() & (at_once - 1));
    const int column = task % kRowTasks * kColumns;
    const unsigned head = task / kRowTasks / cut.padded_queries;
    const unsigned query = task / kRowTasks % cut.padded_queries;
    const bool has_keys = task < tasks && query < unsigned(cut.queries);
    Partial whole = join(args, cut, has_keys ? member : cut.parts, in_teams ? kTeamLanes : 1,
                         head * cut.queries + query, column);
    if (in_teams) join_team(whole);
    if (member || task >= tasks) continue;
    const Row row = {unsigned(cut.b), cut.h + head, cut.row + query};
    store_out(args.target, row, whole, column, 1);
    if (column) continue;
    store_lse(args.target, row, whole);
    if (config::kMaxScores && args.max_scores.data) *row.in<float>(args.max_scores) = whole.top;
  }
}

}  // namespace fm::merge

extern "C" __global__ void __launch_bounds__(FM_MERGE_THREADS, FM_MERGE_RESIDENT_BLOCKS)
    fm_merge_splits(const __grid_constant__ fm_merge_cuts_args args) {
  fm::merge::merge_cut(args);
}
