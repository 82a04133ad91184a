/* The narrow floats: every value survives a round trip, and every tie goes to the even side. */
#include <math.h>

#include "base/half.h"
#include "tests/dsl/dsl_test.h"

static void check_format(float (*widen)(uint16_t), uint16_t (*narrow)(float), uint16_t infinity) {
  for (uint16_t bits = 0; bits < infinity; bits++) {
    float value = widen(bits);
    assert_int_equal(narrow(value), bits);
    assert_int_equal(narrow(-value), bits | 0x8000);
    float step = bits + 1 < infinity ? widen(bits + 1) - value : value - widen(bits - 1);
    float tie = value + step / 2;
    assert_int_equal(narrow(tie), bits + bits % 2);
    assert_int_equal(narrow(nextafterf(tie, 0)), bits);
    assert_int_equal(narrow(nextafterf(tie, INFINITY)), bits + 1);
  }
  assert_true(widen(infinity | 0x8000) == -INFINITY);
  assert_int_equal(narrow(INFINITY), infinity);
  assert_true(isnan(widen(narrow(NAN))));
}

static void f16(void **state) {
  (void)state;
  assert_true(fm_f16_to_float(0x7bff) == 65504 && fm_f16_to_float(1) == 0x1p-24F);
  check_format(fm_f16_to_float, fm_float_to_f16, 0x7c00);
}

static void bf16(void **state) {
  (void)state;
  assert_true(fm_bf16_to_float(0x3fc0) == 1.5F);
  check_format(fm_bf16_to_float, fm_float_to_bf16, 0x7f80);
}

static void check_eight_bits(float (*widen)(uint8_t), uint8_t (*narrow)(float), uint8_t largest) {
  for (uint8_t bits = 0; bits < largest; bits++) {
    float value = widen(bits), tie = (value + widen(bits + 1)) / 2;
    assert_int_equal(narrow(value), bits);
    assert_int_equal(narrow(-value), bits | 0x80);
    assert_true(widen(bits | 0x80) == -value);
    assert_int_equal(narrow(tie), bits + bits % 2);
    assert_int_equal(narrow(nextafterf(tie, 0)), bits);
    assert_int_equal(narrow(nextafterf(tie, INFINITY)), bits + 1);
  }
  assert_int_equal(narrow(1e9F), largest);
  assert_int_equal(narrow(-INFINITY), largest | 0x80);
  assert_true(isnan(widen(narrow(NAN))));
}

static void eight_bits(void **state) {
  (void)state;
  assert_true(fm_e4m3_to_float(0x7e) == 448 && fm_e4m3_to_float(1) == 0x1p-9F);
  assert_true(fm_e5m2_to_float(0x7b) == 57344 && fm_e5m2_to_float(1) == 0x1p-16F);
  check_eight_bits(fm_e4m3_to_float, fm_float_to_e4m3, 0x7e);
  check_eight_bits(fm_e5m2_to_float, fm_float_to_e5m2, 0x7b);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(f16), cmocka_unit_test(bf16),
                                     cmocka_unit_test(eight_bits)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
