/* Checks the device's own float functions against libm in double, and its int divisions against the
 * evaluator. Being C11, this also shows that mod/ops.h serves ahead-of-time output. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FM_OWN_MATH
#include "templates/mod/ops.h"
#include "tests/support/api.h"
#include "tests/support/random_mod.h"

enum { SAMPLES = 100000 };

static uint64_t seed = 1;

/* Any bits at all, a value of ordinary size, or a special case. */
static float any_float(void) {
  static const float specials[] = {0, -0.0F, 1, -1, 2, -2, 3, -3, 0.5F, INFINITY, -INFINITY, NAN};
  int kind = random_mod_below(&seed, 5);
  if (kind == 0) return specials[random_mod_below(&seed, sizeof specials / sizeof *specials)];
  if (kind == 1) return fm_bits_float((unsigned)(random_mod_bits(&seed) >> 32));
  float whole = (float)(random_mod_below(&seed, 1 << 25) - (1 << 24));
  return ldexpf(whole, -17 - random_mod_below(&seed, 12));
}

static bool within_ulps(float actual, double expected, double ulps) {
  if (isnan(expected)) return isnan(actual);
  if (actual == (float)expected) return true;
  int exponent = 0;
  frexp(fmax(fabs(expected), FLT_MIN), &exponent);
  return fabs(actual - expected) <= ldexp(ulps, exponent - 24);
}

static void functions_are_accurate(void **state) {
  (void)state;
  static const struct {
    const char *name;
    float (*own)(float);
    double (*reference)(double);
    double ulps;
  } functions[] = {
      {"exp", fm_exp, exp, 3},       {"tanh", fm_tanh, tanh, 3},
      {"erf", fm_erf, erf, 3},       {"log", fm_log, log, 0.51},
      {"log2", fm_log2, log2, 0.51}, {"sin", fm_sin, sin, 1},
      {"cos", fm_cos, cos, 1},       {"log1p", fm_log1p, log1p, 0.51},
      {"atan", fm_atan, atan, 0.51}, {"fast atan", fm_atan_fast, atan, 8},
  };
  for (size_t i = 0; i < SAMPLES * sizeof functions / sizeof *functions; i++) {
    float x = any_float();
    float actual = functions[i / SAMPLES].own(x);
    double expected = functions[i / SAMPLES].reference(x);
    if (!within_ulps(actual, expected, functions[i / SAMPLES].ulps)) {
      fail_msg("%s(%a) is %a, not %a", functions[i / SAMPLES].name, x, actual, expected);
    }
  }
}

static bool matches(float actual, fm_op op, float a, float b) {
  float expected = fm_eval_op(op, FM_TYPE_FLOAT, (fm_value[]){{.f = a}, {.f = b}}).f;
  return isnan(expected) ? isnan(actual) : fm_float_bits(actual) == fm_float_bits(expected);
}

static void binary_functions_are_accurate(void **state) {
  (void)state;
  for (int i = 0; i < SAMPLES; i++) {
    float a = any_float();
    float b = any_float();
    if (!within_ulps(fm_pow(a, b), pow((double)a, (double)b), 0.51)) fail_msg("pow(%a, %a)", a, b);
    double angle = atan2((double)a, (double)b);
    if (!within_ulps(fm_atan2(a, b), angle, 0.51)) fail_msg("atan2(%a, %a)", a, b);
    if (!isnan(angle) && !(fabs(fm_atan2_fast(a, b) - angle) < 1e-6))
      fail_msg("fast atan2(%a, %a)", a, b);
    if (!matches(fm_floor_mod(a, b), FM_OP_MOD, a, b)) fail_msg("%a %% %a", a, b);
    if (!matches(fm_floor_div(a, b), FM_OP_FLOOR_DIV, a, b)) fail_msg("%a // %a", a, b);
    assert_true(matches(fm_min(a, b), FM_OP_MIN, a, b) && matches(fm_max(a, b), FM_OP_MAX, a, b));
  }
}

/* Of any width, and often beside a power of two. */
static int64_t any_int(int bits) {
  int shift = 64 - bits + random_mod_below(&seed, bits);
  if (random_mod_below(&seed, 2)) return (int64_t)random_mod_bits(&seed) >> shift;
  int64_t ones = INT64_MAX >> shift;
  int64_t near = ones - random_mod_below(&seed, 2) + (shift > 64 - bits ? 2 : 0);
  return random_mod_below(&seed, 2) ? near : ~near;
}

static int64_t evaluate(fm_op op, int64_t a, int64_t b) {
  return fm_eval_op(op, FM_TYPE_INT, (fm_value[]){{.i = a}, {.i = b}}).i;
}

static void int_divisions_match_the_evaluator(void **state) {
  (void)state;
  for (int i = 0; i < 5 * SAMPLES; i++) {
    int64_t wide_a = any_int(64);
    int64_t wide_b = any_int(64);
    assert_int_equal(fm_floor_div64(wide_a, wide_b), evaluate(FM_OP_FLOOR_DIV, wide_a, wide_b));
    assert_int_equal(fm_mod64(wide_a, wide_b), evaluate(FM_OP_MOD, wide_a, wide_b));
    assert_int_equal(fm_bit_length64(wide_a), evaluate(FM_OP_BIT_LENGTH, wide_a, 0));
    int a = (int)any_int(32);
    int b = (int)any_int(32);
    assert_int_equal(fm_mod32(a, b), evaluate(FM_OP_MOD, a, b));
    if (a == INT32_MIN) continue;
    assert_int_equal(fm_floor_div32(a, b), evaluate(FM_OP_FLOOR_DIV, a, b));
    assert_int_equal(fm_floor_div_by(a, fm_divisor_of(b)), evaluate(FM_OP_FLOOR_DIV, a, b));
    assert_int_equal(fm_mod_by(a, b, fm_divisor_of(b)), evaluate(FM_OP_MOD, a, b));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(functions_are_accurate),
      cmocka_unit_test(binary_functions_are_accurate),
      cmocka_unit_test(int_divisions_match_the_evaluator),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
