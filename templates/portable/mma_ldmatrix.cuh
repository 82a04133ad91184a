// mma.cuh from Turing on, where ldmatrix and mma have the layout of fragment.cuh.
#pragma once
#include "templates/portable/shared_tile.cuh"

namespace fm {

// Four 8 x 8 matrices. A left operand's go down and then across. A right operand's first two make
// the first block of the result.
struct LeftSquare {
  unsigned half2s[4];
};
using KeySquare = LeftSquare;
using ValueSquare = LeftSquare;

template <class Tile>
FM_DEVICE LeftSquare query_square(Tile tile, int row, int column) {
  LeftSquare square;
  int lane = lane_index();
  load_matrices(square.half2s, tile.at(lane % 16, lane / 16 * 8, row, column));
  return square;
}

using Weights = PackedFragment<config::kTileN>;

FM_DEVICE LeftSquare weight_square(const Weights &weights, int column) {
  const unsigned *half2s = weights.half2s + column / 4;
  return {{half2s[0], half2s[1], half2s[2], half2s[3]}};
}

template <class Tile>
FM_DEVICE KeySquare key_square(Tile tile, int row, int column) {
  KeySquare square;
  int lane = lane_index();
  load_matrices(square.half2s, tile.at(lane % 8 + lane / 16 * 8, lane & 8, row, column));
  return square;
}

template <class Tile>
FM_DEVICE ValueSquare value_square(Tile tile, int row, int column) {
  ValueSquare square;
  int lane = lane_index();
  load_transposed(square.half2s, tile.at(lane % 16, lane / 16 * 8, row, column));
  return square;
}

FM_DEVICE void add_scores(float *values, const LeftSquare &left, const KeySquare &right) {
#pragma unroll
  for (int block = 0; block < 2; ++block) {
    float *sums = values + block * kBlockValues;
    const unsigned *column = right.half2s + 2 * block;
    if constexpr (FM_ARCH >= 80) {
      mma_m16n8k16(sums, left.half2s, column);
    } else {
      mma_m16n8k8(sums, left.half2s, column);
      mma_m16n8k8(sums, left.half2s + 2, column + 1);
    }
  }
}

FM_DEVICE void add_output(float *values, const LeftSquare &left, const ValueSquare &right) {
  add_scores(values, left, right);
}

}  // namespace fm
