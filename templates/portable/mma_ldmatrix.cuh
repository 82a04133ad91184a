// mma.cuh from Turing on, where ldmatrix and mma have the layout of fragment.cuh.
#pragma once
#include "templates/portable/shared_tile.cuh"

namespace fm {

// Four 8 x 8 matrices. A left operand's go down and then across. A right operand's first two make
// the first block of the result.
struct OperandA {
  unsigned half2s[4];
};
using OperandB = OperandA;

template <class Tile>
FM_DEVICE OperandA load_a(Tile tile, int row, int column) {
  OperandA operand;
  int lane = lane_index();
  load_matrices(operand.half2s, tile.at(lane % 16, lane / 16 * 8, row, column));
  return operand;
}

using Weights = PackedFragment<config::kTileN>;

FM_DEVICE OperandA weights_as_a(const Weights &weights, int column) {
  const unsigned *half2s = weights.half2s + column / 4;
  return {{half2s[0], half2s[1], half2s[2], half2s[3]}};
}

template <class Tile>
FM_DEVICE OperandB load_b_transposed(Tile tile, int row, int column) {
  OperandB operand;
  int lane = lane_index();
  load_matrices(operand.half2s, tile.at(lane % 8 + lane / 16 * 8, lane & 8, row, column));
  return operand;
}

template <class Tile>
FM_DEVICE OperandB load_b(Tile tile, int row, int column) {
  OperandB operand;
  int lane = lane_index();
  load_transposed(operand.half2s, tile.at(lane % 16, lane / 16 * 8, row, column));
  return operand;
}

FM_DEVICE void mma_transposed(float *values, const OperandA &left, const OperandB &right) {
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

FM_DEVICE void mma(float *values, const OperandA &left, const OperandB &right) {
  mma_transposed(values, left, right);
}

}  // namespace fm
