// Finishes a slab: adds the sink, normalises, and writes out and lse straight from registers.
#pragma once
#include "schedule.cuh"
#include "softmax.cuh"

namespace fm {

constexpr int kOutputBlocks = config::kValueDim / kBlockColumns;

template <class T>
FM_DEVICE T *row_address(const fm_view &view, const Slab &slab, int q) {
  return static_cast<T *>(view.data) + slab.b * view.batch_stride + slab.h * view.head_stride +
         q * view.row_stride;
}

// Brings the sink into lse, and returns the share of the row's weight that the keys keep.
FM_DEVICE float add_sink(const fm_forward_args &args, const Words &mod, const Slab &slab, int q,
                         float &lse) {
  if (!variant::kHasSink || !args.use_sink) return 1.0f;
  float sink = variant::sink(make_scope(args.problem, mod, slab.b, slab.h), q);
  if (sink == -infinity()) return 1.0f;
  float top = max_ignoring_nan(lse, sink);
  float keys = fast_exp2((lse - top) * kLog2E);
  float total = keys + fast_exp2((sink - top) * kLog2E);
  lse = multiply_add(fast_log2(total), kLn2, top);
  return keys * fast_reciprocal(total);
}

// Each thread of a quad comes with one pair from each of four blocks, and leaves with one block.
FM_DEVICE void transpose_quad(Vector &block) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    bool upper = quad_lane() & bit;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & bit) continue;
      unsigned &low = block.words[i], &high = block.words[i + bit];
      unsigned received = from_quad_xor(upper ? low : high, bit);
      low = upper ? received : low;
      high = upper ? high : received;
    }
  }
}

// Stores row r of a fragment, 16 bytes at a time. The whole warp must call it.
template <int kColumns>
FM_DEVICE void store_vectors(Vector *row, int blocks, bool inside, const Fragment<kColumns> &out,
                             int r, float scale) {
  constexpr int kBlocks =
      kColumns < config::kValueDim ? Fragment<kColumns>::kBlocks : kOutputBlocks;
  row += quad_lane();
#pragma unroll
  for (int first = 0; first < kBlocks; first += 4) {
    Vector block;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      int i = smaller(first + j, kBlocks - 1) * kBlockValues + 2 * r;
      block.words[j] = pack_pair(out.values[i] * scale, out.values[i + 1] * scale);
    }
    transpose_quad(block);
    if (inside && (first + 4 <= blocks || first + quad_lane() < blocks)) row[first] = block;
  }
}

template <int kColumns>
FM_DEVICE void store_elements(Element *row, long long stride, int columns,
                              const Fragment<kColumns> &out, int r, float scale) {
  row += lane_column() * stride;
#pragma unroll
  for (int i = 0; i < Fragment<kColumns>::kValues; ++i) {
    if (which_row(i) != r) continue;
    float value = out.values[i] * scale;
    if (column_step(i) + kBlockColumns <= columns || column_step(i) + lane_column() < columns) {
      *row = sizeof(Element) == sizeof(float) ? Element(value) : Element(pack_pair(value, value));
    }
    row += (i % 2 ? kBlockColumns - 1 : 1) * stride;
  }
}

// `out` holds the columns from first_column on.
template <int kColumns>
FM_DEVICE void store_slab(const fm_forward_args &args, const Words &mod, const Slab &slab,
                          const RowTotals &totals, const Fragment<kColumns> &out,
                          int first_column = 0) {
  int columns = smaller(config::kValueDim - first_column, kColumns);
  bool vectors = sizeof(Element) == 2 && config::kValueDim % kBlockColumns == 0 &&
                 (!config::kAnyLayout || args.out.vectors);
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    int q = slab.q + lane_row() + 8 * r;
    bool inside = q < args.problem.q_len;
    float sum = quad_sum(totals.sum[r]);
    float lse = multiply_add(fast_log2(sum), kLn2, totals.reference[r]);
    float scale = (sum == 0.0f ? 0.0f : fast_reciprocal(sum)) * add_sink(args, mod, slab, q, lse);
    if (inside && quad_lane() == 0 && args.lse.data) *row_address<float>(args.lse, slab, q) = lse;

    Element *row = row_address<Element>(args.out, slab, q) + first_column * args.out.column_stride;
    if (vectors) {
      store_vectors(reinterpret_cast<Vector *>(row), columns / kBlockColumns, inside, out, r,
                    scale);
    } else if (inside) {
      store_elements(row, args.out.column_stride, columns, out, r, scale);
    }
  }
}

// For a slab that visits no tile. It needs few registers, so that a producer warp can do it,
// and takes only what store_vectors() does.
FM_DEVICE void store_empty_slab(const fm_forward_args &args, const Words &mod, const Slab &slab) {
#pragma unroll 1
  for (int q = slab.q + lane_row(); q < smaller(slab.q + FM_SLAB_ROWS, args.problem.q_len);
       q += 8) {
    float lse = -infinity();
    float zero = 0.0f * add_sink(args, mod, slab, q, lse);  // NaN under a NaN or infinite sink
    if (quad_lane() == 0 && args.lse.data) *row_address<float>(args.lse, slab, q) = lse;
    unsigned pair = pack_pair(zero, zero);
    Vector *row = reinterpret_cast<Vector *>(row_address<Element>(args.out, slab, q));
#pragma unroll 1
    for (int block = quad_lane(); block < kOutputBlocks; block += 4) {
      row[block] = {{pair, pair, pair, pair}};
    }
  }
}

}  // namespace fm
