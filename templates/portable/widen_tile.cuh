// Which thread copies which part of a tile, and how it then widens an 8-bit cache in place.
//
// Sixteen bytes land in the first of the two vectors that they are to fill. The thread that copied
// them widens them, so that takes neither a barrier nor a buffer.
#pragma once
#include "templates/core/widen.cuh"
#include "templates/forward/token_scales.cuh"
#include "templates/portable/shared_tile.cuh"

namespace fm {

struct TilePlace {
  int row, column;
};

// Neighbouring threads share a row, up to a cache line of the tile.
template <class Tile, class Stored, int kThreads>
struct CopyLanes {
  static constexpr int kPerVector = sizeof(Vector) / sizeof(Stored);
  static constexpr int kVectors = Tile::kColumns / kPerVector;
  static constexpr int kMost = sizeof(Stored) < sizeof(Element) ? 4 : 8;
  static constexpr int kRowThreads = kVectors % kMost ? kVectors & -kVectors : kMost;
  static constexpr int kRowStep = kThreads / kRowThreads;
  static constexpr int kColumnStep = kRowThreads * kPerVector;

  static FM_DEVICE TilePlace own() {
    unsigned thread = opaque(thread_index()) % kThreads;
    return {int(thread / kRowThreads), int(thread % kRowThreads * kPerVector)};
  }
};

// The whole block calls it, after waiting for its copies. With kScaled, a barrier must come between
// the two, since other threads have copied the scales.
template <bool kScaled = false, class Tile>
FM_DEVICE void widen_tile(Tile tile, const TileScales *scales = nullptr) {
#if FM_WIDENS
  using Lanes = CopyLanes<Tile, CacheElement, config::kThreads>;
  const TilePlace own = Lanes::own();
#pragma unroll
  for (int row = 0; row < config::kTileN; row += Lanes::kRowStep) {
    if (row + Lanes::kRowStep > config::kTileN && row + own.row >= config::kTileN) break;
    const float scale = kScaled ? scales->values[row + own.row] : 1.0f;
    auto vector = [&](int column) -> Vector & {
      return in_shared<Vector>(tile.at(own.row + row % 8, own.column, row / 8 * 8, column));
    };
#pragma unroll
    for (int column = 0; column < Tile::kColumns; column += Lanes::kColumnStep) {
      const Vector narrow = vector(column);
      vector(column) = widen_cached<kScaled>(narrow.words[0], narrow.words[1], scale);
      vector(column + kVectorElements) =
          widen_cached<kScaled>(narrow.words[2], narrow.words[3], scale);
    }
  }
#endif
}

}  // namespace fm
