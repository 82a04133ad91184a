// Accumulators in global memory, which many blocks add to: dQ, the gradients of learned tensors,
// and at times dK and dV.
#pragma once
#include "templates/backward/axes.cuh"

namespace fm {

template <bool kFixedPoint>
struct TotalOf {
  using Type = float;
};
template <>
struct TotalOf<true> {
  using Type = unsigned long long;
};

// Fixed-point totals take two passes over the same addends. The first finds the largest, and the
// second adds them as integers, in units of 2^-30 of that. Neither result depends on the order.
template <bool kFixedPoint>
class Totals {
 public:
  FM_DEVICE Totals(void *totals, long long count, int pass)
      : totals_(static_cast<Total *>(totals)),
        largest_(reinterpret_cast<unsigned *>(totals_ + count)),
        pass_(pass) {}

  FM_DEVICE Totals from(long long index) const {
    Totals rest = *this;
    rest.totals_ += index;
    rest.largest_ += index;
    return rest;
  }

  FM_DEVICE void add(long long index, float value) const {
    if constexpr (!kFixedPoint) {
      atomic_add(totals_ + index, Total(value));
    } else if (pass_ == 0) {
      atomic_max(largest_ + index, bits_of(magnitude(value)));
    } else if (int exponent = exponent_at(index); exponent != kNotFinite) {
      long long units = (long long)fm_round_double(value * power_of_two(kUnitBias - exponent));
      atomic_add(totals_ + index, Total(units));
    }
  }

  FM_DEVICE float read(long long index) const {
    if constexpr (!kFixedPoint) return totals_[index];
    int exponent = exponent_at(index);
    if (exponent == kNotFinite) return not_a_number();
    return float((long long)totals_[index] * power_of_two(exponent - kUnitBias));
  }

  FM_DEVICE void clear(long long count, long long thread, long long threads) const {
    long long words = count * (FM_ACCUM_BYTES(kFixedPoint) / 4);
    for (long long i = thread; i < words; i += threads) floats()[i] = 0.0f;
  }

  // The same for one tile of kCount, by a block of FM_ROW_THREADS.
  template <int kCount>
  FM_DEVICE void clear_tile(unsigned tile) const {
    clear_vectors<kCount * sizeof(Total)>(totals_, tile);
    if constexpr (kFixedPoint) clear_vectors<kCount * 4>(largest_, tile);
  }

  FM_DEVICE float *floats() const { return reinterpret_cast<float *>(totals_); }

 private:
  using Total = typename TotalOf<kFixedPoint>::Type;
  static constexpr int kNotFinite = 255, kUnitBias = 127 + 30;

  template <int kBytes>
  static FM_DEVICE void clear_vectors(void *base, unsigned tile) {
    constexpr int kVectors = kBytes / sizeof(Vector);
    Vector *vectors = static_cast<Vector *>(base) + (long long)tile * kVectors;
#pragma unroll 8
    for (int i = thread_index(); i < kVectors; i += FM_ROW_THREADS) vectors[i] = {};
  }

  static FM_DEVICE double power_of_two(int exponent) {
    return fm_bits_double((long long)(1023 + exponent) << 52);
  }

  FM_DEVICE int exponent_at(long long index) const { return largest_[index] >> 23; }

  Total *totals_;
  unsigned *largest_;
  int pass_;
};

// Of dQ, dK or dV.
constexpr bool kFixedPointTiles = config::kDeterministic && !config::kOrdersDq && !config::kOwnsDq;

// Whether the main kernel converts dQ as far as it can.
constexpr bool kConvertsEarly = config::kStagesDq && !FM_RAGGED;

struct Accum : Totals<kFixedPointTiles> {
  FM_DEVICE Accum(const fm_accum &accum, int pass) : Totals(accum.totals, accum.count, pass) {}
};

// A warp tile lies in an accumulator as a warp holds it, block by block. Where the GPU adds four
// floats at once, a thread's four values are neighbours; elsewhere neighbours belong to
// neighbouring lanes.
constexpr bool kVectorAccum =
    config::kStagesDq || config::kOwnsDq || (kAddsFour && !kFixedPointTiles && !FM_KEY_LISTS);
constexpr int kBlockAccum = 32 * kBlockValues;

struct alignas(16) BlockValues {
  float values[kBlockValues];
};

// Where the columns from `column` on start, in a warp tile of a tile with kRows rows of kWidth
// columns.
template <int kRows, int kWidth>
FM_DEVICE long long warp_tile_offset(unsigned tile, int warp_tile, int column) {
  return (long long)tile * (kRows * kWidth) + (warp_tile * kWidth + column) * FM_WARP_TILE_ROWS;
}

// With key lists, rows are added to one by one. Each 16 columns of a row then lie together, and a
// thread's four of them are neighbours.
FM_DEVICE int offset_by_rows(int row, int block, int value) {
  return (block / 2 * FM_WARP_TILE_ROWS + row) * 16 + quad_lane() * 4 + block % 2 * 2 + value % 2;
}

// Adds a thread's row r to one of the rows that start with a tile of keys.
template <int kWidth>
FM_DEVICE void add_row(const Accum &accum, unsigned tile, unsigned row, int column,
                       const Fragment<16> &part, int r) {
  const long long first = warp_tile_offset<kTileKeys, kWidth>(tile, 0, column) +
                          (long long)(row / FM_WARP_TILE_ROWS) * (FM_WARP_TILE_ROWS * kWidth) +
                          offset_by_rows(row % FM_WARP_TILE_ROWS, 0, 0);
  const float *own = part.values + 2 * r;
  const float values[] = {own[0], own[1], own[kBlockValues], own[kBlockValues + 1]};
  if constexpr (kAddsFour && !kFixedPointTiles) {
    atomic_add_four(accum.floats() + first, values);
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) accum.add(first + i, values[i]);
  }
}

FM_DEVICE int lane_offset(int block, int value) {
  if (FM_KEY_LISTS) return offset_by_rows(lane_row() + row_step(value), block, value);
  return block * kBlockAccum +
         (kVectorAccum ? lane_index() * kBlockValues + value : value * 32 + lane_index());
}

// Adds the first `columns` of a fragment.
template <int kColumns>
FM_DEVICE void add_fragment(const Accum &accum, long long first, const Fragment<kColumns> &fragment,
                            int columns) {
#pragma unroll
  for (int block = 0; block < fragment.kBlocks; ++block) {
    if (block * kBlockColumns >= columns) continue;
    const float *values = fragment.values + block * kBlockValues;
    if constexpr (kVectorAccum && kAddsFour) {
      atomic_add_four(accum.floats() + first + lane_offset(block, 0), values);
    } else {
#pragma unroll
      for (int i = 0; i < kBlockValues; ++i) accum.add(first + lane_offset(block, i), values[i]);
    }
  }
}

template <int kColumns>
FM_DEVICE void write_fragment(float *to, const Fragment<kColumns> &fragment, int columns) {
  BlockValues *own = reinterpret_cast<BlockValues *>(to) + opaque(thread_index()) % 32;
#pragma unroll
  for (int block = 0; block < fragment.kBlocks; ++block) {
    const float *values = fragment.values + block * kBlockValues;
    if (block * kBlockColumns < columns)
      own[block * 32] = {{values[0], values[1], values[2], values[3]}};
  }
}

template <int kColumns>
FM_DEVICE Fragment<kColumns> read_fragment(const Accum &accum, long long first,
                                           int columns = kColumns) {
  Fragment<kColumns> fragment = {};
#pragma unroll
  for (int block = 0; block < fragment.kBlocks; ++block) {
    if (block * kBlockColumns >= columns) continue;
    BlockValues own;
    if constexpr (kVectorAccum) {
      own = *reinterpret_cast<const BlockValues *>(accum.floats() + first + lane_offset(block, 0));
    }
#pragma unroll
    for (int i = 0; i < kBlockValues; ++i) {
      fragment.values[block * kBlockValues + i] =
          kVectorAccum ? own.values[i] : accum.read(first + lane_offset(block, i));
    }
  }
  return fragment;
}

}  // namespace fm
