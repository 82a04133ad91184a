// Queries that are not stored in the kernel's dtype: their scales, and their conversion.
#pragma once
#include "templates/core/widen.cuh"
#include "templates/forward/epilogue.cuh"

namespace fm {

constexpr bool kConvertsQueries = FM_Q_STORED != 0 && !FM_FP8;

FM_DEVICE DotScales dot_scales(const fm_forward_args &args, const WarpTile &warp_tile) {
  DotScales scales;
#if FM_KV_STORED
  const fm_scales &of_q = args.q_scale;
  const fm_view tokens = {const_cast<float *>(of_q.data), of_q.batch_stride, of_q.head_stride,
                          of_q.row_stride};
  const float of_keys = head_scale(args.k_scale, warp_tile.b, key_head_of(args, warp_tile));
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const QueryRow row = warp_tile.own_row(args.problem, r);
    const float of_query = FM_Q_STORED ? head_scale(of_q, warp_tile.b, row.h) : 1.0f;
    if (r < kRowHeads) scales.heads[r] = args.problem.scale * of_query * of_keys;
    const bool has_own =
        FM_TOKEN_SCALES && of_q.per_token && row.q < warp_tile.rows(args.problem).end;
    scales.tokens[r] = has_own ? *row_address<float>(args.problem, tokens, warp_tile, row) : 1.0f;
  }
#endif
  return scales;
}

// As many elements of q as make a Vector in the kernel's dtype.
struct alignas(FM_Q_STORED == FM_STORED_F32 ? 16 : 8) StoredQueries {
#if FM_Q_STORED == FM_STORED_F32
  using Stored = unsigned;
#else
  using Stored = unsigned char;
#endif
  static constexpr int kCount = 8, kPerWord = 4 / sizeof(Stored);
  unsigned words[kCount / kPerWord];

  FM_DEVICE Vector converted() const {
    Vector vector = {};
#if FM_Q_STORED == FM_STORED_F32
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      vector.words[i] = pack_half2(float_of(words[2 * i]), float_of(words[2 * i + 1]));
    }
#elif FM_Q_STORED
    widen_bytes<FM_Q_STORED>(words[0], vector.words);
    widen_bytes<FM_Q_STORED>(words[1], vector.words + 2);
#endif
    return vector;
  }
};

// From `column` on, in one row of a warp tile. Whatever lies outside q is zero.
FM_DEVICE StoredQueries load_stored_queries(const fm_forward_args &args, const WarpTile &warp_tile,
                                            int row, int column) {
  using Stored = StoredQueries::Stored;
  StoredQueries loaded = {};
  const QueryRow query = warp_tile.query_row(args.problem, row);
  if (query.q >= warp_tile.rows(args.problem).end || column >= config::kHeadDim) return loaded;
  const Stored *from = row_address<const Stored>(args.problem, args.q, warp_tile, query);
  if (config::kHeadDim % loaded.kCount == 0 && (!config::kAnyLayout || args.q.vectors)) {
    return *reinterpret_cast<const StoredQueries *>(from + column);
  }
#pragma unroll
  for (int i = 0; i < loaded.kCount; ++i) {
    if (column + i >= config::kHeadDim) break;
    loaded.words[i / loaded.kPerWord] |= unsigned(from[(column + i) * args.q.column_stride])
                                         << i % loaded.kPerWord * 8;
  }
  return loaded;
}

// A warp converts kColumns columns of its warp tile, and hands each vector to store(row, column,
// vector), which counts columns from first_column.
template <int kColumns, class Store>
FM_DEVICE void convert_queries(const fm_forward_args &args, const WarpTile &warp_tile,
                               int first_column, Store store) {
  constexpr unsigned kVectors = kColumns / StoredQueries::kCount, kBatch = 4;
  constexpr unsigned kAll = FM_WARP_TILE_ROWS * kVectors;
#pragma unroll 1
  for (unsigned first = opaque(thread_index()) % 32; first < kAll; first += 32 * kBatch) {
    StoredQueries loaded[kBatch];
#pragma unroll
    for (unsigned i = 0; i < kBatch; ++i) {
      const unsigned at = smaller(first + 32 * i, kAll - 1);
      loaded[i] = load_stored_queries(args, warp_tile, at / kVectors,
                                      first_column + at % kVectors * StoredQueries::kCount);
    }
#pragma unroll
    for (unsigned i = 0; i < kBatch; ++i) {
      const unsigned at = first + 32 * i;
      if (at < kAll)
        store(at / kVectors, at % kVectors * StoredQueries::kCount, loaded[i].converted());
    }
  }
}

}  // namespace fm
