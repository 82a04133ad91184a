// squares.cuh from Turing on, where ldmatrix and mma have the layout of fragment.cuh.
#pragma once
#include "shared_tile.cuh"

namespace fm {

// Four 8 x 8 matrices. A left operand's go down and then across. A right operand's first two make
// the first block of the result.
struct LeftSquare {
  unsigned pairs[4];
};
using KeySquare = LeftSquare;
using ValueSquare = LeftSquare;

template <class Tile>
FM_DEVICE LeftSquare query_square(Tile tile, int row, int column) {
  LeftSquare square;
  load_matrices(square.pairs, tile.at(lane_index() % 16, lane_index() / 16 * 8, row, column));
  return square;
}

FM_DEVICE LeftSquare weight_square(const float *values) {
  return {{pack_pair(values[0], values[1]), pack_pair(values[2], values[3]),
           pack_pair(values[4], values[5]), pack_pair(values[6], values[7])}};
}

template <class Tile>
FM_DEVICE KeySquare key_square(Tile tile, int row, int column) {
  KeySquare square;
  int lane = lane_index();
  load_matrices(square.pairs, tile.at(lane % 8 + lane / 16 * 8, lane & 8, row, column));
  return square;
}

template <class Tile>
FM_DEVICE ValueSquare value_square(Tile tile, int row, int column) {
  ValueSquare square;
  load_transposed(square.pairs, tile.at(lane_index() % 16, lane_index() / 16 * 8, row, column));
  return square;
}

FM_DEVICE void add_scores(float *values, const LeftSquare &left, const KeySquare &right) {
#pragma unroll
  for (int block = 0; block < 2; ++block) {
    float *sums = values + block * kBlockValues;
    const unsigned *column = right.pairs + 2 * block;
    if constexpr (FM_ARCH >= 80) {
      mma_m16n8k16(sums, left.pairs, column);
    } else {
      mma_m16n8k8(sums, left.pairs, column);
      mma_m16n8k8(sums, left.pairs + 2, column + 1);
    }
  }
}

FM_DEVICE void add_output(float *values, const LeftSquare &left, const ValueSquare &right) {
  add_scores(values, left, right);
}

}  // namespace fm
