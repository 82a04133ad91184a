// mma.cuh for f32 from Ampere on, as three TF32 products.
//
// A tensor core reads the first 11 bits of a float's significand: its high part. The rest is its
// low part, and a . b is high . high + high . low + low . high to within 2^-20 of each term.
#pragma once
#include "templates/portable/shared_tile.cuh"

namespace fm {

// Eight 8 x 4 matrices, four for each half of the terms. They are ordered as in mma_ldmatrix.cuh.
struct OperandA {
  unsigned high[kMmaValues], low[kMmaValues];

  // Rounding to nearest could overflow, or turn a NaN into zero.
  FM_DEVICE OperandA &split() {
#pragma unroll
    for (int i = 0; i < kMmaValues; ++i) {
      low[i] = bits_of(float_of(high[i]) - float_of(high[i] & 0xffffe000u));
    }
    return *this;
  }
};
using OperandB = OperandA;

template <class Tile>
FM_DEVICE OperandA load_halves(Tile tile, int own_row, int own_column, int row, int column) {
  OperandA operand;
  load_matrices(operand.high, tile.at(own_row, own_column, row, column));
  load_matrices(operand.high + 4, tile.at(own_row, own_column, row, column + 8));
  return operand.split();
}

template <class Tile>
FM_DEVICE OperandA load_a(Tile tile, int row, int column) {
  return load_halves(tile, lane_index() % 16, lane_index() / 16 * 4, row, column);
}

template <class Tile>
FM_DEVICE OperandB load_b_transposed(Tile tile, int row, int column) {
  int lane = lane_index();
  return load_halves(tile, lane % 8 + lane / 16 * 8, (lane & 8) / 2, row, column);
}

struct Weights {
  Scores exact;
  FM_DEVICE void pack(const Scores &scores) { exact = scores; }
};

// The even keys of each block come first, so that every weight stays in its thread.
FM_DEVICE OperandA weights_as_a(const Weights &weights, int column) {
  const float *values = weights.exact.values + column / kMmaSize * kMmaValues;
  OperandA operand;
#pragma unroll
  for (int i = 0; i < kMmaValues; ++i) {
    operand.high[i / kBlockValues * 4 + i % 2 * 2 + which_row(i)] = bits_of(values[i]);
  }
  return operand.split();
}

// Takes the keys in weights_as_a()'s order.
template <class Tile>
FM_DEVICE OperandB load_b(Tile tile, int row, int column) {
  sync_warp();  // or ptxas loads so far ahead that it spills
  OperandB operand;
#pragma unroll
  for (int i = 0; i < kMmaValues; ++i) {
    operand.high[i] = in_shared<unsigned>(
        tile.at(lane_column() + i % 2, lane_row(), row + i / 4 * 8, column + i / 2 % 2 * 8));
  }
  return operand.split();
}

// Tensor cores round their sums toward zero, and over a long sum that error would pile up. So they
// start from zero here, take the small terms first, and leave the addition to `c` to the FMA units.
FM_DEVICE void mma(float *c, const OperandA &a, const OperandB &b) {
#pragma unroll
  for (int block = 0; block < 2; ++block) {
    float sums[kBlockValues] = {};
    auto add = [&](const unsigned *left, const unsigned *right) {
      mma_m16n8k8_tf32(sums, left, right + 2 * block);
      mma_m16n8k8_tf32(sums, left + 4, right + 2 * block + 4);
    };
    add(a.low, b.high);
    add(a.high, b.low);
    // An infinity's low part is NaN. The high parts alone then decide the result.
#pragma unroll
    for (float &sum : sums) sum = max_ignoring_nan(sum, -0x1.fffffep127f);
    add(a.high, b.high);
#pragma unroll
    for (int i = 0; i < kBlockValues; ++i) c[block * kBlockValues + i] += sums[i];
  }
}

FM_DEVICE void mma_transposed(float *c, const OperandA &a, const OperandB &b) { mma(c, a, b); }

}  // namespace fm
