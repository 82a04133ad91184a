/* Fails each allocation of a parse in turn. The sanitizers' build shows that nothing leaks. */
#include "tests/dsl/dsl_test.h"
#include "tests/support/failing_heap.h"

static void every_failed_allocation_is_reported(void **state) {
  (void)state;
  fm_text source = {0};
  /* Long enough that the scanner's copy of the text is an allocation of its own. */
  fm_text_format(&source, "#%20000s\n", "");
  fm_text_add(&source,
              "N = 2\nwindow: int = 2 * H\nt: f32[H, _]\n"
              "def maskmod(b, h, q, kv): return q - kv < window\n"
              "def score_mod(s, b, h, q, kv): return sum(max(s, t[h][q + i]) for i in range(N))\n");
  int failures = 0;
  for (;; failures++) {
    fm_program program;
    fm_fault fault;
    allocations_left = failures;
    fm_status status = try_parse(source.bytes, "N=200", &program, &fault);
    bool failed = allocations_left < 0;
    allocations_left = -1;
    assert_int_equal(status, failed ? FM_ERROR_MEMORY : FM_OK);
    if (failed) continue;
    fm_program_free(&program);
    break;
  }
  assert_true(failures > 10);
  fm_text_free(&source);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_failed_allocation_is_reported)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
