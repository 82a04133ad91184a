// Turns 8-bit elements into the kernel's 16-bit dtype, which holds every one of them exactly.
#pragma once
#include "templates/core/common.cuh"

// Whether K and V are widened, once they are in shared memory and in the tile that they arrive in.
// With FM_FP8 only V is.
#define FM_WIDENS (FM_KV_STORED != 0 && !FM_KEY_WARPS)

namespace fm {

#if FM_KV_STORED
using CacheElement = unsigned char;
#else
using CacheElement = Element;
#endif

// Bytes 0 and 1 of a word, or 2 and 3, as two f16s.
template <int kStored, int kPair>
FM_DEVICE unsigned pair_as_f16(unsigned word) {
  constexpr unsigned kOne = 0x3c003c00, kMinusZero = 0x80008000;
  if constexpr (kStored == FM_STORED_E5M2) {
    return permute_bytes(word, 0, kPair ? 0x3424 : 0x1404);
  } else if constexpr (kStored == FM_STORED_I8) {
    // Under an upper byte of 0x64, the byte x + 128 makes the f16 x + 1152.
    constexpr unsigned kMinus1152 = 0xe480e480;
    unsigned raised = permute_bytes(word ^ 0x80808080, 0x64, kPair ? 0x4342 : 0x4140);
    return multiply_add_f16x2(raised, kOne, kMinus1152);
  } else if constexpr (kConvertsE4m3) {
    return convert_e4m3x2<kPair>(word);
  } else {
    // With its fields where an f16 has them, it is 256 times too small. Only NaN carries into the
    // exponent's top bit when 1 is added to its fraction.
    constexpr unsigned k256 = 0x5c005c00;
    unsigned fields = permute_bytes(word, 0, kPair ? 0xb3a2 : 0x9180) << 7 & 0xbf80bf80;
    return multiply_add_f16x2(fields | ((fields + 0x00800080) & 0x40004000), k256, kMinusZero);
  }
}

// Bytes 0 and 2 of a word, as two bf16s. Under an upper byte of 0x43, seven bits make 128 more than
// themselves, and the sign bit makes 128 or 256, which is what must be taken off.
FM_DEVICE unsigned even_i8_as_bf16(unsigned word) {
  constexpr unsigned k128 = 0x43004300, kMinusOne = 0xbf80bf80;
  const unsigned upper = opaque(k128);  // or each mask takes two instructions
  return multiply_add_bf16x2((word & 0x00800080) | upper, kMinusOne, (word & 0x007f007f) | upper);
}

// Makes two 16-bit pairs of a word's four bytes. With kScaled they are multiplied and rounded.
template <int kStored, bool kScaled = false, bool kBfloat16 = config::kBfloat16Operands>
FM_DEVICE void widen_bytes(unsigned word, unsigned *half2s, float scale = 1.0f) {
  if constexpr (kStored == FM_STORED_I8 && kBfloat16 && !kScaled) {
    half2s[0] = even_i8_as_bf16(permute_bytes(word, 0, 0x4140));
    half2s[1] = even_i8_as_bf16(permute_bytes(word, 0, 0x4342));
    return;
  }
  half2s[0] = pair_as_f16<kStored, 0>(word);
  half2s[1] = pair_as_f16<kStored, 1>(word);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (!kBfloat16 && !kScaled) break;
    float first = fm_widen_f16((unsigned short)half2s[i]), second = fm_widen_f16(half2s[i] >> 16);
    half2s[i] = kScaled ? pack_half2(first * scale, second * scale) : pack_half2(first, second);
  }
}

// Makes one pair of bytes 0 and 2, and another of bytes 1 and 3.
template <int kStored>
FM_DEVICE void widen_interleaved(unsigned word, unsigned &even, unsigned &odd) {
  if constexpr (kStored == FM_STORED_I8 && config::kBfloat16Operands) {
    even = even_i8_as_bf16(word);
    odd = even_i8_as_bf16(word >> 8);
  } else {
    unsigned half2s[2];
    widen_bytes<kStored>(permute_bytes(word, 0, 0x3120), half2s);
    even = half2s[0];
    odd = half2s[1];
  }
}

// Eight elements of K or V.
template <bool kScaled>
FM_DEVICE Vector widen_cached(unsigned first, unsigned second, float scale) {
  Vector wide;
  widen_bytes<FM_KV_STORED, kScaled>(first, wide.words, scale);
  widen_bytes<FM_KV_STORED, kScaled>(second, wide.words + 2, scale);
  return wide;
}

}  // namespace fm
