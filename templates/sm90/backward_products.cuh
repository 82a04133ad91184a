// The five matrix products of a backward step, as one consumer warpgroup starts its share of them.
// Rows are keys and columns are queries, except in dQ.
#pragma once
#include "templates/backward/softmax_grad.cuh"
#include "templates/sm90/backward_storage.cuh"
#include "templates/sm90/wgmma.cuh"

namespace fm {

using DqFragment = Fragment<kOwnQueryColumns>;
using DkFragment = Fragment<kOwnHeadColumns>;
using DvFragment = Fragment<kOwnValueColumns>;

constexpr int kWgmmaDepth = 16;
constexpr int kRowBytes = KeyTile::kRowBytes;

// S = K . Q, or dP = V . dO.
template <int kWidth, int kStep>
FM_DEVICE void start_score_product(WarpScores &results,
                                   const Panels<kTileKeys, kWidth, 2, kStep> &rows,
                                   const Panels<kTileQueries, kWidth> &columns, int group) {
  MatrixDescriptor left(shared_address(&rows) + !kSharesKeys * group * 64 * kRowBytes, 0);
  MatrixDescriptor right(shared_address(&columns) + kSharesKeys * group * 32 * kRowBytes, 0);
  WarpScores fresh;
  wgmma_begin();
#pragma unroll
  for (int k = 0; k < kWidth; k += kWgmmaDepth) {
    wgmma(fresh, left.at(rows.column_offset(k)), right.at(columns.column_offset(k)), k > 0);
  }
  wgmma_commit();
  results = fresh;
}

// dV += P . dO, or dK += dS . Q. Consumers that share their keys read the stored copy of the left
// operand. The caller commits.
template <int kColumns, class Tile>
FM_DEVICE void start_key_product(Fragment<kColumns> &results, PackedScores &own,
                                 const ScoreTile &stored, const Tile &tile, int group,
                                 bool accumulate) {
  MatrixDescriptor left(shared_address(&stored), 0);
  MatrixDescriptor right(
      shared_address(&tile) + kSharesKeys * group * Tile::column_offset(kColumns),
      Tile::kPanelBytes);
  if constexpr (!kSharesKeys) pin(own);
  wgmma_begin();
#pragma unroll
  for (int k = 0; k < kTileQueries; k += kWgmmaDepth) {
    if constexpr (kSharesKeys) {
      wgmma<false, true>(results, left.at(ScoreTile::column_offset(k)), right.at(k * kRowBytes),
                         k > 0 || accumulate);
    } else {
      wgmma<true>(results, own.half2s + k / 4, right.at(k * kRowBytes), k > 0 || accumulate);
    }
  }
}

// dQ = dS . K, summed over the keys of both consumers, from a byte of K's rows on.
template <int kColumns>
FM_DEVICE void start_query_product(Fragment<kColumns> &dq, const ScoreTile &ds, const KeyTile &keys,
                                   unsigned column_offset, int group) {
  MatrixDescriptor left(shared_address(&ds) + !kSharesQueries * group * ScoreTile::kPanelBytes, 0);
  MatrixDescriptor right(shared_address(&keys) + column_offset, KeyTile::kPanelBytes);
  Fragment<kColumns> fresh;
  wgmma_begin();
#pragma unroll
  for (int k = 0; k < kTileKeys; k += kWgmmaDepth) {
    wgmma<true, true>(fresh, left.at(k * kRowBytes), right.at(k * kRowBytes), k > 0);
  }
  wgmma_commit();
  dq = fresh;
}

FM_DEVICE WarpScores unpack(const PackedScores &packed) {
  WarpScores scores;
#pragma unroll
  for (int i = 0; i < scores.kValues; ++i) {
    scores.values[i] = widen(Element(packed.half2s[i / 2] >> i % 2 * 16));
  }
  return scores;
}

// Writes a warp's part of P or dS, swizzled as wgmma reads it.
FM_DEVICE void store_scores(ScoreTile &tile, const PackedScores &scores, unsigned warp) {
  unsigned lane = opaque(thread_index()) % 32;
  unsigned row = warp % kKeyWarpTiles * FM_WARP_TILE_ROWS + lane % 16;
  unsigned swizzle = (lane / 16 ^ kSharesKeys * int(warp / 4) * 4 ^ row % 8) * 16;
#pragma unroll
  for (int k = 0; k < kWarpQueries; k += kWgmmaDepth) {
    unsigned offset = ScoreTile::column_offset(k);
    store_matrices(shared_address(&tile) + row * kRowBytes + (offset % kRowBytes ^ swizzle) +
                       offset / kRowBytes * kRowBytes,
                   scores.half2s + k / 4);
  }
}

}  // namespace fm
