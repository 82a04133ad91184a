// A warp's share of a tensor that score_mod reads for every element, copied into shared memory.
//
// The tile is a set of lines, each contiguous in the tensor. A line moves in whole aligned vectors,
// so it lands shifted by its own misalignment, and any strides and offsets get asynchronous copies.
#pragma once
#include "templates/core/fragment.cuh"
#include "templates/core/sequence.cuh"

namespace fm {

// Where a warp's tile starts, and how much of it is valid.
struct TileCorner {
  int row, col, height, width;

  FM_DEVICE TileCorner(const Scope &scope, int first_row, int first_col)
      : row(first_row),
        col(first_col),
        height(clamped(scope.row_end - row, 0, FM_WARP_TILE_ROWS)),
        width(clamped(scope.col_end - col, 0, config::kTiledColumns)) {}
};

template <int kBytes>
struct RawElement;
template <>
struct RawElement<1> {
  using Type = unsigned char;
};
template <>
struct RawElement<2> {
  using Type = unsigned short;
};
template <>
struct RawElement<4> {
  using Type = unsigned;
};
template <>
struct RawElement<8> {
  using Type = unsigned long long;
};

template <int kIndex>
class TiledRead {
  static FM_DEVICE constexpr fm_tiled_read read() { return variant::tiled_read(kIndex); }
  static constexpr bool kLinesFollowRows = read().lines_follow_q;
  static constexpr int kRank = read().rank, kElementBytes = read().element_bytes;
  static constexpr int kLines = kLinesFollowRows ? config::kTiledColumns : FM_WARP_TILE_ROWS;
  static constexpr int kLength = kLinesFollowRows ? FM_WARP_TILE_ROWS : config::kTiledColumns;
  static constexpr bool kReversed =
      (kLinesFollowRows ? read().q_steps : read().kv_steps)[kRank - 1] < 0;
  static constexpr int kVector = sizeof(Vector), kLineBytes = kLength * kElementBytes;
  static constexpr int kPitch = kLineBytes + kVector;

 public:
  static constexpr int kBytes = FM_TILED_BYTES(read(), FM_WARP_TILE_ROWS, config::kTiledColumns);

  // A tile that lies inside the tensor, with contiguous lines.
  struct Source {
    bool exists;
    unsigned long long first_line;  // the address of its lowest element
    long long line_stride;          // in bytes
  };

  static FM_DEVICE Source locate(const Scope &scope, const variant::Head &head, TileCorner corner) {
    constexpr fm_tiled_read kRead = read();
    const fm_word *words = scope.words + kRead.first_word;
    long long indices[kRank], offset = 0, row_stride = 0, col_stride = 0;
    variant::tiled_indices(kIndex, scope, head, corner.row, corner.col, indices);
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      const long long size = words[1 + axis].i, stride = words[1 + kRank + axis].i;
      const unsigned long long index = indices[axis] + (indices[axis] < 0 ? size : 0);
      const int down = kRead.q_steps[axis] * (corner.height - 1);
      const int across = kRead.kv_steps[axis] * (corner.width - 1);
      const int least = (kRead.q_steps[axis] < 0) * down + (kRead.kv_steps[axis] < 0) * across;
      inside &= index + least < (unsigned long long)size;
      inside &= index + (down + across - least) < (unsigned long long)size;
      offset += index * stride;
      row_stride += kRead.q_steps[axis] * stride;
      col_stride += kRead.kv_steps[axis] * stride;
    }
    const bool is_empty = !corner.height || !corner.width;
    const bool is_contiguous = words[2 * kRank].i == 1 || length_of(corner) == 1;
    return {is_empty || (inside && is_contiguous),
            words[0].i + (unsigned long long)(offset - kReversed * (kLength - 1)) * kElementBytes,
            (kLinesFollowRows ? col_stride : row_stride) * kElementBytes};
  }

  FM_DEVICE void start_copies(const Source &source, TileCorner corner, unsigned char *tile) {
    first_shift_ = unsigned(source.first_line);
    shift_step_ = unsigned(source.line_stride);
    const int lines = kLinesFollowRows ? corner.width : corner.height, length = length_of(corner);
    if (lines == kLines && length == kLength && (first_shift_ | shift_step_) % kVector == 0) {
      copy_lines<true>(source, kLines, kLineBytes, tile);
    } else {
      copy_lines<false>(source, length ? lines : 0, length * kElementBytes, tile);
    }
  }

  // Takes any tile, element by element, with the language's meaning for an index out of range.
  FM_DEVICE void gather(const Scope &scope, const variant::Head &head, TileCorner corner,
                        unsigned char *tile) {
    constexpr int kBatch = 8;  // reads under way at once
    first_shift_ = shift_step_ = 0;
#pragma unroll 1
    for (unsigned first = opaque(thread_index()) % 32; first < kLines * kLength;
         first += 32 * kBatch) {
      Bits values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int line = (first + 32 * i) / kLength, along = (first + 32 * i) % kLength;
        values[i] = read_bits(scope, head, corner.row + (kLinesFollowRows ? along : line),
                              corner.col + (kLinesFollowRows ? line : along));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int line = (first + 32 * i) / kLength, along = (first + 32 * i) % kLength;
        *reinterpret_cast<Bits *>(tile + line * kPitch + place_of(along)) = values[i];
      }
    }
  }

  // Value i of a fragment whose first column is a multiple of 8.
  FM_DEVICE const void *address(const unsigned char *tile, int first_column, int i) const {
    const int own_line = kLinesFollowRows ? lane_column() : lane_row();
    const int own_along = kLinesFollowRows ? lane_row() : lane_column();
    const int line = kLinesFollowRows ? first_column + column_step(i) : row_step(i);
    const int along = kLinesFollowRows ? row_step(i) : first_column + column_step(i);
    // Shifts repeat, so a thread needs few pointers.
    const int phase = line % (kVector / kElementBytes);
    const unsigned shift = (first_shift_ + (own_line + phase) * shift_step_) % kVector;
    return tile + (own_line * kPitch + shift + place_of(own_along)) +
           (line * kPitch + place_of(along) - place_of(0));
  }

 private:
  using Bits = typename RawElement<kElementBytes>::Type;

  static FM_DEVICE int length_of(TileCorner corner) {
    return kLinesFollowRows ? corner.height : corner.width;
  }

  static FM_DEVICE constexpr int place_of(int along) {
    return (kReversed ? kLength - 1 - along : along) * kElementBytes;
  }

  // Neighbouring lanes share a line, up to 128 bytes of it. What is not valid becomes zero.
  template <bool kWholeAndAligned>
  static FM_DEVICE void copy_lines(const Source &source, int lines, int bytes,
                                   unsigned char *tile) {
    constexpr int kVectors = kLineBytes / kVector;
    constexpr int kLanes = kVectors % 8 == 0 ? 8 : kVectors & -kVectors;
    constexpr int kSlots = kVectors + !kWholeAndAligned;
    const unsigned lane = opaque(thread_index()) % 32;
    const int own_line = lane / kLanes, own_byte = lane % kLanes * kVector;
    unsigned long long start = source.first_line + own_line * source.line_stride;
    tile += own_line * kPitch + own_byte;
#pragma unroll
    for (int line = 0; line < kLines; line += 32 / kLanes) {
      if (line + 32 / kLanes > kLines && line + own_line >= kLines) break;
      const int shift = kWholeAndAligned ? 0 : start % kVector;
      const int end = line + own_line < lines ? (kReversed ? kLineBytes : bytes) + shift : 0;
      const int begin = kReversed ? kLineBytes - bytes + shift : 0;
#pragma unroll
      for (int byte = 0; byte < kSlots * kVector; byte += kLanes * kVector) {
        if (byte == kLineBytes && own_byte) break;
        const bool is_early = kReversed && byte + own_byte + kVector <= begin;
        const int size = is_early ? 0 : clamped(end - own_byte - byte, 0, kVector);
        start_partial_copy(tile + line * kPitch + byte,
                           reinterpret_cast<const char *>(start - shift + own_byte) + byte,
                           kWholeAndAligned ? kVector : size);
      }
      start += 32 / kLanes * source.line_stride;
    }
  }

  static FM_DEVICE Bits read_bits(const Scope &scope, const variant::Head &head, int row, int col) {
    constexpr int kFirstWord = read().first_word;
    const fm_word *words = scope.words + kFirstWord;
    long long indices[kRank];
    variant::tiled_indices(kIndex, scope, head, row, col, indices);
    fm_place place = {0, true};
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      place =
          fm_join(place, fm_along_signed(indices[axis], words[1 + axis], words[1 + kRank + axis]));
    }
    return place.inside ? static_cast<const Bits *>(words[0].address)[(long long)place.offset] : 0;
  }

  unsigned first_shift_, shift_step_;  // modulo a vector
};

// The first kCount of a mod's tiled reads, whose tiles follow each other in shared memory.
template <int kCount>
struct TiledReads : TiledReads<kCount - 1> {
  using Earlier = TiledReads<kCount - 1>;
  static constexpr int kBytes = Earlier::kBytes + TiledRead<kCount - 1>::kBytes;
  TiledRead<kCount - 1> last;

  // Unless kGathers, it gives up at a tile that cannot be copied asynchronously.
  template <bool kGathers>
  FM_DEVICE bool start(const Scope &scope, const variant::Head &head, TileCorner corner,
                       unsigned char *tiles) {
    if (!Earlier::template start<kGathers>(scope, head, corner, tiles)) return false;
    auto source = last.locate(scope, head, corner);
    if (source.exists) {
      last.start_copies(source, corner, tiles + Earlier::kBytes);
    } else if (kGathers) {
      last.gather(scope, head, corner, tiles + Earlier::kBytes);
    }
    return kGathers || source.exists;
  }

  FM_DEVICE void find(const unsigned char *tiles, int first_column, int i,
                      const void **addresses) const {
    Earlier::find(tiles, first_column, i, addresses);
    addresses[kCount - 1] = last.address(tiles + Earlier::kBytes, first_column, i);
  }
};

template <>
struct TiledReads<0> {
  static constexpr int kBytes = 0;

  template <bool kGathers>
  FM_DEVICE bool start(const Scope &, const variant::Head &, TileCorner, unsigned char *) {
    return true;
  }
  FM_DEVICE void find(const unsigned char *, int, int, const void **) const {}
};

}  // namespace fm
