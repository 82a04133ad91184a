// What P.V needs on fp8 tensor cores: weights in e4m3, V transposed, and sums that stay exact.
#pragma once
#include "templates/sm90/forward_storage.cuh"
#include "templates/sm90/wgmma.cuh"

namespace fm {

using Sums = Fragment<config::kValuePart>;

#if FM_FP8

// A left operand has four neighbouring terms in each word, where an accumulator has two columns of
// one block and two of the next. A sum may take its terms in any order, so the weights stay in
// their threads, and transpose_values() puts each 16 keys in the same order.
template <class Packed>
FM_DEVICE void pack_e4m3(const Scores &weights, Packed &packed) {
#pragma unroll
  for (int word = 0; word < Packed::kHalf2s; ++word) {
    const float *pair = weights.values + word / 2 * 2 * kBlockValues + word % 2 * 2;
    packed.half2s[word] = pack_e4m3x4(pair[0], pair[1], pair[kBlockValues], pair[kBlockValues + 1]);
  }
}

// A warp's share: strips of 16 columns, 32 keys at a time. ldmatrix transposes pairs of bytes,
// which leaves a thread two columns of two keys in each word, to be sorted by column.
FM_DEVICE void transpose_values(const ValueTile &from, TransposedTile &to, unsigned warp) {
  constexpr unsigned kStrips = config::kValuePart / 16, kRowBytes = ValueTile::kRowBytes;
  constexpr int kBatches = config::kTileN / 32;
  static_assert(TransposedTile::kCount == 1);
  const unsigned lane = opaque(thread_index()) % 32;
  // Half of a matrix's rows are even columns and half are odd ones, so that no two share a bank.
  const unsigned picks = lane < 16 ? 0x6420 : 0x7531;
  const unsigned own_row = lane % 8 * 2 + ((lane / 4 ^ lane / 8) & 1);
#pragma unroll(kTransposerWarps > 1 ? 4 : 1)
  for (unsigned first = 0; first < kStrips; first += kTransposerWarps) {
    const unsigned strip = first + warp;
    if (kStrips % kTransposerWarps && strip >= kStrips) break;
    const unsigned source = shared_address(&from) + strip / 8 * ValueTile::kPanelBytes +
                            lane * kRowBytes + (strip ^ lane) % 8 * 16;
    const unsigned target =
        shared_address(&to) + (16 * strip + own_row) * kRowBytes + (lane / 16 ^ own_row % 8) * 16;
    unsigned pairs[kBatches][4];
#pragma unroll
    for (int i = 0; i < kBatches; ++i) load_transposed(pairs[i], source + 32 * i * kRowBytes);
#pragma unroll
    for (int i = 0; i < kBatches; ++i) {
      unsigned columns[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        columns[j] =
            permute_bytes(pairs[i][j & 2], pairs[i][j | 1], j % 2 ? picks ^ 0x1111 : picks);
      }
      store_matrices(target ^ 32 * i, columns);
    }
  }
  fence_for_async_reads();
}

FM_DEVICE void transpose_tile(ForwardStorage &shared, Cursor<config::kKvStages> at, unsigned warp) {
  shared.value_ring.wait(at);
  shared.transposed_ring.acquire(at);
  transpose_values(shared.values[at.stage], shared.transposed[at.stage], warp);
  shared.transposed_ring.announce(at);
  shared.value_ring.release(at);
}

// For a producer's spare warp. It reads each step as a consumer does, to learn of the end.
FM_DEVICE void run_transposer(ForwardStorage &shared) {
  bool is_first = true;
  for (Cursor<config::kKvStages> at;; at = at.next(), is_first = false) {
    shared.key_ring.wait(at);
    if (shared.steps[at.stage].is_end()) return;
    sync_warp();
    shared.key_ring.release(at);
    transpose_tile(shared, at, 0);
    // The consumers' first wait for a transpose passes only while the last buffer is unfilled.
    if (is_first) shared.key_ring.drained[0].wait(0);
  }
}

// Starts out += weights . V, from V's transpose.
template <class Packed>
FM_DEVICE void start_transposed_product(Sums &out, Packed &weights, const TransposedTile &tile,
                                        int accumulate) {
  MatrixDescriptor values(shared_address(&tile), 0);
  pin(out);
  pin(weights);
  wgmma_begin();
#pragma unroll
  for (int k = 0; k < config::kTileN; k += 32) {
    wgmma<false>(out, weights.half2s + k / 8, values.at(TransposedTile::column_offset(k)),
                 k > 0 || accumulate);
  }
  wgmma_commit();
}

// fp8 tensor cores cut each term to 13 bits below the largest, and the sum so far is one of the
// terms, so a long sum loses its small ones. Every kPromotionTiles tiles, each sum's upper 16 bits
// therefore move here, and the tensor cores go on from the small remainder. Nothing is lost, and it
// takes half the room of a second set of sums.
class UpperHalves {
 public:
  static constexpr int kVectorValues = 8, kVectors = Sums::kValues / kVectorValues;
  using Room = Vector[kVectors];

  // An index that the compiler cannot see puts the room in local memory.
  FM_DEVICE void keep_in(Room &room) {
    halves_ = room + (config::kPromotesToMemory ? opaque(0) : 0);
  }

  FM_DEVICE void scale_rows(const float (&factors)[2]) {
    pending_[0] *= factors[0];
    pending_[1] *= factors[1];
  }

  // Once a step, while no product runs.
  FM_DEVICE void count_tile(Sums &sums, bool is_first) {
    if (FM_RARELY(!is_first && (tiles_ + 1) % config::kPromotionTiles == 0)) {
      add_to(sums);
      take_from(sums);
    }
    tiles_ = is_first ? 0 : tiles_ + 1;
  }

  FM_DEVICE void add_to(Sums &sums) const {
    if (tiles_ < config::kPromotionTiles) return;
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      const Vector halves = halves_[v];
#pragma unroll
      for (int i = 0; i < kVectorValues; ++i) {
        float &sum = sums.values[v * kVectorValues + i];
        sum = multiply_add(half_of(halves, i), pending_[which_row(i)], sum);
      }
    }
  }

 private:
  static FM_DEVICE float half_of(const Vector &halves, int i) {
    const unsigned word = halves.words[i / 2];
    return float_of(i % 2 ? word & 0xffff0000 : word << 16);
  }

  FM_DEVICE void take_from(Sums &sums) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
      float *own = sums.values + v * kVectorValues;
      Vector halves;
#pragma unroll
      for (int i = 0; i < 4; ++i) halves.words[i] = pack_bf16x2(own[2 * i], own[2 * i + 1]);
#pragma unroll
      for (int i = 0; i < kVectorValues; ++i) own[i] -= half_of(halves, i);
      halves_[v] = halves;
    }
    pending_[0] = pending_[1] = 1.0f;
  }

  Vector *halves_ = nullptr;
  unsigned tiles_ = 0;     // of this work tile, whose products are done
  float pending_[2] = {};  // what the halves lack as a factor
};

#endif

}  // namespace fm
