/* weight_mod and max_scores, against sums that are written out. */
#include <math.h>
#include <stdbool.h>

#include "tests/support/host_call.h"

#define WEIGHT(expression) "def weight_mod(s, b, h, q, kv): return " expression "\n"

enum { QUERIES = 3, KEYS = 5, WIDTH = 4 };

static double dot(const fm_tensor *a, int row, const fm_tensor *b, int other) {
  double sum = 0;
  for (int d = 0; d < WIDTH; d++) sum += *host_at(a, 0, 0, row, d) * *host_at(b, 0, 0, other, d);
  return sum;
}

/* A key's weight is the square of its score less 1, and query 0 keeps no key. */
static void weights_are_not_normalised(void **state) {
  (void)state;
  const char *source = MASK("kv < 2 * q") SCORE("s - 1") WEIGHT("s * s");
  fm_call call = host_call((api_shape){1, 1, 1, QUERIES, KEYS, WIDTH});
  call.scale = 1;
  call.lse = (fm_tensor){0};
  assert_ok(host_attend(source, &call));
  fm_gradients gradients = host_gradients(&call);
  gradients.dlse = (fm_tensor){0};
  call.gradients = &gradients;
  assert_ok(host_attend(source, &call));
  for (int q = 0; q < QUERIES; q++) {
    double out = 0, dq = 0;
    for (int kv = 0; kv < 2 * q; kv++) {
      double score = dot(&call.q, q, &call.k, kv) - 1;
      out += score * score * *host_at(&call.v, 0, 0, kv, 1);
      dq += 2 * score * dot(&gradients.dout, q, &call.v, kv) * *host_at(&call.k, 0, 0, kv, 1);
    }
    assert_close(*host_at(&call.out, 0, 0, q, 1), out, 1e-5);
    assert_close(*host_at(&gradients.dq, 0, 0, q, 1), dq, 1e-5);
  }
}

static void there_is_no_lse(void **state) {
  (void)state;
  fm_call call = host_call((api_shape){1, 1, 1, QUERIES, KEYS, WIDTH});
  assert_refused(host_attend(WEIGHT("s"), &call), FM_ERROR_ARGUMENT, "no softmax, and so no lse");
}

static bool has_softmax(const char *source) {
  fm_mod *mod = api_parse(NULL, source);
  bool has = fm_mod_has_softmax(mod);
  fm_mod_free(mod);
  return has;
}

static void the_name_may_serve_other_ends(void **state) {
  (void)state;
  assert_false(has_softmax("def f(x): return x\n" WEIGHT("f(s) > 0")));
  assert_true(has_softmax(WEIGHT("s") SCORE("weight_mod(s, b, h, q, kv)")));
  assert_true(has_softmax(WEIGHT("s") "def _unused(): return weight_mod(0.0, 0, 0, 0, 0)\n"));
  assert_true(has_softmax(WEIGHT("s") SINK("0")));
  assert_true(has_softmax("weight_mod = 2\n"));
}

static void max_scores_follow_the_mods(void **state) {
  (void)state;
  fm_call call = host_call((api_shape){1, 2, 1, QUERIES, KEYS, WIDTH});
  call.max_scores = FLOATS(1, 2, QUERIES);
  assert_ok(
      host_attend(MASK("kv < 2 * q") SCORE("10 * kv") SINK("where(h == 1, 15, -inf)"), &call));
  assert_memory_equal(call.max_scores.data, ((float[]){-INFINITY, 10, 30, 15, 15, 30}),
                      6 * sizeof(float));
  call.max_scores = call.lse;
  assert_refused(host_attend("", &call), FM_ERROR_ARGUMENT, "max_scores overlaps lse");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      HOST_TEST(weights_are_not_normalised), HOST_TEST(there_is_no_lse),
      HOST_TEST(max_scores_follow_the_mods), HOST_TEST(the_name_may_serve_other_ends)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
