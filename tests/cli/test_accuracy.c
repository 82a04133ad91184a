/* The comparison behind --verify and the GPU tests must reject what is wrong. */
#include <math.h>

#include "cli/data/accuracy.h"
#include "tests/gpu/rig/expect.h"

/* The last of three rows is under test; the others are right. */
static accuracy compare_row(float out, float lse, float wanted_out, float wanted_lse,
                            bool match_nans) {
  const int64_t sizes[] = {1, 1, 3, 1};
  fm_call got = {.q.dtype = FM_BF16,
                 .out = fm_tensor_contiguous((float[]){1000, 0, out}, FM_F32, 4, sizes),
                 .lse = fm_tensor_contiguous((float[]){1, -INFINITY, lse}, FM_F32, 3, sizes)};
  fm_call reference = got;
  reference.out.data = (float[]){1000, 0, wanted_out};
  reference.lse.data = (float[]){1, -INFINITY, wanted_lse};
  return accuracy_measure(&got, &reference, match_nans);
}

static void test_rows(void **state) {
  (void)state;
  static const struct {
    float out, lse, wanted_out, wanted_lse;
    bool match_nans, wrong;
  } cases[] = {
      {1.011F, 2.003F, 1, 2, false, false},
      {1.013F, 2, 1, 2, false, true},
      {1, 2.005F, 1, 2, false, true},
      {1e-20F, -INFINITY, 0, -INFINITY, false, true},
      {0, -1e30F, 0, -INFINITY, false, true},
      {INFINITY, 2, 1, 2, false, true},
      {NAN, 2, 1, 2, true, true},
      {1, NAN, 1, 2, true, true},
      {1, 2, NAN, NAN, true, true},
      {NAN, NAN, NAN, NAN, false, true},
      {NAN, NAN, NAN, NAN, true, false},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    accuracy found = compare_row(cases[i].out, cases[i].lse, cases[i].wanted_out,
                                 cases[i].wanted_lse, cases[i].match_nans);
    if (found.wrong_rows != cases[i].wrong) fail_msg("case %zu", i);
    assert_int_equal(found.first_wrong[2], cases[i].wrong ? 2 : 0);
  }
}

static void one_wrong_gradient_fails(void **state) {
  (void)state;
  enum { GRADIENT_ROWS = 100 };
  float ones[GRADIENT_ROWS], values[GRADIENT_ROWS];
  for (int i = 0; i < GRADIENT_ROWS; i++) ones[i] = values[i] = 1;
  fm_tensor right = fm_tensor_contiguous(ones, FM_F32, 4, (int64_t[]){1, 1, GRADIENT_ROWS, 1}),
            tested = right;
  tested.data = values;
  fm_gradients reference = {
      .dout = right, .dq = right, .dk = right, .dv = right, .learned_count = 1};
  fm_gradients given = reference;
  reference.learned = &(fm_binding){.name = "t", .tensor = &right};
  given.learned = &(fm_binding){.name = "t", .tensor = &tested};
  const float tried[] = {1.02F, 1.03F, NAN};
  for (int i = 0; i < 3; i++) {
    values[7] = tried[i];
    gradient_accuracy found = gradient_accuracy_measure(&given, &reference, FM_BF16);
    assert_int_equal(found.error <= found.tolerance, i == 0);
    assert_string_equal(found.name, "t");
    assert_int_equal(found.row, 7);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(one_wrong_gradient_fails),
                                     cmocka_unit_test(test_rows)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
