// Finishes a warp tile: adds the sink, normalises, and writes out and lse straight from registers.
#pragma once
#include "templates/core/dropout.cuh"
#include "templates/forward/softmax.cuh"
#include "templates/mask/tile_scheduler.cuh"

namespace fm {

template <class T>
FM_DEVICE T *row_address(const fm_problem &problem, const fm_view &view, const WarpTile &warp_tile,
                         int q) {
  return static_cast<T *>(view.data) + warp_tile.b * view.batch_stride +
         warp_tile.h * view.head_stride +
         (q + warp_tile.rows(problem).row_offset) * view.row_stride;
}

// What a kernel stores: a finished result, or one split's sums in f32.
#if FM_SPLITS
using Output = float;
#else
using Output = Element;
#endif

FM_DEVICE Output *output_row(const fm_forward_args &args, const WarpTile &warp_tile, int q) {
  return row_address<Output>(args.problem, args.out, warp_tile, q) +
         warp_tile.split * args.split_rows * config::kValueDim;
}

FM_DEVICE void store_weight(const fm_forward_args &args, const WarpTile &warp_tile, int q,
                            fm_row_weight weight) {
  if (quad_lane()) return;
  if (config::kMaxScores && !FM_SPLITS && args.max_scores.data) {
    *row_address<float>(args.problem, args.max_scores, warp_tile, q) = weight.top;
  }
  if (FM_SPLITS) {
    row_address<fm_row_weight>(args.problem, args.lse, warp_tile,
                               q)[warp_tile.split * args.split_rows] = weight;
  } else if (args.lse.data) {
    *row_address<float>(args.problem, args.lse, warp_tile, q) =
        multiply_add(fast_log2(weight.total), kLn2, weight.top);
  }
}

// Brings the sink into the weight, and returns what the keys' sums must be multiplied by. Without a
// softmax, the totals of a row's splits add up to 1, so that nothing is normalised.
FM_DEVICE float add_sink(const fm_forward_args &args, const Words &mod, const WarpTile &warp_tile,
                         int q, fm_row_weight &weight) {
  if (!variant::kHasSoftmax) weight = {0.0f, warp_tile.split ? 0.0f : 1.0f};
  if (!variant::kHasSink || !args.use_sink || warp_tile.split) return 1.0f;
  if (FM_RAGGED && q >= warp_tile.rows(args.problem).end) return 1.0f;
  float sink = variant::sink(make_scope(args.problem, mod, warp_tile, warp_tile.h), q);
  if (sink == -infinity()) return 1.0f;
  float top = max_ignoring_nan(weight.top, sink);
  float keys = fast_exp2((weight.top - top) * kLog2E);
  weight = {top, multiply_add(weight.total, keys, fast_exp2((sink - top) * kLog2E))};
  return keys;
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

// Normalises a row. A row of padding is zero, whatever was summed for it.
struct RowScale {
  float scale;
  bool is_padding;

  FM_DEVICE float operator()(float value) const { return is_padding ? 0.0f : value * scale; }
};

// Stores row r of a fragment, 16 bytes at a time. The whole warp must call it.
template <int kColumns, int kWidth = config::kValueDim>
FM_DEVICE void store_vectors(Vector *row, int blocks, bool inside, const Fragment<kColumns> &out,
                             int r, RowScale scale) {
  constexpr int kBlocks = (kColumns < kWidth ? kColumns : kWidth) / kBlockColumns;
  row += quad_lane();
#pragma unroll
  for (int first = 0; first < kBlocks; first += 4) {
    Vector block;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      int i = smaller(first + j, kBlocks - 1) * kBlockValues + 2 * r;
      block.words[j] = pack_half2(scale(out.values[i]), scale(out.values[i + 1]));
    }
    transpose_quad(block);
    if (inside && (first + 4 <= blocks || first + quad_lane() < blocks)) row[first] = block;
  }
}

template <int kColumns>
FM_DEVICE void store_elements(Output *row, long long stride, int columns,
                              const Fragment<kColumns> &out, int r, RowScale scale) {
  row += lane_column() * stride;
#pragma unroll
  for (int i = 0; i < Fragment<kColumns>::kValues; ++i) {
    if (which_row(i) != r) continue;
    float value = scale(out.values[i]);
    if (column_step(i) + kBlockColumns <= columns || column_step(i) + lane_column() < columns) {
      *row = sizeof(Output) == sizeof(float) ? Output(value) : Output(pack_half2(value, value));
    }
    row += (i % 2 ? kBlockColumns - 1 : 1) * stride;
  }
}

// `out` holds the columns from first_column on.
template <int kColumns>
FM_DEVICE void store_warp_tile(const fm_forward_args &args, const Words &mod,
                               const WarpTile &warp_tile, const RowTotals &totals,
                               const Fragment<kColumns> &out, int first_column = 0) {
  int columns = smaller(config::kValueDim - first_column, kColumns);
  bool vectors = sizeof(Output) == 2 && config::kValueDim % kBlockColumns == 0 &&
                 (!config::kAnyLayout || args.out.vectors);
  Extent queries = warp_tile.rows(args.problem);
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    int q = warp_tile.row + lane_row() + 8 * r;
    bool inside = q < queries.stop, is_padding = FM_RAGGED && q >= queries.end;
    float sum = quad_sum(totals.sum[r]);
    fm_row_weight weight = {totals.reference[r], is_padding ? 0.0f : sum};
    if (weight.total == 0.0f) weight.top = -infinity();
    float factor = add_sink(args, mod, warp_tile, q, weight) * kept_scale(args.dropout);
    if (config::kMaxScores) factor *= totals.shift[r];
    if (!FM_SPLITS) factor *= weight.total == 0.0f ? 0.0f : fast_reciprocal(weight.total);
    RowScale scale = {factor, is_padding};
    if (inside) store_weight(args, warp_tile, q, weight);

    Output *row = output_row(args, warp_tile, q) + first_column * args.out.column_stride;
    if (vectors) {
      store_vectors(reinterpret_cast<Vector *>(row), columns / kBlockColumns, inside, out, r,
                    scale);
    } else if (inside) {
      store_elements(row, FM_SPLITS ? 1 : args.out.column_stride, columns, out, r, scale);
    }
  }
}

// For a warp tile that visits no tile. It needs few registers, so that a producer warp can do it,
// and takes only what store_vectors() does.
FM_DEVICE void store_empty_warp_tile(const fm_forward_args &args, const Words &mod,
                                     const WarpTile &warp_tile) {
  int stop = smaller(warp_tile.row + FM_WARP_TILE_ROWS, warp_tile.rows(args.problem).stop);
#pragma unroll 1
  for (int q = warp_tile.row + lane_row(); q < stop; q += 8) {
    fm_row_weight weight = {-infinity(), 0.0f};
    float zero =
        0.0f * add_sink(args, mod, warp_tile, q, weight) * weight.total;  // or a sink's NaN
    store_weight(args, warp_tile, q, weight);
    if (FM_SPLITS && weight.top == -infinity()) continue;
    unsigned word = FM_SPLITS ? bits_of(zero) : pack_half2(zero, zero);
    Vector *row = reinterpret_cast<Vector *>(output_row(args, warp_tile, q));
#pragma unroll 1
    for (int i = quad_lane(); i < config::kValueDim * sizeof(Output) / sizeof(Vector); i += 4) {
      row[i] = {{word, word, word, word}};
    }
  }
}

}  // namespace fm
