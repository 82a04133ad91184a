// The portable backward kernel's matrix products, between tiles in shared memory.
#pragma once
#include "templates/backward/softmax_grad.cuh"
#include "templates/portable/loader.cuh"
#include "templates/portable/mma.cuh"

namespace fm {

constexpr int kWarps = config::kThreads / 32;

// Along the summed dimension. One f32 mma already takes many instructions.
constexpr int kUnrolledMmas = sizeof(Element) == 2 ? 16 : FM_ARCH >= 80 ? 2 : 1;

using ScoreTile = SharedTile<kTileQueries>;  // of P or dS, with a row for each key

// A warp's warp tile of keys against its queries: K . Q, or V . dO.
template <class Tile>
FM_DEVICE WarpScores multiply_rows(Tile keys, Tile queries) {
  WarpScores products = {};
#pragma unroll kUnrolledMmas
  for (int k = 0; k < Tile::kColumns; k += kMmaSize) {
    OperandA left = load_a(keys, 0, k);
#pragma unroll
    for (int query = 0; query < kWarpQueries; query += kMmaSize) {
      mma_transposed(products.values + query / kMmaSize * kMmaValues, left,
                     load_b_transposed(queries, query, k));
    }
  }
  return products;
}

FM_DEVICE void store_scores(ScoreTile warp_tile, unsigned first_column,
                            const PackedScores &operand) {
#pragma unroll
  for (int i = 0; i < WarpScores::kValues; i += 2) {
    unsigned to =
        warp_tile.at(lane_row(), lane_column(), row_step(i), first_column + column_step(i));
#if FM_ELEMENT_BYTES == 4
    in_shared<Neighbours<float>>(to) = {{operand.values[i], operand.values[i + 1]}};
#else
    in_shared<unsigned>(to) = operand.half2s[i / 2];
#endif
  }
}

// The left operand of mma(), from the matrix at (key, query) or from its transpose.
template <bool kTransposed>
FM_DEVICE OperandA load_stored_a(ScoreTile tile, int key, int query) {
#if FM_ELEMENT_BYTES == 2 && FM_ARCH >= 75
  if constexpr (!kTransposed) return load_a(tile, key, query);
  OperandA a;
  int lane = lane_index();
  load_transposed(a.half2s, tile.at(lane % 8 + lane / 16 * 8, lane & 8, key, query));
  return a;
#else
  Scores scores = {};  // only its first 16 columns are used
#pragma unroll
  for (int i = 0; i < kMmaValues; ++i) {
    int block = column_step(i) / kBlockColumns * kBlockColumns, own = lane_column() + i % 2;
    scores.values[i] = widen(in_shared<Element>(
        kTransposed ? tile.at(own, lane_row(), key + block, query + row_step(i))
                    : tile.at(lane_row(), own, key + row_step(i), query + block)));
  }
  Weights weights;
  weights.pack(scores);
  return weights_as_a(weights, 0);
#endif
}

// A warp's share of a result with kRows rows: dV, dK or dQ. Two warp tiles in a warp halve the
// reads of the right operand, which pays where the warp then has more than one product's columns.
template <int kRows, class Tile>
class WarpAccum {
 public:
  static constexpr int kAllWarpTiles = kRows / FM_WARP_TILE_ROWS;
  static constexpr bool kPairs = (sizeof(Element) == 2 || FM_ARCH >= 80) && kAllWarpTiles > 1 &&
                                 kAllWarpTiles *Tile::kColumns > 2 * kMmaSize *kWarps;
  static constexpr int kWarpTiles = kPairs || kAllWarpTiles > kWarps ? 2 : 1;
  static constexpr int kRowWarps = kAllWarpTiles / kWarpTiles;
  static constexpr int kColumnWarps = kWarps / kRowWarps;
  static constexpr int kColumns =
      (Tile::kColumns / kMmaSize + kColumnWarps - 1) / kColumnWarps * kMmaSize;
  static_assert(kRowWarps * kColumnWarps == kWarps);
  using Part = Fragment<kColumns>;

  FM_DEVICE explicit WarpAccum(unsigned warp) { locate(warp); }

  FM_DEVICE void locate(unsigned warp) {
    first_warp_tile_ = warp % kRowWarps * kWarpTiles;
    first_column_ = warp / kRowWarps * kColumns;
  }

  // Adds scores . right, summing over queries, or over keys if kTransposed.
  template <bool kTransposed>
  FM_DEVICE void add(ScoreTile scores, Tile right) {
#pragma unroll kUnrolledMmas
    for (int k = 0; k < (kTransposed ? kTileKeys : kTileQueries); k += kMmaSize) {
      OperandA left[kWarpTiles];
#pragma unroll
      for (int s = 0; s < kWarpTiles; ++s) {
        unsigned row = (first_warp_tile_ + s) * FM_WARP_TILE_ROWS;
        left[s] = load_stored_a<kTransposed>(scores, kTransposed ? k : row, kTransposed ? row : k);
      }
#pragma unroll
      for (int column = 0; column < kColumns; column += kMmaSize) {
        if (column >= columns()) continue;
        auto b = load_b(right, k, first_column_ + column);
#pragma unroll
        for (int s = 0; s < kWarpTiles; ++s) {
          mma(warp_tiles_[s].values + column / kMmaSize * kMmaValues, left[s], b);
        }
      }
    }
  }

  // Of this warp's, that lie inside the result.
  FM_DEVICE int columns() const {
    return kColumns * kColumnWarps > Tile::kColumns ? Tile::kColumns - int(first_column_)
                                                    : kColumns;
  }

  // Calls use(warp tile, first column, fragment).
  template <class Use>
  FM_DEVICE void each_warp_tile(Use use) const {
#pragma unroll
    for (int s = 0; s < kWarpTiles; ++s) use(first_warp_tile_ + s, first_column_, warp_tiles_[s]);
  }

 private:
  unsigned first_warp_tile_, first_column_;
  Part warp_tiles_[kWarpTiles] = {};
};

}  // namespace fm
