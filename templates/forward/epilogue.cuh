// Finishes a warp tile: adds the sink, normalises, and writes out and lse straight from registers.
#pragma once
#include "templates/core/dropout.cuh"
#include "templates/core/scales.cuh"
#include "templates/forward/softmax.cuh"
#include "templates/mask/tile_scheduler.cuh"

namespace fm {

// Whether V's scales for each token go into the weights, and not into V as it is widened.
constexpr bool kScalesWeights = FM_TOKEN_SCALES && (FM_LATENT || FM_KEY_WARPS > 0);

// Whether a row's `shift` may be other than 1.
constexpr bool kShiftsOutput = config::kMaxScores || kScalesWeights;

template <class T>
FM_DEVICE T *row_address(const fm_problem &problem, const fm_view &view, const WarpTile &warp_tile,
                         QueryRow row) {
  return static_cast<T *>(view.data) + warp_tile.b * view.batch_stride + row.h * view.head_stride +
         warp_tile.rows(problem).row(row.q) * view.row_stride;
}

FM_DEVICE int key_head_of(const fm_forward_args &args, const WarpTile &warp_tile) {
  return unsigned(warp_tile.h) / args.schedule.group;
}

FM_DEVICE void store_weight(const fm_forward_args &args, const WarpTile &warp_tile, QueryRow row,
                            fm_row_weight weight) {
  if (quad_lane()) return;
  if (config::kMaxScores && args.max_scores.data) {
    *row_address<float>(args.problem, args.max_scores, warp_tile, row) = weight.top;
  }
  if (!args.lse.data) return;
  *row_address<float>(args.problem, args.lse, warp_tile, row) =
      multiply_add(fast_log2(weight.total), kLn2, weight.top);
}

// Brings the sink into the weight, and returns what the keys' sums must be multiplied by. Without a
// softmax, the totals of a row's splits add up to 1, so that nothing is normalised.
FM_DEVICE float add_sink(const fm_forward_args &args, const Words &mod, const WarpTile &warp_tile,
                         QueryRow row, fm_row_weight &weight) {
  if (!variant::kHasSoftmax) weight = {0.0f, warp_tile.split ? 0.0f : 1.0f};
  if (!variant::kHasSink || !args.use_sink || warp_tile.split) return 1.0f;
  if (FM_RAGGED && row.q >= warp_tile.rows(args.problem).end) return 1.0f;
  float sink = variant::sink(make_scope(args.problem, mod, warp_tile, row.h), row.q);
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

#if FM_SPLITS
// Leaves a row's sums over a part of its keys in the workspace, for the merge.
template <int kColumns>
FM_DEVICE void store_partial(const fm_stream_k &stream_k, unsigned long long row,
                             fm_row_weight weight, const Fragment<kColumns> &out, int r,
                             float factor, int first_column) {
  struct alignas(8) Pair {
    float first, second;
  };
  constexpr int kPitch = FM_PARTIAL_PITCH(config::kValueDim);
  if (!quad_lane()) stream_k.weights[row] = weight;
  float *sums = stream_k.sums + row * kPitch + first_column + lane_column();
#pragma unroll
  for (int i = 2 * r; i < out.kValues; i += kBlockValues) {
    if (kPitch % kColumns && first_column + column_step(i) >= kPitch) break;
    *reinterpret_cast<Pair *>(sums + column_step(i)) = {out.values[i] * factor,
                                                        out.values[i + 1] * factor};
  }
}
#endif

// `out` holds the columns from first_column on.
template <int kColumns>
FM_DEVICE void store_warp_tile(const fm_forward_args &args, const Words &mod,
                               const WarpTile &warp_tile, const RowTotals &totals,
                               const Fragment<kColumns> &out, int first_column = 0) {
  int columns = smaller(config::kValueDim - first_column, kColumns);
  bool vectors = sizeof(Output) == 2 && config::kValueDim % kBlockColumns == 0 &&
                 (!config::kAnyLayout || args.out.vectors);
  Extent queries = warp_tile.rows(args.problem);
  const float value_scale =
      FM_KV_STORED ? head_scale(args.v_scale, warp_tile.b, key_head_of(args, warp_tile)) : 1.0f;
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    QueryRow row = warp_tile.own_row(args.problem, r);
    bool inside = row.q < queries.stop, is_padding = FM_RAGGED && row.q >= queries.end;
    float sum = quad_sum(totals.sum[r]);
    fm_row_weight weight = {totals.reference[r], is_padding ? 0.0f : sum};
    if (weight.total == 0.0f) weight.top = -infinity();
    float factor =
        add_sink(args, mod, warp_tile, row, weight) * kept_scale(args.dropout) * value_scale;
    if (kShiftsOutput) factor *= totals.shift[r];
#if FM_SPLITS
    if (warp_tile.partial_queries) {
      unsigned at = warp_tile.partial_row + unsigned(row.h) * warp_tile.partial_queries + row.q;
      if (row.q < queries.end)
        store_partial(args.stream_k, at, weight, out, r, factor, first_column);
      continue;
    }
#endif
    factor *= weight.total == 0.0f ? 0.0f : fast_reciprocal(weight.total);
    RowScale scale = {factor, is_padding};
    if (inside) store_weight(args, warp_tile, row, weight);

    Output *to = row_address<Output>(args.problem, args.out, warp_tile, row) +
                 first_column * args.out.column_stride;
    if (vectors) {
      store_vectors(reinterpret_cast<Vector *>(to), columns / kBlockColumns, inside, out, r, scale);
    } else if (inside) {
      store_elements(to, args.out.column_stride, columns, out, r, scale);
    }
  }
}

// For a warp tile that visits no tile. It needs few registers, so that a producer warp can do it,
// and takes only what store_vectors() does.
FM_DEVICE void store_empty_warp_tile(const fm_forward_args &args, const Words &mod,
                                     const WarpTile &warp_tile) {
#pragma unroll 1
  for (int r = 0; r < 2; ++r) {
    QueryRow row = warp_tile.own_row(args.problem, r);
    if (row.q >= warp_tile.rows(args.problem).stop) continue;
    fm_row_weight weight = {-infinity(), 0.0f};
    float zero =
        0.0f * add_sink(args, mod, warp_tile, row, weight) * weight.total;  // or a sink's NaN
    store_weight(args, warp_tile, row, weight);
    unsigned word = sizeof(Output) == 2 ? pack_half2(zero, zero) : bits_of(zero);
    Vector *to =
        reinterpret_cast<Vector *>(row_address<Output>(args.problem, args.out, warp_tile, row));
#pragma unroll 1
    for (int i = quad_lane(); i < config::kValueDim / int(sizeof(Vector) / sizeof(Output));
         i += 4) {
      to[i] = {{word, word, word, word}};
    }
  }
}

}  // namespace fm
