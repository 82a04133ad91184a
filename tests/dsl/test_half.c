/* The 16-bit floats: every value survives a round trip, and every tie goes to the even side. */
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

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(f16), cmocka_unit_test(bf16)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
