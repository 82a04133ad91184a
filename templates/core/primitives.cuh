// Threads, warps, atomics and number formats: all that the shared templates ask of the hardware.
#pragma once
#include "variant.cuh"

namespace fm {

// The widest load or store.
struct alignas(16) Vector {
  unsigned words[4];
};

FM_DEVICE int thread_index() { return threadIdx.x; }
FM_DEVICE unsigned block_index() { return blockIdx.x; }
FM_DEVICE unsigned block_count() { return gridDim.x; }
FM_DEVICE int lane_index() { return threadIdx.x % 32; }

// Hides where a value came from. What is derived from the result is then worked out on the spot,
// instead of being kept in registers throughout a loop.
FM_DEVICE unsigned opaque(unsigned value) {
  asm volatile("" : "+r"(value));
  return value;
}

FM_DEVICE void sync_block() { __syncthreads(); }
FM_DEVICE void sync_warp() { __syncwarp(); }

constexpr unsigned kAllLanes = 0xffffffffu;

FM_DEVICE unsigned ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }
FM_DEVICE bool any_lane(bool vote) { return __any_sync(kAllLanes, vote); }

template <class T>
FM_DEVICE T from_lane(T value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

// From a lane of the caller's own aligned eight.
FM_DEVICE int from_lane_of_eight(int value, int lane) {
  return __shfl_sync(kAllLanes, value, lane, 8);
}

template <class T>
FM_DEVICE T from_lane_xor(T value, int bits) {
  return __shfl_xor_sync(kAllLanes, value, bits);
}

// The shuffle tells the compiler that the result is the same in every lane.
FM_DEVICE int warp_index() { return from_lane(thread_index() / 32, 0); }

FM_DEVICE int count_bits(unsigned bits) { return __popc(bits); }
FM_DEVICE int lowest_bit(unsigned bits) { return __ffs(bits) - 1; }
FM_DEVICE int highest_bit(unsigned bits) { return 31 - fm_leading_zeros(bits); }

template <class T>
FM_DEVICE T atomic_add(T *address, T value) {
  return atomicAdd(address, value);
}

// NVRTC 12.0 lacks PTX 8.1, and LLVM's output keeps to 8.0.
#if defined(__clang__) || (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0)
constexpr bool kHasPtx81 = false;
#else
constexpr bool kHasPtx81 = true;
#endif

constexpr bool kAddsFour = kHasPtx81 && FM_ARCH >= 90;

FM_DEVICE void atomic_add_four(float *address, const float *values) {
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(values[0]),
               "f"(values[1]), "f"(values[2]), "f"(values[3]));
}

FM_DEVICE void atomic_max(unsigned *address, unsigned value) {
  asm volatile("red.global.max.u32 [%0], %1;" ::"l"(address), "r"(value));
}

FM_DEVICE void atomic_or(unsigned *address, unsigned bits) { atomicOr(address, bits); }

FM_DEVICE void atomic_replace(unsigned long long *address, unsigned long long expected,
                              unsigned long long value) {
  atomicCAS(address, expected, value);
}

// What came before the count was written comes before what follows this.
FM_DEVICE unsigned read_count(const unsigned *count) {
  unsigned seen;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(count) : "memory");
  return seen;
}

// Spins until a count that other blocks raise has reached `wanted`, modulo 2^16.
FM_DEVICE void wait_for_count(const unsigned *count, unsigned wanted) {
  while ((read_count(count) ^ wanted) & 0xffffu) {
  }
}

FM_DEVICE void publish_count(unsigned *count, unsigned value) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(count), "r"(value) : "memory");
}

FM_DEVICE void raise_count(unsigned *count) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(count) : "memory");
}

FM_DEVICE void fence_device() { __threadfence(); }

// A kernel may start while the one before it on the stream still runs. It must call this before it
// writes global memory, or trusts what it reads there.
FM_DEVICE void wait_for_previous_kernel() {
#if FM_ARCH >= 90
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

FM_DEVICE void let_next_kernel_start() {
#if FM_ARCH >= 90
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

FM_DEVICE unsigned shared_address(const void *pointer) {
  return unsigned(__cvta_generic_to_shared(pointer));
}

template <class T>
FM_DEVICE T &in_shared(unsigned address) {
  return *static_cast<T *>(__cvta_shared_to_generic(address));
}

// From sm_80 on: copies `bytes` of an aligned vector into shared memory, and zeroes the rest of it.
FM_DEVICE void start_partial_copy(void *to, const void *from, int bytes) {
#ifdef FM_RACECHECK  // memcheck takes such a copy to read all 16 bytes
  if (bytes % 16) {
#pragma unroll 1
    for (int i = 0; i < 16; ++i)
      static_cast<char *>(to)[i] = i < bytes ? static_cast<const char *>(from)[i] : 0;
    return;
  }
#endif
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(from), "r"(bytes)
               : "memory");
}

// The same for a whole vector, which is zero if `place` is negative.
FM_DEVICE void start_vector_copy(unsigned to, const void *from, int place) {
  asm volatile(
      "{ .reg .pred p; setp.lt.s32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; "
      "}" ::"r"(to),
      "l"(from), "r"(place)
      : "memory");
}

// The same for one float, which is 0 unless `inside`.
FM_DEVICE void start_float_copy(float *to, const float *from, bool inside) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(inside ? 4 : 0)
               : "memory");
}

// The wait leaves out the copies that this thread has started since its last commit.
FM_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
FM_DEVICE void wait_for_committed_copies() { asm volatile("cp.async.wait_group 0;" ::: "memory"); }

// Loads four 8 x 8 matrices of 16-bit elements. Each lane names one row.
FM_DEVICE void load_matrices(unsigned *half2s, unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(half2s[0]), "=r"(half2s[1]), "=r"(half2s[2]), "=r"(half2s[3])
               : "r"(address)
               : "memory");
}

// load_matrices(), with each matrix transposed.
FM_DEVICE void load_transposed(unsigned *half2s, unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(half2s[0]), "=r"(half2s[1]), "=r"(half2s[2]), "=r"(half2s[3])
               : "r"(address)
               : "memory");
}

// Adds a . b to c, from Ampere on.
template <bool kBfloat16 = config::kBfloat16>
FM_DEVICE void mma_m16n8k16(float *c, const unsigned *a, const unsigned *b) {
#define FM_MMA(type)                                                                  \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (kBfloat16) {
    FM_MMA("bf16");
  } else {
    FM_MMA("f16");
  }
#undef FM_MMA
}

FM_DEVICE unsigned bits_of(float x) { return __float_as_uint(x); }
FM_DEVICE float float_of(unsigned bits) { return __uint_as_float(bits); }
FM_DEVICE float infinity() { return float_of(0x7f800000u); }
FM_DEVICE float not_a_number() { return float_of(0x7fffffffu); }

FM_DEVICE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
FM_DEVICE float multiply_unfused(float a, float b) { return __fmul_rn(a, b); }
FM_DEVICE float magnitude(float x) { return fabsf(x); }
FM_DEVICE float max_ignoring_nan(float a, float b) { return fmaxf(a, b); }

FM_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

FM_DEVICE float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

FM_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Two elements of the kernel's dtype, the first in the low half.
template <bool kBfloat16 = config::kBfloat16>
FM_DEVICE unsigned pack_half2(float first, float second) {
  unsigned half2;
  if constexpr (kBfloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(half2) : "f"(first), "f"(second));
  } else if constexpr (FM_ARCH >= 80) {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(half2) : "f"(first), "f"(second));
  } else {
    asm("{ .reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
        : "=r"(half2)
        : "f"(first), "f"(second));
  }
  return half2;
}

// Each digit of the selector picks one of the eight bytes, or with 8 added, that byte's sign.
FM_DEVICE unsigned permute_bytes(unsigned low, unsigned high, unsigned selector) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
  return low;
}

FM_DEVICE unsigned multiply_add_f16x2(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// From sm_80 on.
FM_DEVICE unsigned multiply_add_bf16x2(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

constexpr bool kConvertsE4m3 = FM_ARCH >= (kHasPtx81 ? 89 : 90);

// Bytes 0 and 1 of a word, or 2 and 3, to two f16s. A shift would take an instruction of its own.
template <int kPair>
FM_DEVICE unsigned convert_e4m3x2(unsigned word) {
  unsigned half2s[2];
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.rn.f16x2.e4m3x2 %0, low;"
      " cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(half2s[0]), "=r"(half2s[1])
      : "r"(word));
  return half2s[kPair];
}

}  // namespace fm
