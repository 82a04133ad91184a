// What NVRTC has built in, for clang with no CUDA header and no libdevice. It goes before a kernel.
#pragma once

#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __grid_constant__ __attribute__((grid_constant))
#define __forceinline__ __attribute__((always_inline)) inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))

#define FM_BUILTIN __device__ __forceinline__

struct fm_dim3 {
  unsigned x, y, z;
};

#define FM_SPECIAL_REGISTER(name)                       \
  (fm_dim3{unsigned(__nvvm_read_ptx_sreg_##name##_x()), \
           unsigned(__nvvm_read_ptx_sreg_##name##_y()), \
           unsigned(__nvvm_read_ptx_sreg_##name##_z())})
#define threadIdx FM_SPECIAL_REGISTER(tid)
#define blockIdx FM_SPECIAL_REGISTER(ctaid)
#define blockDim FM_SPECIAL_REGISTER(ntid)
#define gridDim FM_SPECIAL_REGISTER(nctaid)

FM_BUILTIN void __syncwarp(unsigned lanes = ~0u) { __nvvm_bar_warp_sync(lanes); }
FM_BUILTIN void __threadfence() { __nvvm_membar_gl(); }
FM_BUILTIN bool __any_sync(unsigned lanes, bool value) {
  return __nvvm_vote_any_sync(lanes, value);
}
FM_BUILTIN bool __all_sync(unsigned lanes, bool value) {
  return __nvvm_vote_all_sync(lanes, value);
}
FM_BUILTIN unsigned __ballot_sync(unsigned lanes, bool value) {
  return __nvvm_vote_ballot_sync(lanes, value);
}

// A shuffle moves one 32-bit word, and `move` is applied to each of a value's.
template <class T, class Move>
FM_BUILTIN T fm_shuffle_words(T value, Move move) {
  int words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof value);
#pragma unroll
  for (int &word : words) word = move(word);
  __builtin_memcpy(&value, words, sizeof value);
  return value;
}

template <class T>
FM_BUILTIN T __shfl_sync(unsigned lanes, T value, int lane, int width = 32) {
  const int segments = (32 - width) << 8 | 31;
  return fm_shuffle_words(
      value, [=](int word) { return __nvvm_shfl_sync_idx_i32(lanes, word, lane, segments); });
}

template <class T>
FM_BUILTIN T __shfl_xor_sync(unsigned lanes, T value, int bits) {
  return fm_shuffle_words(
      value, [=](int word) { return __nvvm_shfl_sync_bfly_i32(lanes, word, bits, 31); });
}

FM_BUILTIN int __popc(unsigned bits) { return __builtin_popcount(bits); }
FM_BUILTIN int __ffs(unsigned bits) { return __builtin_ffs(int(bits)); }
FM_BUILTIN unsigned __umulhi(unsigned a, unsigned b) { return unsigned(1ull * a * b >> 32); }
FM_BUILTIN unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
FM_BUILTIN float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
FM_BUILTIN float fabsf(float a) { return __builtin_fabsf(a); }
FM_BUILTIN float fminf(float a, float b) { return __builtin_fminf(a, b); }
FM_BUILTIN float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
FM_BUILTIN float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
FM_BUILTIN float __fmaf_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

// As an instruction, so that it is never fused into a sum.
FM_BUILTIN float __fmul_rn(float a, float b) {
  float product;
  asm("mul.rn.f32 %0, %1, %2;" : "=f"(product) : "f"(a), "f"(b));
  return product;
}

// LLVM's own atomics would make a loop of compare-and-swap of the float one.
FM_BUILTIN float atomicAdd(float *address, float value) {
  float old;
  asm volatile("atom.add.f32 %0, [%1], %2;" : "=f"(old) : "l"(address), "f"(value) : "memory");
  return old;
}

template <class T>
FM_BUILTIN T atomicAdd(T *address, T value) {
  return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

template <class T>
FM_BUILTIN T atomicOr(T *address, T bits) {
  return __atomic_fetch_or(address, bits, __ATOMIC_RELAXED);
}

template <class T>
FM_BUILTIN T atomicCAS(T *address, T expected, T value) {
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

using fm_shared_pointer = __attribute__((address_space(3))) void *;

FM_BUILTIN unsigned long long __cvta_generic_to_shared(const void *pointer) {
  return (unsigned long long)(fm_shared_pointer)pointer;
}

FM_BUILTIN void *__cvta_shared_to_generic(unsigned long long address) {
  return (void *)(fm_shared_pointer)address;
}
