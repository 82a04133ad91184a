/* The operations that generated code calls: ints, tensor reads, staged words and summaries' keys,
 * with the floats of math.h. Valid as CUDA C++, host C++ and C11. */
#ifndef FM_TEMPLATES_MOD_OPS_H
#define FM_TEMPLATES_MOD_OPS_H

#include "templates/abi/scope.h"
#include "templates/mod/math.h"

/* ---- Ints ------------------------------------------------------------------------------------ */

typedef unsigned fm_unsigned32;
typedef unsigned long long fm_unsigned64;

FM_DEVICE long long fm_neg64(long long a) { return (long long)(0 - (fm_unsigned64)a); }
FM_DEVICE long long fm_abs64(long long a) { return a < 0 ? fm_neg64(a) : a; }
FM_DEVICE long long fm_min64(long long a, long long b) { return a < b ? a : b; }
FM_DEVICE long long fm_max64(long long a, long long b) { return a > b ? a : b; }

/* For sm_90 and sm_100, ptxas 13.0 turns max(max(a, -b), c) of signed 32-bit ints into
 * max(a, b, c), and so with min. Compilers make both of its halves out of other operations, so it
 * is shown neither a negation nor a signed extreme. */
FM_INSTRUCTION(int, "=r", fm_neg32(int a), "not.b32 %0, %1; add.s32 %0, %0, 1;",
               (int)(0 - (unsigned)a), "r"(a))
FM_INSTRUCTION(int, "=r", fm_abs32(int a), "abs.s32 %0, %1;", a < 0 ? fm_neg32(a) : a, "r"(a))
FM_INSTRUCTION(unsigned, "=r", fm_min_unsigned(unsigned a, unsigned b), "min.u32 %0, %1, %2;",
               a < b ? a : b, "r"(a), "r"(b))
FM_INSTRUCTION(unsigned, "=r", fm_max_unsigned(unsigned a, unsigned b), "max.u32 %0, %1, %2;",
               a > b ? a : b, "r"(a), "r"(b))

#define FM_FLIP_SIGN(a) ((unsigned)(a) ^ 0x80000000U)

FM_DEVICE int fm_min32(int a, int b) {
  return (int)FM_FLIP_SIGN(fm_min_unsigned(FM_FLIP_SIGN(a), FM_FLIP_SIGN(b)));
}
FM_DEVICE int fm_max32(int a, int b) {
  return (int)FM_FLIP_SIGN(fm_max_unsigned(FM_FLIP_SIGN(a), FM_FLIP_SIGN(b)));
}

/* These wrap. Generated code uses a 32-bit form only where the result fits. */
#define FM_INT_OPERATIONS(type, bits)                                                             \
  FM_DEVICE type fm_sign##bits(type a) { return (a > 0) - (a < 0); }                              \
  FM_DEVICE type fm_add##bits(type a, type b) { return (type)((fm_unsigned##bits)a + b); }        \
  FM_DEVICE type fm_sub##bits(type a, type b) { return (type)((fm_unsigned##bits)a - b); }        \
  FM_DEVICE type fm_mul##bits(type a, type b) { return (type)((fm_unsigned##bits)a * b); }        \
  FM_DEVICE type fm_shl##bits(type a, type b) {                                                   \
    return (fm_unsigned##bits)b < (bits) ? (type)((fm_unsigned##bits)a << b) : 0;                 \
  }                                                                                               \
  FM_DEVICE type fm_shr##bits(type a, type b) {                                                   \
    return a >> ((fm_unsigned##bits)b < (bits) ? b : (bits)-1);                                   \
  }                                                                                               \
  /* With a positive divisor, complementing a negative dividend turns truncation into a floor. */ \
  FM_DEVICE type fm_floor_div##bits(type a, type b) {                                             \
    if (b == 0) return 0;                                                                         \
    const bool below = b > 0 ? a < 0 : a > 0;                                                     \
    const fm_unsigned##bits dividend = (fm_unsigned##bits)(b > 0 ? a : fm_neg##bits(a));          \
    const fm_unsigned##bits flip = 0 - (fm_unsigned##bits)below;                                  \
    return (type)(((dividend ^ flip) / (fm_unsigned##bits)fm_abs##bits(b)) ^ flip);               \
  }                                                                                               \
  FM_DEVICE type fm_mod##bits(type a, type b) {                                                   \
    return b == 0 ? 0 : fm_sub##bits(a, fm_mul##bits(fm_floor_div##bits(a, b), b));               \
  }

FM_INT_OPERATIONS(int, 32)
FM_INT_OPERATIONS(long long, 64)

FM_DEVICE int fm_bit_length32(int a) { return a > 0 ? 32 - fm_leading_zeros((unsigned)a) : 0; }
FM_DEVICE int fm_bit_length64(long long a) {
  if (a < 0) return 0;
  return a >> 31 ? 63 - fm_leading_zeros((unsigned)(a >> 31)) : fm_bit_length32((int)a);
}

/* Division by a value that is fixed for a head. With 2^shift >= |divisor|, the multiplier is
 * 2^(31 + shift) / |divisor| rounded up, which is exact for every dividend below 2^31. */
typedef struct fm_divisor {
  unsigned multiplier;
  int shift, sign;
} fm_divisor;

FM_DEVICE fm_divisor fm_divisor_of(int value) {
  const unsigned size = value == 0 ? 1 : (unsigned)fm_abs32(value);
  const int shift = 32 - fm_leading_zeros(size - 1);
  /* A float's estimate, corrected twice, spares the kernel a 64-bit division routine. */
  const long long target = 1LL << (31 + shift);
  const float inverse = fm_reciprocal_fast((float)size);
  long long quotient = fm_saturate64((float)target * inverse);
  quotient += fm_to_int32(fm_round((float)(target - quotient * size) * inverse));
  quotient += quotient * size < target;
  const fm_divisor divisor = {(unsigned)quotient, shift, fm_sign32(value)};
  return divisor;
}

/* `a` is above the least int. */
FM_DEVICE int fm_floor_div_by(int a, fm_divisor divisor) {
  const int dividend = a * divisor.sign;
  const unsigned flip = (unsigned)(dividend >> 31);
  const unsigned doubled = ((unsigned)dividend ^ flip) * 2;
  const unsigned high = (unsigned)((unsigned long long)doubled * divisor.multiplier >> 32);
  return (int)((high >> divisor.shift) ^ flip);
}

FM_DEVICE int fm_mod_by(int a, int b, fm_divisor divisor) {
  return b == 0 ? 0 : fm_sub32(a, fm_mul32(fm_floor_div_by(a, divisor), b));
}

/* ---- Tensor reads ---------------------------------------------------------------------------- */

/* One index's share of a read, kept apart so that it hoists with the index. */
typedef struct fm_place {
  unsigned long long offset; /* in elements */
  bool inside;
} fm_place;

FM_DEVICE fm_place fm_first_place(void) {
  const fm_place place = {0, true};
  return place;
}

/* For an index that is never negative. */
FM_DEVICE fm_place fm_along(int index, fm_word size, fm_word stride) {
  const fm_place place = {(unsigned)index * (unsigned long long)stride.i,
                          (unsigned)index < (unsigned)fm_min64(size.i, 1LL << 31)};
  return place;
}

FM_DEVICE fm_place fm_along_signed(long long index, fm_word size, fm_word stride) {
  const unsigned long long position = (unsigned long long)(index < 0 ? index + size.i : index);
  const fm_place place = {position * (unsigned long long)stride.i,
                          position < (unsigned long long)size.i};
  return place;
}

FM_DEVICE fm_place fm_join(fm_place a, fm_place b) {
  const fm_place place = {a.offset + b.offset, a.inside && b.inside};
  return place;
}

/* One axis further into a contiguous tensor. */
FM_DEVICE fm_place fm_nest(fm_place outer, long long index, fm_word size) {
  const fm_word unit = {1};
  outer.offset *= (unsigned long long)size.i;
  return fm_join(outer, fm_along_signed(index, size, unit));
}

/* From sm_90, a kernel may start while the one before it still writes the tensor. A read must then
 * stay after griddepcontrol.wait: the C++ compiler keeps volatile asms in order, and ptxas does the
 * same for any load but ld.global.nc. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define FM_READ_ASM asm volatile
#define FM_READ_PTX "ld.global."
#else
#define FM_READ_ASM asm
#define FM_READ_PTX "ld.global.nc."
#endif

/* The predicate is inside the asm, so that no compiler can move the load ahead of its check. */
#if FM_CUDA
#define FM_READER(type, result, name, element, load, move)                            \
  FM_DEVICE type name(fm_word tensor, fm_place place) {                               \
    type r;                                                                           \
    FM_READ_ASM("{\n.reg .pred p;\nsetp.ne.u32 p, %2, 0;\nmov." move                  \
                " %0, 0;\n@p " FM_READ_PTX load " %0, [%1];\n}"                       \
                : result(r)                                                           \
                : "l"((unsigned long long)tensor.i + place.offset * sizeof(element)), \
                  "r"((unsigned)place.inside));                                       \
    return r;                                                                         \
  }
#else
#define FM_READER(type, result, name, element, load, move)                                \
  FM_DEVICE type name(fm_word tensor, fm_place place) {                                   \
    return place.inside ? ((const element *)tensor.address)[(long long)place.offset] : 0; \
  }
#endif

FM_READER(int, "=r", fm_read_i8, signed char, "s8", "b32")
FM_READER(int, "=r", fm_read_u8, unsigned char, "u8", "b32")
FM_READER(int, "=r", fm_read_i16, short, "s16", "b32")
FM_READER(int, "=r", fm_read_i32, int, "s32", "b32")
FM_READER(long long, "=l", fm_read_i64, long long, "s64", "b64")
FM_READER(float, "=f", fm_read_f32, float, "f32", "b32")
FM_READER(unsigned, "=r", fm_read_u16, unsigned short, "u16", "b32")

FM_DEVICE bool fm_read_bool(fm_word tensor, fm_place place) {
  return fm_read_u8(tensor, place) != 0;
}
FM_DEVICE float fm_read_bf16(fm_word tensor, fm_place place) {
  return fm_bits_float(fm_read_u16(tensor, place) << 16);
}
FM_DEVICE float fm_read_f16(fm_word tensor, fm_place place) {
  return fm_widen_f16((unsigned short)fm_read_u16(tensor, place));
}

/* The same from a tile that a template has copied. */
FM_DEVICE bool fm_tiled_bool(const void *copy) { return *(const unsigned char *)copy != 0; }
FM_DEVICE int fm_tiled_i8(const void *copy) { return *(const signed char *)copy; }
FM_DEVICE int fm_tiled_u8(const void *copy) { return *(const unsigned char *)copy; }
FM_DEVICE int fm_tiled_i16(const void *copy) { return *(const short *)copy; }
FM_DEVICE int fm_tiled_i32(const void *copy) { return *(const int *)copy; }
FM_DEVICE long long fm_tiled_i64(const void *copy) { return *(const long long *)copy; }
FM_DEVICE float fm_tiled_f32(const void *copy) { return *(const float *)copy; }
FM_DEVICE float fm_tiled_f16(const void *copy) {
  return fm_widen_f16(*(const unsigned short *)copy);
}
FM_DEVICE float fm_tiled_bf16(const void *copy) {
  return fm_bits_float((unsigned)*(const unsigned short *)copy << 16);
}

/* ---- Searches, lists and loops --------------------------------------------------------------- */

/* A binary search of one row. A NaN, on either side, sends it to the right. */
#define FM_SEARCHER(dtype, kind, type)                                                             \
  FM_DEVICE int fm_search_##dtype##_for_##kind(fm_word tensor, fm_place row, fm_word size,         \
                                               fm_word stride, type value, bool right) {           \
    int low = 0, high = row.inside ? (int)fm_min64(size.i, 0x7fffffff) : 0;                        \
    while (low < high) {                                                                           \
      const int middle = (int)(((unsigned)low + (unsigned)high) / 2);                              \
      const fm_place place = {row.offset + (unsigned)middle * (unsigned long long)stride.i, true}; \
      const type member = (type)fm_read_##dtype(tensor, place);                                    \
      const bool precedes = right ? value < member : value <= member;                              \
      high = precedes ? middle : high;                                                             \
      low = precedes ? low : middle + 1;                                                           \
    }                                                                                              \
    return low;                                                                                    \
  }
#define FM_INT_SEARCHERS(dtype) FM_SEARCHER(dtype, int, long long) FM_SEARCHER(dtype, float, float)

FM_INT_SEARCHERS(i8)
FM_INT_SEARCHERS(u8)
FM_INT_SEARCHERS(i16)
FM_INT_SEARCHERS(i32)
FM_INT_SEARCHERS(i64)
FM_SEARCHER(bool, int, long long)
FM_SEARCHER(bool, float, float)
FM_SEARCHER(f16, float, float)
FM_SEARCHER(bf16, float, float)
FM_SEARCHER(f32, float, float)

#define FM_LOOK_UP(table, count, index)         \
  ((index) < -(count) || (index) >= (count) ? 0 \
                                            : (table)[(index) < 0 ? (index) + (count) : (index)])

/* An innermost loop takes two terms at a time, so that their reads overlap. More would slow the
 * compile. */
#if FM_CUDA
#define FM_INNER_LOOP _Pragma("unroll 2")
#define FM_OUTER_LOOP _Pragma("unroll 1")
#else
#define FM_INNER_LOOP
#define FM_OUTER_LOOP
#endif

/* ---- Staged words ---------------------------------------------------------------------------- */

FM_DEVICE void fm_stage_bool(unsigned *words, bool value) { words[0] = value; }
FM_DEVICE void fm_stage_int(unsigned *words, int value) { words[0] = (unsigned)value; }
FM_DEVICE void fm_stage_float(unsigned *words, float value) { words[0] = fm_float_bits(value); }
FM_DEVICE void fm_stage_long(unsigned *words, long long value) {
  words[0] = (unsigned)value;
  words[1] = (unsigned)(value >> 32);
}

FM_DEVICE bool fm_unstage_bool(const unsigned *words) { return words[0] != 0; }
FM_DEVICE int fm_unstage_int(const unsigned *words) { return (int)words[0]; }
FM_DEVICE float fm_unstage_float(const unsigned *words) { return fm_bits_float(words[0]); }
FM_DEVICE long long fm_unstage_long(const unsigned *words) {
  return (long long)((unsigned long long)words[1] << 32 | words[0]);
}

/* ---- Summaries' keys ------------------------------------------------------------------------- */

/* Ints and bools are their own keys. Floats' keys are ordered as the floats are, with NaN beyond
 * the infinities, so that a NaN in a tile comes back as one of its bounds. */
FM_DEVICE int fm_flip_negative(int bits) { return bits < 0 ? bits ^ 0x7fffffff : bits; }
FM_DEVICE int fm_float_key(float value) { return fm_flip_negative((int)fm_float_bits(value)); }

FM_DEVICE bool fm_bool_from_key(long long key) { return key != 0; }
FM_DEVICE int fm_int_from_key(long long key) { return (int)key; }
FM_DEVICE long long fm_long_from_key(long long key) { return key; }
FM_DEVICE float fm_float_from_key(long long key) {
  return fm_bits_float((unsigned)fm_flip_negative((int)key));
}

#endif
