// One warp's two products in the decode kernel. It widens an 8-bit cache in its registers.
//
// ldmatrix moves 16 bits at a time, so it deals out bytes in another order than mma expects. The
// order within a sum does not matter if Q has the same, and the output's columns are put right
// when the warps' results are joined.
#pragma once
#include "templates/sm90/forward_storage.cuh"

namespace fm {

constexpr bool kHasBytes = sizeof(CacheElement) == 1;
constexpr int kDepth = 16;                               // of one product
constexpr int kLoadColumns = 32 / sizeof(CacheElement);  // that one ldmatrix reads of 16 keys

FM_DEVICE constexpr int loaded_columns(int columns) {
  return (columns + kLoadColumns - 1) / kLoadColumns * kLoadColumns;
}

using WarpQueries = PackedFragment<loaded_columns(config::kHeadDim)>;
using WarpOutput = Fragment<loaded_columns(config::kValueDim)>;

// Of the vector that lies `vectors` after a column.
template <class Tile>
FM_DEVICE unsigned address_in(const Tile &tile, unsigned row, int column, unsigned vectors) {
  const unsigned own = row * Tile::kRowBytes + (vectors ^ row % 8) * unsigned(sizeof(Vector));
  const unsigned offset = Tile::column_offset(column), in_row = offset % Tile::kRowBytes;
  return shared_address(&tile) + (own ^ in_row) + (offset - in_row);
}

FM_DEVICE void load_warp_queries(const QueryTile &tile, WarpQueries &queries) {
#pragma unroll
  for (int k = 0; k < loaded_columns(config::kHeadDim); k += kDepth) {
    unsigned *left = queries.half2s + k / 4;
    if constexpr (kHasBytes) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        // Volatile, since words that are loaded in pairs would be moved into mma's order for every
        // tile.
        const unsigned four =
            address_in(tile, lane_row() + i % 2 * 8, k, quad_lane() / 2) + quad_lane() % 2 * 8;
        left[i] = in_shared<volatile unsigned>(four + i / 2 * 4);
      }
    } else {
      load_matrices(left, address_in(tile, lane_index() % 16, k, lane_index() / 16));
    }
  }
}

// Q.K for the tile's keys from `first` on. V may be in f16 beside a bf16 q, but K cannot, since q
// may lie outside the range of f16.
FM_DEVICE Scores find_scores(const WarpQueries &queries, const KeyTile &tile, int first) {
  const unsigned row = first + lane_index() % 8 + lane_index() / 16 * 8;
  Scores scores = {};
#pragma unroll
  for (int k = 0; k < config::kHeadDim; k += kLoadColumns) {
#pragma unroll
    for (int key = 0; key < kScoreColumns; key += 16) {
      unsigned words[4];
      load_matrices(words, address_in(tile, row, k, lane_index() / 8 % 2) + key * tile.kRowBytes);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float *block = scores.values + key / 2 + i / 2 * kBlockValues;
        if constexpr (kHasBytes) {
          unsigned wide[2];
          widen_bytes<FM_KV_STORED, false, config::kBfloat16>(words[i], wide);
          mma_m16n8k16(block, queries.half2s + (k + i % 2 * kDepth) / 4, wide);
        } else if (i % 2 == 0) {
          mma_m16n8k16(block, queries.half2s + k / 4, words + i);
        }
      }
    }
  }
  return scores;
}

// out += weights . V. From bytes, each two blocks of `out` get the even and the odd columns of 16.
FM_DEVICE void add_values(const PackedFragment<kScoreColumns> &weights, const ValueTile &tile,
                          int first, WarpOutput &out) {
  const unsigned row = first + lane_index() % 16;
#pragma unroll
  for (int key = 0; key < kScoreColumns; key += kDepth) {
    const unsigned *left = weights.half2s + key / 4;
#pragma unroll
    for (int column = 0; column < config::kValueDim; column += kLoadColumns) {
      unsigned words[4];
      load_transposed(words,
                      address_in(tile, row, column, lane_index() / 16) + key * tile.kRowBytes);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        float *block = out.values + (column + i * kLoadColumns / 4) / 2;
        if constexpr (kHasBytes) {
          unsigned even[2], odd[2];
          widen_interleaved<FM_KV_STORED>(words[i], even[0], odd[0]);
          widen_interleaved<FM_KV_STORED>(words[i + 1], even[1], odd[1]);
          mma_m16n8k16<config::kBfloat16Operands>(block, left, even);
          mma_m16n8k16<config::kBfloat16Operands>(block + kBlockValues, left, odd);
        } else {
          mma_m16n8k16(block, left, words + i);
        }
      }
    }
  }
}

}  // namespace fm
