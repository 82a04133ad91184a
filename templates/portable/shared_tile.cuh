// Rows of Q, K or V in shared memory, laid out so that eight rows of a column lie in eight banks.
#pragma once
#include "templates/core/fragment.cuh"
#include "templates/portable/primitives.cuh"

namespace fm {

// One product of mma.cuh is this many rows, columns and terms: two blocks of a fragment.
constexpr int kMmaSize = 16;
constexpr int kMmaValues = 2 * kBlockValues;

// Rows that fill whole 128-byte lines are swizzled. Others are padded to an odd number of vectors.
template <int kColumnCount>
struct SharedTile {
  static constexpr int kColumns = kColumnCount;
  static constexpr unsigned kLine = 128;
  static constexpr unsigned kRowBytes = kColumns * sizeof(Element);
  static constexpr bool kSwizzled = sizeof(Element) == 2 && kRowBytes % kLine == 0;
  static constexpr unsigned kPitch = kSwizzled ? kRowBytes : kRowBytes + sizeof(Vector);

  unsigned address;

  // The element at (own_row + row, own_column + column). The first two differ between threads. The
  // others are constants, which become an instruction's offset: `row` is a multiple of 8, and
  // `column` has no bit in common with own_column.
  FM_DEVICE unsigned at(unsigned own_row, unsigned own_column, unsigned row = 0,
                        unsigned column = 0) const {
    unsigned own = own_column * sizeof(Element), step = column * sizeof(Element);
    if (!kSwizzled) return address + (own_row * kPitch + own) + (row * kPitch + step);
    own = own_row * kPitch + (own ^ own_row % 8 * unsigned(sizeof(Vector)));
    return address + (own ^ step % kLine) + (row * kPitch + step / kLine * kLine);
  }

  FM_DEVICE SharedTile from_row(unsigned row) const { return {address + row * kPitch}; }
};

}  // namespace fm
