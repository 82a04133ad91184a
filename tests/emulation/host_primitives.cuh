// Takes the place of core/primitives.cuh and portable/primitives.cuh. It follows variant.cuh.
#pragma once
#include "tests/emulation/instructions.h"

#undef FM_DEVICE
#define FM_DEVICE inline
#define __global__
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static  // blocks run one after another

namespace fm {

struct alignas(16) Vector {
  unsigned words[4];
};

inline int thread_index() { return emulated_self()->thread; }
inline unsigned block_index() { return emulated_self()->block; }
inline unsigned block_count() { return emulated_self()->blocks; }
inline int lane_index() { return thread_index() % 32; }

template <class T>
T from_lane(T value, int lane) {
  memcpy(&value, emulated_exchange(&value, sizeof value) + lane % 32 * EXCHANGE_BYTES,
         sizeof value);
  return value;
}

inline int from_lane_of_eight(int value, int lane) {
  return from_lane(value, lane_index() / 8 * 8 + lane);
}

template <class T>
T from_lane_xor(T value, int bits) {
  return from_lane(value, lane_index() ^ bits);
}

inline int warp_index() { return from_lane(thread_index() / 32, 0); }
inline void sync_warp() { warp_index(); }
inline void sync_block() { emulated_sync_block(); }

constexpr unsigned kAllLanes = 0xffffffffu;

inline unsigned ballot(bool vote) {
  const unsigned char *votes = emulated_exchange(&vote, sizeof vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane * EXCHANGE_BYTES]) << lane;
  return bits;
}

inline bool any_lane(bool vote) { return ballot(vote); }
inline int count_bits(unsigned bits) { return __builtin_popcount(bits); }
inline int lowest_bit(unsigned bits) { return __builtin_ffs(bits) - 1; }
inline int highest_bit(unsigned bits) { return 31 - fm_leading_zeros(bits); }

template <class T>
T atomic_add(T *address, T value) {
  return (*address += value) - value;
}

constexpr bool kAddsFour = FM_ARCH >= 90;

inline void atomic_add_four(float *address, const float *values) {
  for (int i = 0; i < 4; ++i) address[i] += values[i];
}

inline void atomic_max(unsigned *address, unsigned value) {
  if (value > *address) *address = value;
}

inline void atomic_or(unsigned *address, unsigned bits) { *address |= bits; }

inline void atomic_replace(unsigned long long *address, unsigned long long expected,
                           unsigned long long value) {
  if (*address == expected) *address = value;
}

inline void wait_for_count(const unsigned *count, unsigned wanted) {
  while ((*count ^ wanted) & 0xffffu) emulated_wait_while(count, ~0u, *count);
}

inline void publish_count(unsigned *count, unsigned value) { *count = value; }
inline void raise_count(unsigned *count) { ++*count; }
inline void fence_device() {}
inline void wait_for_previous_kernel() {}
inline void let_next_kernel_start() {}

inline unsigned bits_of(float x) { return fm_float_bits(x); }
inline float float_of(unsigned bits) { return fm_bits_float(bits); }
inline float infinity() { return INFINITY; }
inline float not_a_number() { return NAN; }

inline float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
inline float multiply_unfused(float a, float b) { return a * b; }
inline float magnitude(float x) { return fabsf(x); }
inline float max_ignoring_nan(float a, float b) { return fmaxf(a, b); }

inline float flushed(float x) { return fabsf(x) < 0x1p-126f ? 0.0f * x : x; }
inline float fast_exp2(float x) { return flushed(exp2f(x)); }
inline float fast_log2(float x) { return log2f(flushed(x)); }
inline float fast_reciprocal(float x) { return flushed(1.0f / flushed(x)); }

template <bool kBfloat16 = config::kBfloat16>
unsigned pack_half2(float first, float second) {
  return emulated_narrow(first, kBfloat16) | emulated_narrow(second, kBfloat16) << 16;
}

inline unsigned permute_bytes(unsigned low, unsigned high, unsigned selector) {
  unsigned picked = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    unsigned byte = (selector & 4 ? high : low) >> selector % 4 * 8 & 255;
    picked |= (selector & 8 ? byte / 128 * 255 : byte) << 8 * i;
  }
  return picked;
}

inline unsigned multiply_add_f16x2(unsigned a, unsigned b, unsigned c) {
  auto half = [&](int shift) {
    float sum = fmaf(fm_widen_f16(a >> shift), fm_widen_f16(b >> shift), fm_widen_f16(c >> shift));
    return emulated_narrow(sum, false) << shift;
  };
  return half(0) | half(16);
}

inline unsigned multiply_add_bf16x2(unsigned a, unsigned b, unsigned c) {
  auto half = [&](int shift) {
    auto widened = [&](unsigned pair) { return float_of(pair >> shift << 16); };
    return emulated_narrow(fmaf(widened(a), widened(b), widened(c)), true) << shift;
  };
  return half(0) | half(16);
}

constexpr bool kConvertsE4m3 = FM_ARCH >= 89;

template <int kPair>
unsigned convert_e4m3x2(unsigned word) {
  const unsigned bytes = word >> 16 * kPair & 0xffff;
  auto half = [](unsigned byte) {
    int exponent = byte >> 3 & 15, fraction = byte & 7;
    float value = exponent ? ldexpf(8 + fraction, exponent - 10) : ldexpf(fraction, -9);
    return emulated_narrow(byte % 128 == 127 ? NAN : byte & 128 ? -value : value, false);
  };
  return half(bytes & 255) | half(bytes >> 8) << 16;
}

inline unsigned opaque(unsigned value) { return value; }
inline unsigned dynamic_shared_address() { return 0; }

template <class T>
T &in_shared(unsigned address) {
  return *static_cast<T *>(emulated_shared(address, 0));
}

inline unsigned shared_address(const void *pointer) {
  return static_cast<const char *>(pointer) - &in_shared<char>(0);
}

inline void start_copy(unsigned to, const void *from) {
  Vector vector = *static_cast<const Vector *>(from);  // read here, where the sanitizers look
  emulated_start_copy(to, &vector);
  if (FM_ARCH < 80) emulated_wait_for_copies();
}

inline void start_partial_copy(void *to, const void *from, int bytes) {
  Vector vector = {};
  if (bytes) memcpy(&vector, __builtin_assume_aligned(from, sizeof vector), bytes);
  emulated_start_copy(shared_address(to), &vector);
}

inline void start_vector_copy(unsigned to, const void *from, int place) {
  start_partial_copy(&in_shared<Vector>(to), from, place >= 0 ? sizeof(Vector) : 0);
}

inline void start_float_copy(float *to, const float *from, bool inside) {
  *to = inside ? *from : 0;
}

inline void commit_copies() {}
inline void wait_for_committed_copies() { emulated_wait_for_copies(); }

inline void start_copy_or_zero(unsigned to, const void *from, bool inside) {
  static constexpr Vector kZeros = {};
  start_copy(to, inside ? from : &kZeros);
}

inline void wait_for_copies() { emulated_wait_for_copies(); }

inline void load_matrices(unsigned *half2s, unsigned address) {
  emulated_ldmatrix(half2s, address, false);
}
inline void load_transposed(unsigned *half2s, unsigned address) {
  emulated_ldmatrix(half2s, address, true);
}

template <bool kBfloat16 = config::kBfloat16>
void mma_m16n8k16(float *c, const unsigned *a, const unsigned *b) {
  emulated_mma_m16n8(16, kBfloat16, c, a, b);
}
inline void mma_m16n8k8(float *c, const unsigned *a, const unsigned *b) {
  emulated_mma_m16n8(8, false, c, a, b);
}
inline void mma_m16n8k8_tf32(float *c, const unsigned *a, const unsigned *b) {
  emulated_mma_tf32(c, a, b);
}
inline void mma_m8n8k4_column(float *c, const unsigned *a, const unsigned *b) {
  emulated_mma_m8n8k4(false, c, a, b);
}
inline void mma_m8n8k4_row(float *c, const unsigned *a, const unsigned *b) {
  emulated_mma_m8n8k4(true, c, a, b);
}

}  // namespace fm
