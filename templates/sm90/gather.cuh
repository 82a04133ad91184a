// Fills a tile row by row with cp.async, where TMA's boxes would be too small to keep up.
#pragma once
#include "templates/sm90/panels.cuh"

namespace fm {

// Where a tile's rows lie: at `base`, plus their place times place_bytes. Lane i knows the places
// of rows i, i + 32 and so on. A row whose place is negative is all zeros.
template <int kRows>
struct ScatteredRows {
  static constexpr int kRounds = (kRows + 31) / 32;
  const void *base;
  unsigned place_bytes;
  unsigned bytes;  // in a row; the rest of the tile's width is zeros
  int places[kRounds];
};

// A whole warp calls it. Its own chain of instructions sets the pace, so eight lanes take a row and
// ask each other for its place. A producer has few registers, so the loop stays partly rolled.
template <class Tile, int kRows>
FM_DEVICE void gather(Tile &tile, ScatteredRows<kRows> rows) {
  constexpr int kRowLanes = Tile::kRowBytes / sizeof(Vector), kRowsAtOnce = 32 / kRowLanes;
  constexpr int kUnrolled = kRows % 32 ? 4 : 8;
  const unsigned lane = opaque(thread_index()) % 32;
  const unsigned own_row = lane / kRowLanes, own_byte = lane % kRowLanes * sizeof(Vector);
  const unsigned long long from = (unsigned long long)rows.base + own_byte;
#pragma unroll
  for (int &place : rows.places) place = from_lane(place, lane % kRowLanes * kRowsAtOnce + own_row);
  unsigned to = shared_address(&tile) + own_row * Tile::kRowBytes + (own_byte ^ own_row * 16);
#pragma unroll 1
  for (unsigned row = 0; row < kRows; row += kUnrolled * kRowsAtOnce) {
    const int first = kUnrolled == 8 ? 0 : row % 32 / kRowsAtOnce;
    // The swizzle gives rows 4 to 7 of every eight the other half of the line.
    const unsigned halves[2] = {opaque(to), opaque(to ^ 64)};
    const unsigned place_bytes = opaque(rows.place_bytes);  // or it is multiplied in 64 bits
    int places[kUnrolled];
#pragma unroll
    for (int i = 0; i < kUnrolled; ++i) places[i] = from_lane_of_eight(rows.places[0], first + i);
#pragma unroll
    for (int i = 0; i < kUnrolled; ++i) {
      const unsigned long long start = from + (unsigned long long)unsigned(places[i]) * place_bytes;
#pragma unroll
      for (int panel = 0; panel < Tile::kBoxes; ++panel) {
        const unsigned byte = panel * Tile::kRowBytes;
        const bool inside = byte + Tile::kRowBytes <= rows.bytes || byte + own_byte < rows.bytes;
        start_vector_copy(halves[i % 2] + panel * Tile::kBoxPanels * Tile::kPanelBytes +
                              i * kRowsAtOnce * Tile::kRowBytes,
                          (const void *)(start + byte), inside ? places[i] : -1);
      }
    }
    to += kUnrolled * kRowsAtOnce * Tile::kRowBytes;
    if (kUnrolled == 4 && !(row & 16)) continue;
#pragma unroll
    for (int i = 1; i < rows.kRounds; ++i) rows.places[i - 1] = rows.places[i];
  }
}

}  // namespace fm
