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

  // Whether ldmatrix can read the copy, when it is aligned.
  static constexpr bool kSuitsLdmatrix = kElementBytes == 2 && !kLinesFollowRows && !kReversed;

  FM_DEVICE void begin() { least_col_ = kNowhere; }

  // Whether the last locate() holds for this tile too, which lies before that one.
  FM_DEVICE bool reaches(int col) const { return col >= least_col_; }

  // Fails unless the tile lies inside the tensor, with contiguous lines.
  FM_DEVICE bool locate(const Scope &scope, const variant::Head &head, TileCorner corner,
                        unsigned char *tile) {
    constexpr fm_tiled_read kRead = read();
    const fm_word *words = scope.words + kRead.first_word;
    long long indices[kRank];
    variant::tiled_indices(kIndex, scope, head, corner.row, corner.col, indices);
    unsigned long long offset = -kReversed * (kLength - 1), line_stride = 0;
    unsigned long long room = corner.width ? corner.col : 0;  // for columns before the tile
    bool inside = words[2 * kRank].i == 1;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      const unsigned long long size = words[1 + axis].i, stride = words[1 + kRank + axis].i;
      const unsigned long long index = indices[axis] + (indices[axis] < 0 ? size : 0);
      const int row_step = kRead.q_steps[axis], col_step = kRead.kv_steps[axis];
      const int down = row_step * (corner.height - 1), across = col_step * (corner.width - 1);
      const unsigned long long least = index + ((row_step < 0) * down + (col_step < 0) * across);
      const unsigned long long most = index + ((row_step > 0) * down + (col_step > 0) * across);
      inside &= least < size && most < size;
      if (col_step) {
        room =
            smaller(room, (col_step > 0 ? least : size - 1 - most) / larger(col_step, -col_step));
      }
      offset += (index - (long long)col_step * corner.col) * stride;
      line_stride += (kLinesFollowRows ? col_step : row_step) * stride;
    }
    inside |= !corner.height || !corner.width;
    const Strip strip = {words[0].i + offset * kElementBytes, line_stride * kElementBytes};
    if (lane_index() == 0) strip_of(tile) = strip;
    sync_warp();
    least_col_ = inside ? corner.col - int(room) : kNowhere;
    shifts_ = inside ? strip.at(corner.col) % kVector + strip.line_stride % kVector * kVector : 0;
    return inside;
  }

  FM_DEVICE bool is_aligned() const { return !shifts_; }

  FM_DEVICE void start_copies(TileCorner corner, unsigned char *tile) const {
    const Strip strip = strip_of(tile);
    const int lines = kLinesFollowRows ? corner.width : corner.height;
    const int length = kLinesFollowRows ? corner.height : corner.width;
    if (lines == kLines && length == kLength && is_aligned()) {
      copy_lines<true>(strip, corner.col, kLines, kLineBytes, tile);
    } else {
      copy_lines<false>(strip, corner.col, length ? lines : 0, length * kElementBytes, tile);
    }
  }

  // Takes any tile, element by element, with the language's meaning for an index out of range. A
  // load covers 8 lines by 4 elements, which suits a transposed view too.
  static FM_DEVICE void gather(const Scope &scope, const variant::Head &head, TileCorner corner,
                               unsigned char *tile) {
    constexpr int kBatch = kLength % 64 ? 4 : 16;  // reads under way at once
    const int lane = opaque(thread_index()) % 32;
#pragma unroll 1
    for (int line = lane / 4; line < kLines; line += 8) {
#pragma unroll 1
      for (int first = lane % 4; first < kLength; first += 4 * kBatch) {
        Bits values[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int along = first + 4 * i;
          values[i] = read_bits(scope, head, corner.row + (kLinesFollowRows ? along : line),
                                corner.col + (kLinesFollowRows ? line : along));
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          *reinterpret_cast<Bits *>(tile + line * kPitch + place_of(first + 4 * i)) = values[i];
        }
      }
    }
  }

  // A thread's eight values in 16 columns.
  static FM_DEVICE void load_matrices(const unsigned char *tile, int column, unsigned *half2s) {
    const unsigned lane = lane_index();
    fm::load_matrices(half2s, shared_address(tile) + lane % 16 * kPitch + lane / 16 * kVector +
                                  column * kElementBytes);
  }

  // Value i of a fragment whose first column is a multiple of 8.
  FM_DEVICE const void *address(const unsigned char *tile, int first_column, int i) const {
    const int own_line = kLinesFollowRows ? lane_column() : lane_row();
    const int own_along = kLinesFollowRows ? lane_row() : lane_column();
    const int line = kLinesFollowRows ? first_column + column_step(i) : row_step(i);
    const int along = kLinesFollowRows ? row_step(i) : first_column + column_step(i);
    // Shifts repeat, so a thread needs few pointers.
    const int phase = line % (kVector / kElementBytes);
    const unsigned shift = (shifts_ + (own_line + phase) * (shifts_ / kVector)) % kVector;
    return tile + (own_line * kPitch + shift + place_of(own_along)) +
           (line * kPitch + place_of(along) - place_of(0));
  }

 private:
  using Bits = typename RawElement<kElementBytes>::Type;

  static constexpr int kNowhere = 0x7fffffff;

  // Where a warp tile's lines lie in the tensor. It is kept after the copy, to spare registers.
  struct alignas(16) Strip {
    unsigned long long origin, line_stride;  // in bytes

    // The lowest address of the first line of the tile at `col`.
    FM_DEVICE unsigned long long at(int col) const {
      constexpr long long kAlong = kReversed ? -kElementBytes : kElementBytes;
      return origin + unsigned(col) * (kLinesFollowRows ? line_stride : kAlong);
    }
  };

  static FM_DEVICE Strip &strip_of(unsigned char *tile) {
    return *reinterpret_cast<Strip *>(tile + kLines * kPitch);
  }

  static FM_DEVICE constexpr int place_of(int along) {
    return (kReversed ? kLength - 1 - along : along) * kElementBytes;
  }

  // Neighbouring lanes share a line, up to 128 bytes of it. What is not valid becomes zero.
  template <bool kWholeAndAligned>
  static FM_DEVICE void copy_lines(const Strip &strip, int col, int lines, int bytes,
                                   unsigned char *tile) {
    constexpr int kVectors = kLineBytes / kVector;
    constexpr int kLanes = kVectors % 8 == 0 ? 8 : kVectors & -kVectors;
    constexpr int kSlots = kVectors + !kWholeAndAligned;
    const unsigned lane = opaque(thread_index()) % 32;
    const int own_line = lane / kLanes, own_byte = lane % kLanes * kVector;
    unsigned long long start = strip.at(col) + own_line * strip.line_stride;
    tile += own_line * kPitch + own_byte;
    constexpr int kUnrolled = kWholeAndAligned ? kLines : 1;  // the others need many registers
#pragma unroll kUnrolled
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
      start += 32 / kLanes * strip.line_stride;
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

  int least_col_;
  unsigned shifts_;  // the first line's, plus kVector times what each line adds
};

// The first kCount of a mod's tiled reads, whose tiles follow each other in shared memory.
template <int kCount>
struct TiledReads : TiledReads<kCount - 1> {
  using Earlier = TiledReads<kCount - 1>;
  static constexpr int kBytes = Earlier::kBytes + TiledRead<kCount - 1>::kBytes;
  TiledRead<kCount - 1> last;

  FM_DEVICE void begin() {
    Earlier::begin();
    last.begin();
  }

  FM_DEVICE bool reach(int col) const { return Earlier::reach(col) && last.reaches(col); }

  // kReached promises that reach() holds.
  template <bool kReached>
  FM_DEVICE void start(const Scope &scope, const variant::Head &head, TileCorner corner,
                       unsigned char *tiles) {
    Earlier::template start<kReached>(scope, head, corner, tiles);
    tiles += Earlier::kBytes;
    if (kReached || last.reaches(corner.col) || last.locate(scope, head, corner, tiles)) {
      last.start_copies(corner, tiles);
    } else {
      last.gather(scope, head, corner, tiles);
    }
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

  FM_DEVICE void begin() {}
  FM_DEVICE bool reach(int) const { return true; }
  template <bool kReached>
  FM_DEVICE void start(const Scope &, const variant::Head &, TileCorner, unsigned char *) {}
  FM_DEVICE void find(const unsigned char *, int, int, const void **) const {}
};

}  // namespace fm
