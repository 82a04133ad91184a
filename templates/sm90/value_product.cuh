// The product of a tile's weights and its values.
#pragma once
#include "templates/sm90/panels.cuh"
#include "templates/sm90/wgmma.cuh"

namespace fm {

// Starts out += weights . V, where V is the columns of a Tile from `address` on.
template <class Tile, int kColumns>
FM_DEVICE void start_value_product(Fragment<kColumns> &out, PackedFragment<config::kTileN> &weights,
                                   unsigned address, int accumulate) {
  // One instruction's operands must fit in the registers that the block is launched with.
  constexpr int kFirst = config::kThreads > 384 && kColumns > 192 ? 128 : kColumns;
  MatrixDescriptor values(address, Tile::kPanelBytes);
  pin(out);
  pin(weights);
  wgmma_begin();
#pragma unroll
  for (int k = 0; k < config::kTileN; k += 16) {
    const unsigned *left = weights.half2s + k / 4;
    wgmma<true>(reinterpret_cast<Fragment<kFirst> &>(out), left, values.at(k * Tile::kRowBytes),
                k > 0 || accumulate);
    if constexpr (kFirst < kColumns) {
      wgmma<true>(reinterpret_cast<Fragment<kColumns - kFirst> &>(out.values[kFirst / 2]), left,
                  values.at(k * Tile::kRowBytes + Tile::column_offset(kFirst)),
                  k > 0 || accumulate);
    }
  }
  wgmma_commit();
}

}  // namespace fm
