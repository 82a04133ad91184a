/* A mod's float functions. The precise ones are within a few units in the last place; those that
 * usually turn an index into a bucket or a phase work in twice the precision, and so nearly always
 * round as the host does. A host uses libm instead, unless FM_OWN_MATH asks for these. */
#ifndef FM_TEMPLATES_MOD_MATH_H
#define FM_TEMPLATES_MOD_MATH_H

#include "templates/mod/log.h"

#define FM_PI 3.141592653589793
/* Above this, atan(t) is pi / 4 + atan((t - 1) / (t + 1)). */
#define FM_TAN_PI_8 0.41421356237309503

#if FM_CUDA
#define FM_UNROLLED _Pragma("unroll")
#else
#define FM_UNROLLED
#endif

#if FM_CUDA || defined(FM_OWN_MATH)

FM_DEVICE float fm_exp(float a) {
  const float x = fm_min(fm_max(a, -110.0F), 90.0F);
  const float power = fm_mul(x, (float)FM_LOG2_E);
  const float lost =
      fm_fma(x, (float)(FM_LOG2_E - (float)FM_LOG2_E), fm_fma(x, (float)FM_LOG2_E, -power));
  return fm_exp2(power) * fm_fma(lost, (float)FM_LN_2, 1.0F);
}

/* Near zero, a continued fraction avoids the cancellation in 1 - 2 / (exp(2x) + 1). */
FM_DEVICE float fm_tanh(float a) {
  const float x = fm_abs(a);
  const float square = x * x;
  const float shortfall = square * (315.0F + 14.0F * square) *
                          fm_reciprocal_fast(945.0F + square * (420.0F + 15.0F * square));
  const float large = 1.0F - 2.0F * fm_reciprocal_fast(fm_exp(x + x) + 1.0F);
  return fm_with_sign_of(a, x < 0.625F ? x - x * shortfall : large);
}

/* Least-squares fits: of erf(x) / x - 1 in x^2 below 1, and of log2(erfc(x)) in x - 1 above it. */
FM_DEVICE float fm_erf(float a) {
  const float x = fm_min(fm_abs(a), 4.0F);
  const float s = x * x;
  const float t = x - 1.0F;
  float near = -0.026855985F + s * (0.0051927646F + s * (-0.0008051772F + s * 7.9993697e-05F));
  near = 0.12837917F + s * (-0.37612629F + s * (0.11283633F + s * near));
  float far = -0.059817079F + t * (0.014162429F + t * (-0.0025463973F + t * 0.00024219717F));
  far = -2.6684167F + t * (-3.8072236F + t * (-1.2163748F + t * far));
  return fm_with_sign_of(a, x < 1.0F ? fm_fma(x, near, x) : 1.0F - fm_exp2_fast(far));
}

FM_DEVICE double fm_power_of_two(int exponent) { return fm_bits_double((exponent + 1023LL) << 52); }
FM_DEVICE int fm_exponent_of(double positive) {
  return (int)(fm_double_bits(positive) >> 52) - 1023;
}

/* For a normal float's range; good to about 2^-45. */
FM_DEVICE double fm_reciprocal_double(double x) {
  const double guess = fm_reciprocal_fast((float)x);
  return guess + guess * (1.0 - x * guess);
}

/* With x = m * 2^e and m near 1, log(m) is 2 atanh((m - 1) / (m + 1)). */
FM_DEVICE double fm_log2_double(double x) {
  const bool ordinary = x > 0 && x < 1e300;
  const double positive = ordinary ? x : 1.0; /* no branch, so that neighbouring calls overlap */
  const int exponent = fm_exponent_of(positive * 1.4142135623730951);
  const double m = positive * fm_power_of_two(-exponent);
  const double s = (m - 1.0) * fm_reciprocal_double(m + 1.0);
  const double t = s * s;
  const double tail = 1.0 / 9 + t * (1.0 / 11 + t * (1.0 / 13 + t * (1.0 / 15)));
  const double series = 1.0 + t * (1.0 / 3 + t * (1.0 / 5 + t * (1.0 / 7 + t * tail)));
  const float special = x == 0 ? -FM_INFINITY : x > 0 ? FM_INFINITY : FM_NAN;
  return ordinary ? exponent + 2 * FM_LOG2_E * s * series : special;
}

FM_DEVICE float fm_log1p(float a) {
  return fm_abs(a) < 0x1p-26F ? a : (float)(FM_LN_2 * fm_log2_double(1.0 + a));
}

FM_DEVICE float fm_exp2_double(double x) {
  if (!(x > -200 && x < 200)) return x < 0 ? 0.0F : x > 0 ? FM_INFINITY : FM_NAN;
  const double whole = fm_round_double(x);
  const double r = (x - whole) * FM_LN_2;
  double series = 1.0 / 5040 + r * (1.0 / 40320 + r * (1.0 / 362880 + r * (1.0 / 3628800)));
  series = 1.0 / 6 + r * (1.0 / 24 + r * (1.0 / 120 + r * (1.0 / 720 + r * series)));
  return (float)((1.0 + r * (1.0 + r * (0.5 + r * series))) * fm_power_of_two((int)whole));
}

FM_DEVICE float fm_pow(float a, float b) {
  const float base = fm_abs(a);
  if (b == 0 || a == 1 || (base == 1 && fm_abs(b) == FM_INFINITY)) return 1.0F;
  const bool whole = fm_floor(b) == b;
  if (a < 0 && base < FM_INFINITY && !whole) return FM_NAN;
  const float magnitude = fm_exp2_double(b * fm_log2_double(base));
  return whole && fm_floor(0.5F * b) != 0.5F * b ? fm_with_sign_of(a, magnitude) : magnitude;
}

FM_DEVICE double fm_off_whole(double x) { return x - fm_round_double(x); }

/* x / (2 pi), less whole turns. Each 28 bits of 1 / (2 pi) give an exact product with a float. */
FM_DEVICE double fm_turns(double x) {
  double turns = fm_off_whole(fm_off_whole(x * 0x28be60dp-28) + fm_off_whole(x * 0xb939105p-56));
  turns = fm_off_whole(turns + fm_off_whole(x * 0x4a7f09dp-84));
  turns = fm_off_whole(turns + fm_off_whole(x * 0x5f47d4dp-112));
  turns = fm_off_whole(turns + fm_off_whole(x * 0x377036dp-140));
  return turns + x * 0x8a5664fp-168 + x * 0x10e4107p-196;
}

FM_DEVICE float fm_sin_of_turns(double turns) {
  const double halves = fm_round_double(2 * turns);
  const double x = (turns - 0.5 * halves) * 6.283185307179586;
  const double s = -x * x;
  double series = 1.0 / 39916800 + s * (1.0 / 6227020800 + s * (1.0 / 1307674368000));
  series = 1.0 / 6 + s * (1.0 / 120 + s * (1.0 / 5040 + s * (1.0 / 362880 + s * series)));
  const float sine = (float)(x + x * s * series);
  return halves == 1 || halves == -1 ? -sine : sine;
}

FM_DEVICE float fm_sin(float a) { return a == 0 ? a : fm_sin_of_turns(fm_turns(a)); }
FM_DEVICE float fm_cos(float a) { return fm_sin_of_turns(fm_turns(a) + 0.25); }

FM_DEVICE float fm_atan2(float y, float x) {
  double near = fm_min(fm_abs(y), fm_abs(x)), far = fm_max(fm_abs(y), fm_abs(x));
  if (!(far > 0 && far < 1e300)) {
    near = near > 0 && near == far; /* both are infinite */
    far = 1;
  }
  const double unit = fm_power_of_two(-fm_exponent_of(far));
  const bool steep = near > FM_TAN_PI_8 * far;
  const double t =
      (steep ? near - far : near) * unit * fm_reciprocal_double((steep ? near + far : far) * unit);
  double series = 0;
  FM_UNROLLED for (int n = 27; n > 0; n -= 2) series = 1.0 / n - t * t * series;
  double angle = t * series + (steep ? FM_PI / 4 : 0);
  if (fm_abs(y) > fm_abs(x)) angle = FM_PI / 2 - angle;
  if (fm_float_bits(x) >> 31) angle = FM_PI - angle;
  return fm_is_nan(x) || fm_is_nan(y) ? FM_NAN : fm_with_sign_of(y, (float)angle);
}

/* C's fmod, by long division 20 bits at a time, in which every step is exact. */
FM_DEVICE float fm_truncated_mod(float a, float b) {
  double rest = fm_abs(a);
  const double divisor = fm_abs(b);
  if (!(rest < 1e300 && divisor > 0)) return FM_NAN;
  while (rest >= divisor) {
    const int exponent = fm_exponent_of(divisor);
    const int gap = fm_exponent_of(rest) - exponent;
    const int shift = gap > 20 ? gap - 20 : 0;
    const double step = divisor * fm_power_of_two(shift);
    const double inverse = fm_reciprocal_double(divisor * fm_power_of_two(-exponent));
    rest -= step * fm_round_double(rest * inverse * fm_power_of_two(-exponent - shift));
    if (rest < 0) rest += step;
  }
  return fm_with_sign_of(a, (float)rest);
}

#else

FM_DEVICE float fm_exp(float a) { return expf(a); }
FM_DEVICE float fm_tanh(float a) { return tanhf(a); }
FM_DEVICE float fm_erf(float a) { return erff(a); }
FM_DEVICE float fm_log2(float a) { return log2f(a); }
FM_DEVICE float fm_log(float a) { return logf(a); }
FM_DEVICE float fm_log1p(float a) { return log1pf(a); }
FM_DEVICE float fm_pow(float a, float b) { return powf(a, b); }
FM_DEVICE float fm_sin(float a) { return sinf(a); }
FM_DEVICE float fm_cos(float a) { return cosf(a); }
FM_DEVICE float fm_atan2(float y, float x) { return (float)atan2((double)y, (double)x); }
FM_DEVICE float fm_truncated_mod(float a, float b) { return fmodf(a, b); }

#endif

FM_DEVICE float fm_atan(float a) { return fm_atan2(a, 1.0F); }
FM_DEVICE float fm_rsqrt(float a) { return fm_div(1.0F, fm_sqrt(a)); }
FM_DEVICE float fm_sigmoid(float a) { return fm_div(1.0F, fm_add(1.0F, fm_exp(-a))); }
FM_DEVICE float fm_sign(float a) { return a > 0 ? 1.0F : a < 0 ? -1.0F : fm_abs(a); }

FM_DEVICE float fm_floor_mod(float a, float b) {
  const float rest = fm_truncated_mod(a, b);
  if (rest == 0) return fm_with_sign_of(b, 0.0F);
  return (rest < 0) == (b < 0) ? rest : fm_add(rest, b);
}

/* From the exact remainder, as in Python. */
FM_DEVICE float fm_floor_div(float a, float b) {
  const float rest = fm_truncated_mod(a, b);
  const float borrow = rest != 0 && (rest < 0) != (b < 0) ? 1.0F : 0.0F;
  const float nearly = fm_sub(fm_div(fm_sub(a, rest), b), borrow);
  const float ratio = fm_div(a, b);
  if (b == 0) return ratio;
  if (nearly == 0) return fm_with_sign_of(ratio, 0.0F);
  return fm_add(fm_floor(nearly), fm_sub(nearly, fm_floor(nearly)) > 0.5F ? 1.0F : 0.0F);
}

FM_DEVICE float fm_div_fast(float a, float b) { return a * fm_reciprocal_fast(b); }
FM_DEVICE float fm_exp_fast(float a) { return fm_exp2_fast(a * (float)FM_LOG2_E); }
FM_DEVICE float fm_log_fast(float a) { return fm_log2_fast(a) * (float)FM_LN_2; }
FM_DEVICE float fm_sigmoid_fast(float a) { return fm_reciprocal_fast(1.0F + fm_exp_fast(-a)); }

FM_DEVICE float fm_log1p_fast(float a) {
  const float series = a + a * a * (-0.5F + a * (1.0F / 3 - 0.25F * a));
  return fm_abs(a) < 0x1p-5F ? series : fm_log_fast(1.0F + a);
}

FM_DEVICE float fm_atan2_fast(float y, float x) {
  /* Both are brought into the range where a sum and a reciprocal are normal floats. */
  const float most = fm_max(fm_abs(y), fm_abs(x));
  const float unit = most < 0x1p-60F ? 0x1p60F : most > 0x1p60F ? 0x1p-60F : 1.0F;
  const float near = fm_min(fm_min(fm_abs(y), fm_abs(x)) * unit, 0x1p124F);
  const float far = most == 0 ? 1.0F : fm_min(most * unit, 0x1p124F);
  const bool steep = near > (float)FM_TAN_PI_8 * far;
  const float t = fm_div_fast(steep ? near - far : near, steep ? near + far : far);
  float series = 0;
  FM_UNROLLED for (int n = 15; n > 0; n -= 2) series = 1.0F / (float)n - t * t * series;
  float angle = t * series + (steep ? (float)(FM_PI / 4) : 0.0F);
  if (fm_abs(y) > fm_abs(x)) angle = (float)(FM_PI / 2) - angle;
  return fm_with_sign_of(y, fm_float_bits(x) >> 31 ? (float)FM_PI - angle : angle);
}

/* A minimax polynomial on [-1, 1], and beyond that the complement of the reciprocal's angle. */
FM_DEVICE float fm_atan_fast(float a) {
  const bool steep = fm_abs(a) > 1;
  const float t = steep ? fm_reciprocal_fast(a) : a, square = t * t;
  float series = -0.0602027439F + square * (0.024733752F + square * -0.00482243625F);
  series = -0.14041321F + square * (0.0996844992F + square * series);
  series = -0.333323926F + square * (0.199742138F + square * series);
  const float angle = t * (1.0F + square * series);
  return steep ? fm_with_sign_of(a, (float)(FM_PI / 2)) - angle : angle;
}

#if !FM_CUDA || (defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 750)
FM_UNARY(fm_tanh_fast, "tanh.approx.f32", tanhf(a))
#else
FM_DEVICE float fm_tanh_fast(float a) { return fm_tanh(a); }
#endif

#endif
