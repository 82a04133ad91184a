// The warpgroup that stands between the loaders and the consumers when K and V have 8 bits.
//
// A row of 128 bytes lands in the first of the two panels that it is to fill, so a tile is widened
// where it lies, and every stage of the ring can be on its way from memory.
#pragma once
#include "templates/sm90/forward_storage.cuh"

namespace fm {

#if FM_WIDENS

// Eight lanes take a row. Those that read together take rows 4 apart, which share no bank.
template <bool kScaled, class Tile>
FM_DEVICE void widen_panels(Tile &tile, const TileScales *scales) {
  struct alignas(8) Narrow {
    unsigned words[2];
  };
  constexpr int kRoomySteps = kScaled ? 4 : 8;  // scales take registers too
  constexpr int kRowStep = 16, kBatchRows = kRowStep * (kWidenerRegisters > 64 ? kRoomySteps : 2);
  const unsigned group = thread_index() % 128 / 8, lane = thread_index() % 8;
  const unsigned own_row = (group & 8) | (group & 1) << 2 | (group >> 1 & 3);
  auto place = [&](int panel, int row, unsigned byte) {
    return tile.bytes[panel] + (row + own_row) * Tile::kRowBytes + (byte ^ own_row % 8 * 16);
  };
#pragma unroll
  for (int first_panel = 0; first_panel < Tile::kCount; first_panel += 2) {
#pragma unroll
    for (int first_row = 0; first_row < config::kTileN; first_row += kBatchRows) {
      // Place i is the first or second half of the 128 bytes of row i / 2.
      constexpr int kPlaces = 2 * kBatchRows / kRowStep;
      auto row_of = [&](int i) { return first_row + i / 2 * kRowStep; };
      auto exists = [&](int i) {
        return row_of(i) < config::kTileN && first_panel + i % 2 < Tile::kCount;
      };
      Narrow narrow[kPlaces];
      float row_scales[kPlaces / 2] = {};
#pragma unroll
      for (int i = 0; i < kPlaces; ++i) {
        if (!exists(i)) continue;
        narrow[i] =
            *reinterpret_cast<Narrow *>(place(first_panel, row_of(i), i % 2 * 64 + 8 * lane));
        if (kScaled && i % 2 == 0) row_scales[i / 2] = scales->values[row_of(i) + own_row];
      }
      sync_warp();
#pragma unroll
      for (int i = 0; i < kPlaces; ++i) {
        if (!exists(i)) continue;
        *reinterpret_cast<Vector *>(place(first_panel + i % 2, row_of(i), 16 * lane)) =
            widen_cached<kScaled>(narrow[i].words[0], narrow[i].words[1], row_scales[i / 2]);
      }
    }
  }
  fence_for_async_reads();
}

// It keeps the loaders' order, in which V trails K by a step.
FM_DEVICE void run_widener(ForwardStorage &shared) {
  using KeyCursor = Cursor<config::kKvStages>;
  for (unsigned count = 0;; ++count) {
    const KeyCursor keys = KeyCursor::after(count);
    kWidensKeys ? shared.landed_keys[keys.stage].wait(keys.parity) : shared.key_ring.wait(keys);
    const bool is_end = shared.steps[keys.stage].is_end();
    if constexpr (kWidensKeys) {
      if (!is_end) widen_panels<false>(shared.keys[keys.stage], nullptr);
      shared.key_ring.announce(keys);
    } else {  // it has read the step as a consumer does
      sync_warp();
      shared.key_ring.release(keys);
    }
#if !FM_LATENT
    if (count) {
      const KeyCursor values = KeyCursor::after(count - 1);
      shared.landed_values[values.stage].wait(values.parity);
      widen_panels<FM_TOKEN_SCALES>(shared.values[values.stage], shared.scales_of(values.stage));
      shared.value_ring.announce(values);
    }
#endif
    if (is_end) return;
  }
}

#endif

// The last warpgroup of a kernel that has one for it.
FM_DEVICE bool is_widener(int warp) { return FM_WIDENS && warp >= config::kThreads / 32 - 4; }

FM_DEVICE void widen(ForwardStorage &shared) {
#if FM_WIDENS
  give_up_registers<kWidenerRegisters>();
  run_widener(shared);
#endif
}

}  // namespace fm
