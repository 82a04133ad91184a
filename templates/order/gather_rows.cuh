// Copies q, k, v and dout into an ordered kernel's slots, for a backward kernel that reads by TMA.
#pragma once
#include "templates/core/common.cuh"

#include "templates/abi/order_arguments.h"

namespace fm {

// A thread starts all of its loads before it stores any. Rows past the end repeat the last.
template <int kWidth>
FM_DEVICE void gather_rows(const fm_gathered_tensor &tensor) {
  constexpr unsigned kVectors = (kWidth + kVectorElements - 1) / kVectorElements;
  constexpr unsigned kRounds = (FM_GATHER_ROWS * kVectors - 1) / FM_ORDER_THREADS + 1;
  const fm_view &view = tensor.from;
  const unsigned blocks = (tensor.length + FM_GATHER_ROWS - 1) / FM_GATHER_ROWS;
  const unsigned index = block_index() - tensor.first_block, stream = index / blocks;
  const unsigned first = index % blocks * FM_GATHER_ROWS, b = stream / tensor.heads;
  const unsigned rows = smaller<unsigned>(tensor.length - first, FM_GATHER_ROWS);
  const int *tokens = tensor.table + (long long)b * tensor.table_stride + first;
  const Element *from = static_cast<const Element *>(view.data) + b * view.batch_stride +
                        stream % tensor.heads * view.head_stride;
  Element *to = static_cast<Element *>(tensor.to) +
                ((unsigned long long)stream * tensor.length + first) * kWidth;
  if (kWidth % kVectorElements || !view.vectors) {
    for (unsigned i = thread_index(); i < rows * kWidth; i += FM_ORDER_THREADS) {
      to[i] = from[tokens[i / kWidth] * view.row_stride + i % kWidth * view.column_stride];
    }
    return;
  }
  Vector vectors[kRounds];
#pragma unroll
  for (unsigned round = 0; round < kRounds; ++round) {
    const unsigned i = round * FM_ORDER_THREADS + thread_index();
    const Element *row = from + tokens[smaller(i / kVectors, rows - 1)] * view.row_stride;
    vectors[round] = reinterpret_cast<const Vector *>(row)[i % kVectors];
  }
#pragma unroll
  for (unsigned round = 0; round < kRounds; ++round) {
    const unsigned i = round * FM_ORDER_THREADS + thread_index();
    if (i < rows * kVectors) reinterpret_cast<Vector *>(to)[i] = vectors[round];
  }
}

}  // namespace fm

extern "C" __global__ void __launch_bounds__(FM_ORDER_THREADS, 2)
    fm_gather_rows(const __grid_constant__ fm_gather_args args, const __grid_constant__ fm::Words) {
  using namespace fm;
  wait_for_previous_kernel();
  let_next_kernel_start();
  int which = 3;
  while (block_index() < args.tensors[which].first_block) --which;
  if (which < 2) {
    gather_rows<config::kHeadDim>(args.tensors[which]);
  } else {
    gather_rows<config::kValueDim>(args.tensors[which]);
  }
}
