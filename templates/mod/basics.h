/* The single instructions that a mod's operations are made of: PTX under CUDA, where no toolkit
 * header or builtin is assumed, and C11 on the host. No asm is volatile, so all of it is shared and
 * hoisted like any other arithmetic. */
#ifndef FM_TEMPLATES_MOD_BASICS_H
#define FM_TEMPLATES_MOD_BASICS_H

#if defined(__CUDACC__) || defined(__CUDACC_RTC__) || defined(__CUDA__)
#define FM_CUDA 1
#else
#define FM_CUDA 0
#include <math.h>
#include <stdbool.h>
#include <string.h>
#endif

#if !FM_CUDA
#define FM_DEVICE static inline
#elif defined(__clang__) && defined(__CUDA__)
#define FM_DEVICE __attribute__((device, always_inline)) inline
#else
#define FM_DEVICE __device__ __forceinline__
#endif

/* Each defines a function from its instruction and its meaning in C. The host's volatile keeps its
 * compiler from fusing a product into a sum. */
#if FM_CUDA
#define FM_INSTRUCTION(type, result, declaration, ptx, host, ...) \
  FM_DEVICE type declaration {                                    \
    type r;                                                       \
    asm(ptx : result(r) : __VA_ARGS__);                           \
    return r;                                                     \
  }
#define FM_BIT_CAST(to, result, name, from, operand, ptx) \
  FM_INSTRUCTION(to, result, name(from a), ptx " %0, %1;", 0, operand(a))
#else
#define FM_INSTRUCTION(type, result, declaration, ptx, host, ...) \
  FM_DEVICE type declaration {                                    \
    volatile type r = (host);                                     \
    return r;                                                     \
  }
#define FM_BIT_CAST(to, result, name, from, operand, ptx) \
  FM_DEVICE to name(from a) {                             \
    to r;                                                 \
    memcpy(&r, &a, sizeof r);                             \
    return r;                                             \
  }
#endif

#define FM_UNARY(name, ptx, host) \
  FM_INSTRUCTION(float, "=f", name(float a), ptx " %0, %1;", host, "f"(a))
#define FM_BINARY(name, ptx, host) \
  FM_INSTRUCTION(float, "=f", name(float a, float b), ptx " %0, %1, %2;", host, "f"(a), "f"(b))

FM_BIT_CAST(unsigned, "=r", fm_float_bits, float, "f", "mov.b32")
FM_BIT_CAST(float, "=f", fm_bits_float, unsigned, "r", "mov.b32")
FM_BIT_CAST(long long, "=l", fm_double_bits, double, "d", "mov.b64")
FM_BIT_CAST(double, "=d", fm_bits_double, long long, "l", "mov.b64")

#define FM_INFINITY fm_bits_float(0x7f800000U)
#define FM_NAN fm_bits_float(0x7fffffffU)

/* Rounded once each, and never fused. */
FM_BINARY(fm_add, "add.rn.f32", a + b)
FM_BINARY(fm_sub, "sub.rn.f32", a - b)
FM_BINARY(fm_mul, "mul.rn.f32", (a * b))
FM_BINARY(fm_div, "div.rn.f32", a / b)
FM_UNARY(fm_sqrt, "sqrt.rn.f32", sqrtf(a))
FM_UNARY(fm_abs, "abs.f32", fabsf(a))
FM_UNARY(fm_floor, "cvt.rmi.f32.f32", floorf(a))
FM_UNARY(fm_ceil, "cvt.rpi.f32.f32", ceilf(a))
FM_UNARY(fm_round, "cvt.rni.f32.f32", rintf(a))
FM_BINARY(fm_with_sign_of, "copysign.f32", copysignf(b, a))
FM_INSTRUCTION(float, "=f", fm_fma(float a, float b, float c), "fma.rn.f32 %0, %1, %2, %3;",
               fmaf(a, b, c), "f"(a), "f"(b), "f"(c))
FM_INSTRUCTION(double, "=d", fm_round_double(double a), "cvt.rni.f64.f64 %0, %1;", rint(a), "d"(a))

/* The special-function unit. Only fm_exp2 keeps subnormals. */
FM_UNARY(fm_exp2, "ex2.approx.f32", exp2f(a))
FM_UNARY(fm_exp2_fast, "ex2.approx.ftz.f32", exp2f(a))
FM_UNARY(fm_log2_fast, "lg2.approx.ftz.f32", log2f(a))
FM_UNARY(fm_reciprocal_fast, "rcp.approx.ftz.f32", 1 / a)
FM_UNARY(fm_sqrt_fast, "sqrt.approx.ftz.f32", sqrtf(a))
FM_UNARY(fm_rsqrt_fast, "rsqrt.approx.ftz.f32", 1 / sqrtf(a))

FM_DEVICE bool fm_is_nan(float a) { return a != a; }

/* Both pass NaN on, and put -0 below +0. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
FM_BINARY(fm_min, "min.NaN.f32", 0)
FM_BINARY(fm_max, "max.NaN.f32", 0)
#else
FM_DEVICE float fm_min(float a, float b) {
  if (a == b) return fm_bits_float(fm_float_bits(a) | fm_float_bits(b));
  return a < b || fm_is_nan(a) ? a : b;
}
FM_DEVICE float fm_max(float a, float b) { return -fm_min(-a, -b); }
#endif

/* Toward zero and saturating. NaN gives 0, which the 64-bit instruction does not promise. */
FM_INSTRUCTION(int, "=r", fm_to_int32(float a), "cvt.rzi.s32.f32 %0, %1;",
               fm_is_nan(a) ? 0 : (int)fmax(fmin(a, 2147483647.0), -2147483648.0), "f"(a))
FM_INSTRUCTION(long long, "=l", fm_saturate64(float a), "cvt.rzi.s64.f32 %0, %1;",
               a >= 0x1p63F ? 0x7fffffffffffffffLL : (long long)fmaxf(a, -0x1p63F), "f"(a))
FM_DEVICE long long fm_to_int64(float a) { return fm_is_nan(a) ? 0 : fm_saturate64(a); }

FM_INSTRUCTION(int, "=r", fm_leading_zeros(unsigned a), "clz.b32 %0, %1;",
               a ? __builtin_clz(a) : 32, "r"(a))

#if !FM_CUDA
FM_DEVICE float fm_host_f16_magnitude(unsigned exponent, unsigned fraction) {
  if (exponent == 31) return fraction ? NAN : INFINITY;
  return exponent ? ldexpf((float)(fraction + 1024), (int)exponent - 25)
                  : (float)fraction * 0x1p-24F;
}
#endif
FM_INSTRUCTION(float, "=f", fm_widen_f16(unsigned short a), "cvt.f32.f16 %0, %1;",
               (a >> 15 ? -1.0F : 1.0F) * fm_host_f16_magnitude(a >> 10 & 31U, a & 1023U), "h"(a))

#endif
