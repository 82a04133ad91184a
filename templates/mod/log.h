/* Logarithms that nearly always round as the host's do, as a bucket such as T5's needs. They work
 * in float-float arithmetic, since a double's instructions queue behind the tensor cores'. */
#ifndef FM_TEMPLATES_MOD_LOG_H
#define FM_TEMPLATES_MOD_LOG_H

#include "templates/mod/basics.h"

#define FM_LN_2 0.6931471805599453
#define FM_LOG2_E 1.4426950408889634

#if FM_CUDA || defined(FM_OWN_MATH)

/* The sum of two floats, the second far smaller. */
typedef struct fm_float_float {
  float high, low;
} fm_float_float;

FM_DEVICE fm_float_float fm_ff(float high, float low) {
  const fm_float_float value = {high, low};
  return value;
}

#define FM_FF_CONSTANT(value) fm_ff((float)(value), (float)((value) - (float)(value)))

FM_DEVICE fm_float_float fm_ff_mul(fm_float_float a, fm_float_float b) {
  const float high = fm_mul(a.high, b.high);
  return fm_ff(high, fm_fma(a.high, b.low, fm_fma(a.low, b.high, fm_fma(a.high, b.high, -high))));
}

/* `a` is zero, or the larger in magnitude. */
FM_DEVICE fm_float_float fm_ff_add(fm_float_float a, fm_float_float b) {
  const float high = fm_add(a.high, b.high);
  return fm_ff(high, fm_add(fm_sub(b.high, fm_sub(high, a.high)), fm_add(a.low, b.low)));
}

/* With a = m * 2^e and m near 1, log(m) is 2 atanh(s), where s = (m - 1) / (m + 1). This gives
 * e * per_octave + atanh(s) * per_atanh. */
FM_DEVICE float fm_log_scaled(float a, fm_float_float per_octave, fm_float_float per_atanh) {
  const bool is_subnormal = a < 0x1p-126F;
  const unsigned bits = fm_float_bits(is_subnormal ? a * 0x1p24F : a);
  const int exponent = (int)(bits - 0x3f3504f3U) >> 23; /* from the bits of sqrt(1 / 2) */
  const float m = fm_bits_float(bits - ((unsigned)exponent << 23));
  const fm_float_float below = fm_ff_add(fm_ff(1, -0.0F), fm_ff(m, -0.0F));
  const float above = fm_sub(m, 1), inverse = fm_reciprocal_fast(below.high);
  const float ratio = fm_mul(above, inverse);
  const fm_float_float s =
      fm_ff(ratio, inverse * fm_fma(-ratio, below.low, fm_fma(-ratio, below.high, above)));

  const fm_float_float square = fm_ff_mul(s, s);
  const float t = square.high;
  const float tail = 1.0F / 5 + t * (1.0F / 7 + t * (1.0F / 9 + t * (1.0F / 11 + t * (1.0F / 13))));
  const fm_float_float series = fm_ff_add(FM_FF_CONSTANT(1.0 / 3), fm_ff(t * tail, -0.0F));
  const fm_float_float atanh = fm_ff_add(s, fm_ff_mul(fm_ff_mul(s, square), series));

  const fm_float_float octaves = fm_ff((float)(exponent - 24 * is_subnormal), 0);
  const fm_float_float sum = fm_ff_add(fm_ff_mul(octaves, per_octave), fm_ff_mul(atanh, per_atanh));
  const float special = a == 0 ? -FM_INFINITY : a > 0 ? FM_INFINITY : FM_NAN;
  return a > 0 && a < FM_INFINITY ? fm_add(sum.high, sum.low) : special;
}

FM_DEVICE float fm_log(float a) { return fm_log_scaled(a, FM_FF_CONSTANT(FM_LN_2), fm_ff(2, 0)); }
FM_DEVICE float fm_log2(float a) {
  return fm_log_scaled(a, fm_ff(1, 0), FM_FF_CONSTANT(2 * FM_LOG2_E));
}

#endif
#endif
