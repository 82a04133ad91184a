// mma.cuh for Volta, whose mma is four separate products of 8 x 8 x 4.
//
// Lane bits 2 and 3 say which product a thread takes part in. Here bit 2 picks half of a product's
// columns and bit 3 half of its rows, in an order that leaves the sums as fragment.cuh has them.
#pragma once
#include "templates/portable/shared_tile.cuh"

namespace fm {

// A whole row of an operand, or for values a quarter of four rows: two pairs for each of four
// steps.
struct OperandA {
  unsigned half2s[8];
};
using OperandB = OperandA;

// Which of its quad's two rows a thread supplies.
FM_DEVICE int supplied_row() { return quad_lane() % 2; }

template <class Tile>
FM_DEVICE OperandA load_row(Tile tile, int own_row, int row, int column) {
  OperandA operand;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    Vector vector = in_shared<Vector>(tile.at(own_row, 0, row, column + 8 * half));
#pragma unroll
    for (int i = 0; i < 4; ++i) operand.half2s[4 * half + i] = vector.words[i];
  }
  return operand;
}

template <class Tile>
FM_DEVICE OperandA load_a(Tile tile, int row, int column) {
  return load_row(tile, lane_row() + 8 * supplied_row(), row, column);
}

template <class Tile>
FM_DEVICE OperandB load_b_transposed(Tile tile, int row, int column) {
  return load_row(tile, lane_index() % 8 + lane_index() / 16 * 8, row, column);
}

using Weights = PackedFragment<config::kTileN>;

// Gathers a row from the quad. In each block, the four keys that this half of the quad held come
// first.
FM_DEVICE OperandA weights_as_a(const Weights &weights, int column) {
  OperandA operand;
#pragma unroll
  for (int block = 0; block < 2; ++block) {
    const unsigned *own = weights.half2s + column / 4 + 2 * block;
    unsigned *half2s = operand.half2s + 4 * block;
    unsigned upper = own[0], lower = own[1];
    unsigned received = from_quad_xor(supplied_row() ? upper : lower, 1);
    half2s[0] = supplied_row() ? received : upper;
    half2s[1] = supplied_row() ? lower : received;
    half2s[2] = from_quad_xor(half2s[0], 2);
    half2s[3] = from_quad_xor(half2s[1], 2);
  }
  return operand;
}

// Takes the keys in weights_as_a()'s order.
template <class Tile>
FM_DEVICE OperandB load_b(Tile tile, int row, int column) {
  struct alignas(8) Quarter {
    unsigned first, second;
  };
  OperandB operand;
  int lane = lane_index();
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    Quarter quarter = in_shared<Quarter>(
        tile.at(lane % 8 ^ step % 2 * 4, lane / 16 * 8 + (lane & 4), row + step / 2 * 8, column));
    operand.half2s[2 * step] = quarter.first;
    operand.half2s[2 * step + 1] = quarter.second;
  }
  return operand;
}

FM_DEVICE void mma_transposed(float *values, const OperandA &left, const OperandB &right) {
#pragma unroll
  for (int i = 0; i < 8; i += 2) mma_m8n8k4_column(values, left.half2s + i, right.half2s + i);
}

FM_DEVICE void mma(float *values, const OperandA &left, const OperandB &right) {
#pragma unroll
  for (int i = 0; i < 8; i += 2) mma_m8n8k4_row(values, left.half2s + i, right.half2s + i);
}

}  // namespace fm
