// Merges the partial results of a row whose keys were split among blocks.
#pragma once
#include "templates/abi/merge_arguments.h"
#include "templates/core/primitives.cuh"

namespace fm::merge {

constexpr int kColumns = FM_MERGE_COLUMNS;

// A few columns of one row, over some of its keys, weighed as in fm_row_weight.
struct Partial {
  float top, total, sums[kColumns];
};

FM_DEVICE Partial empty() { return {-infinity(), 0.0f, {}}; }

FM_DEVICE float weight_of(float top, float highest) {
  return top == -infinity() ? 0.0f : fast_exp2((top - highest) * 1.4426950408889634f);
}

// Adding an empty part changes no bit. Its sums may be garbage.
template <int kCount>
FM_DEVICE void absorb(Partial &whole, const Partial (&parts)[kCount]) {
  float top = whole.top;
#pragma unroll
  for (int i = 0; i < kCount; ++i) top = max_ignoring_nan(top, parts[i].top);
  const float kept = weight_of(whole.top, top);
  whole.top = top;
  whole.total = multiply_unfused(whole.total, kept);
#pragma unroll
  for (int c = 0; c < kColumns; ++c) whole.sums[c] = multiply_unfused(whole.sums[c], kept);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float weight = weight_of(parts[i].top, top);
    whole.total = multiply_add(weight, parts[i].total, whole.total);
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      const float value = parts[i].top == -infinity() ? 0.0f : parts[i].sums[c];
      whole.sums[c] = multiply_add(weight, value, whole.sums[c]);
    }
  }
}

struct Row {
  unsigned b, h, q;

  FM_DEVICE Row(const fm_merge_target &target, unsigned index)
      : b(index / target.length / target.heads),
        h(index / target.length % target.heads),
        q(index % target.length) {}

  template <class T>
  FM_DEVICE T *in(const fm_view &view) const {
    return static_cast<T *>(view.data) + b * view.batch_stride + h * view.head_stride +
           q * view.row_stride;
  }
};

FM_DEVICE void store_out(const fm_merge_target &target, Row row, const Partial &whole,
                         int first_column, int column_step) {
  const float factor = whole.total == 0.0f ? 0.0f : fast_reciprocal(whole.total);
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    const int column = first_column + c * column_step;
    if (column >= target.columns) break;
    const float value = multiply_add(whole.sums[c], factor, 0.0f);
    const long long offset = column * target.out.column_stride;
#if FM_ELEMENT_BYTES == 4
    row.in<float>(target.out)[offset] = value;
#else
    row.in<unsigned short>(target.out)[offset] = (unsigned short)pack_half2(value, 0.0f);
#endif
  }
}

FM_DEVICE void store_lse(const fm_merge_target &target, Row row, const Partial &whole) {
  if (!target.lse.data) return;
  *row.in<float>(target.lse) = multiply_add(fast_log2(whole.total), 0.6931471805599453f, whole.top);
}

// Team t takes splits t, t + kTeams and so on, kBatch at a time. The order of the sums so follows
// from a split's index alone, and a block needs only as many teams as there are splits.
constexpr int kTeams = FM_MERGE_THREADS / FM_MERGE_TEAM;
constexpr int kBatch = 5;
constexpr int kWarps = FM_MERGE_THREADS / 32;

// An eager batch reads sums without waiting to learn from their weights whether they count.
template <bool kAligned, bool kEager>
FM_DEVICE void absorb_batch(Partial &whole, const fm_merge_splits_args &args, const float *sums,
                            const fm_row_weight *weights, int first, int columns_left) {
  Partial parts[kBatch];
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    const int split = first + i * kTeams;
    fm_row_weight weight = {-infinity(), 0.0f};
    if (split < args.target.count) weight = weights[split * args.rows];
    parts[i] = {weight.top, weight.total, {}};
  }
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    const int split = first + i * kTeams;
    const bool counts = kEager ? split < args.target.count : parts[i].top != -infinity();
    const float *from = sums + split * args.rows * args.target.columns;
    Vector vector = {};
    if (kAligned && counts && columns_left > 0) vector = *reinterpret_cast<const Vector *>(from);
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      parts[i].sums[c] = float_of(vector.words[c]);
      if (!kAligned && counts && c < columns_left) parts[i].sums[c] = from[c];
    }
  }
  absorb(whole, parts);
}

template <bool kAligned>
FM_DEVICE Partial gather(const fm_merge_splits_args &args, long long row, int team, int column) {
  const float *sums = args.sums + row * args.target.columns + column;
  const fm_row_weight *weights = args.weights + row;
  const int columns_left = args.target.columns - column;
  wait_for_previous_kernel();
  let_next_kernel_start();
  Partial whole = empty();
  absorb_batch<kAligned, true>(whole, args, sums, weights, team, columns_left);
  for (int first = team + kBatch * kTeams; first < args.target.count; first += kBatch * kTeams) {
    absorb_batch<kAligned, false>(whole, args, sums, weights, first, columns_left);
  }
  return whole;
}

// Leaves the warp's result with its first team.
FM_DEVICE void absorb_warp(Partial &whole) {
  Partial others[32 / FM_MERGE_TEAM - 1];
#pragma unroll
  for (int i = 0; i < 32 / FM_MERGE_TEAM - 1; ++i) {
    const int lanes = (i + 1) * FM_MERGE_TEAM;
    others[i].top = from_lane_xor(whole.top, lanes);
    others[i].total = from_lane_xor(whole.total, lanes);
#pragma unroll
    for (int c = 0; c < kColumns; ++c) others[i].sums[c] = from_lane_xor(whole.sums[c], lanes);
  }
  absorb(whole, others);
}

FM_DEVICE void merge_strip(const fm_merge_splits_args &args) {
  __shared__ Partial of_warps[kWarps][FM_MERGE_TEAM];
  const int team = thread_index() / FM_MERGE_TEAM, member = thread_index() % FM_MERGE_TEAM;
  const unsigned index = block_index() / args.strips;
  const Row row(args.target, index);
  const int column = (block_index() % args.strips * FM_MERGE_TEAM + member) * kColumns;
  Partial whole = args.target.columns % kColumns ? gather<false>(args, index, team, column)
                                                 : gather<true>(args, index, team, column);
  absorb_warp(whole);
  if (lane_index() < FM_MERGE_TEAM) of_warps[thread_index() / 32][member] = whole;
  sync_block();
  if (team) return;

  Partial others[kWarps - 1];
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) {
    const bool exists = warp * 32 / FM_MERGE_TEAM < args.target.count;
    others[warp - 1] = exists ? of_warps[warp][member] : empty();
  }
  absorb(whole, others);
  if (args.starts && (int(row.q) < args.starts[0] || int(row.q) >= args.starts[args.sequences]))
    return;
  store_out(args.target, row, whole, column, 1);
  if (column == 0) store_lse(args.target, row, whole);
  if (column == 0 && args.max_scores.data) *row.in<float>(args.max_scores) = whole.top;
}

}  // namespace fm::merge

extern "C" __global__ void __launch_bounds__(FM_MERGE_THREADS)
    fm_merge_splits(const __grid_constant__ fm_merge_splits_args args) {
  fm::merge::merge_strip(args);
}
