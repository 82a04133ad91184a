// mma.cuh for f32 before Ampere, on the FMA units.
#pragma once
#include "templates/portable/shared_tile.cuh"

namespace fm {

template <int kCount>
struct alignas(kCount * sizeof(float)) Floats {
  float values[kCount];
};

// A thread's two rows.
struct OperandA {
  Floats<4> rows[2][kMmaSize / 4];
};

// Right operands stay in shared memory until they are used.
template <class Tile>
struct OperandB {
  Tile tile;
  int row, column;
};

template <class Tile>
FM_DEVICE OperandA load_a(Tile tile, int row, int column) {
  OperandA operand;
#pragma unroll
  for (int i = 0; i < 2 * kMmaSize / 4; ++i) {
    operand.rows[i % 2][i / 2] =
        in_shared<Floats<4>>(tile.at(lane_row(), 0, row + i % 2 * 8, column + i / 2 * 4));
  }
  return operand;
}

struct Weights {
  Scores exact;
  FM_DEVICE void pack(const Scores &scores) { exact = scores; }
};

// Part p of a row holds the weights of the thread whose quad_lane() differs by p.
FM_DEVICE OperandA weights_as_a(const Weights &weights, int column) {
  const float *values = weights.exact.values + column / kMmaSize * kMmaValues;
  OperandA operand;
#pragma unroll
  for (int i = 0; i < kMmaValues; ++i) {
    Floats<4> *parts = operand.rows[which_row(i)];
    int place = i / kBlockValues * 2 + i % 2;
    parts[0].values[place] = values[i];
    parts[1].values[place] = from_quad_xor(values[i], 1);
    parts[2].values[place] = from_quad_xor(values[i], 2);
    parts[3].values[place] = from_quad_xor(parts[1].values[place], 2);
  }
  return operand;
}

template <class Tile>
FM_DEVICE OperandB<Tile> load_b_transposed(Tile tile, int row, int column) {
  return {tile, row, column};
}

template <class Tile>
FM_DEVICE OperandB<Tile> load_b(Tile tile, int row, int column) {
  return {tile, row, column};
}

template <class Tile>
FM_DEVICE void mma_transposed(float *values, const OperandA &left, const OperandB<Tile> &right) {
#pragma unroll
  for (int i = 0; i < kMmaValues; ++i) {
    float sum = 0.0f;  // short sums lose fewer digits
#pragma unroll
    for (int part = 0; part < kMmaSize / 4; ++part) {
      Floats<4> key = in_shared<Floats<4>>(
          right.tile.at(lane_column(), 0, right.row + column_step(i), right.column + 4 * part));
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        sum = multiply_add(left.rows[which_row(i)][part].values[k], key.values[k], sum);
      }
    }
    values[i] += sum;
  }
}

template <class Tile>
FM_DEVICE void mma(float *values, const OperandA &left, const OperandB<Tile> &right) {
  float sums[kMmaValues] = {};
#pragma unroll
  for (int k = 0; k < kMmaSize; ++k) {
    int part = k / 4, place = k % 4;
#pragma unroll
    for (int block = 0; block < 2; ++block) {
      Floats<2> pair = in_shared<Floats<2>>(right.tile.at(
          lane_column() ^ 2 * part, lane_column(),
          right.row + place / 2 * kBlockColumns + place % 2, right.column + block * kBlockColumns));
#pragma unroll
      for (int i = 0; i < kBlockValues; ++i) {
        float &sum = sums[block * kBlockValues + i];
        sum = multiply_add(left.rows[which_row(i)][part].values[place], pair.values[i % 2], sum);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kMmaValues; ++i) values[i] += sums[i];
}

}  // namespace fm
