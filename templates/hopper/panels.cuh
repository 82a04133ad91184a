// Tiles in shared memory, as TMA writes them and wgmma reads them.
#pragma once
#include "async.cuh"

namespace fm {

// A tile of Q, K or V, as panels that TMA fills one box at a time.
template <int kRows, int kColumns>
struct alignas(1024) Panels {
  static constexpr int kCount = (kColumns + FM_TMA_COLUMNS - 1) / FM_TMA_COLUMNS;
  static constexpr int kRowBytes = 2 * FM_TMA_COLUMNS;
  static constexpr int kPanelBytes = kRows * kRowBytes;
  unsigned char bytes[kCount][kPanelBytes];

  // Fills the rows from `first` on with one box.
  FM_DEVICE void copy(int first, const fm_tensor_map &map, Box box, int box_rows, Barrier &filled) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      copy_box(bytes[i] + first * kRowBytes, map, i * FM_TMA_COLUMNS, box, box_rows, filled);
    }
  }

  FM_DEVICE void load(const fm_tensor_map &map, Box box, int box_rows, Barrier &filled) {
    filled.arrive_expecting(sizeof bytes);
    copy(0, map, box, box_rows, filled);
  }

  // Brings a box as far as L2.
  static FM_DEVICE void prefetch(const fm_tensor_map &map, Box box, int box_rows) {
#pragma unroll 1
    for (int i = 0; i < kCount; ++i) prefetch_box(map, i * FM_TMA_COLUMNS, box, box_rows);
  }

  static FM_DEVICE constexpr unsigned column_offset(int column) {
    return column / FM_TMA_COLUMNS * kPanelBytes + column % FM_TMA_COLUMNS * 2;
  }
};

}  // namespace fm
