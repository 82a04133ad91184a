/* What the optimiser makes of a mod's derivatives, and the backward kernels' tiles. */
#include <string.h>

#include "runtime/kernels/configs.h"
#include "tests/gpu/rig/expect.h"

#define SCORE(expression) "def score_mod(score, b, h, q, kv): return " expression "\n"

typedef struct derived {
  fm_traits traits;
  fm_text text;
} derived;

/* Learns every tensor. The caller frees the text. */
static derived derive(const char *source) {
  static const bool learned[] = {true, true, true, true, true, true};
  fm_program program;
  fm_variant *variant = NULL;
  fm_fault fault;
  fm_mod_desc desc = {.struct_size = sizeof desc, .source = source};
  assert_int_equal(fm_program_parse(&desc, &program, &fault), FM_OK);
  assert_int_equal(fm_variant_build_for(&program, FM_MATH_FAST, learned, false, &variant, &fault),
                   FM_OK);
  derived result = {*fm_variant_traits(variant), {0}};
  fm_variant_emit(variant, &result.text);
  fm_variant_free(variant);
  fm_program_free(&program);
  return result;
}

static fm_traits traits_of(const char *source) {
  derived result = derive(source);
  fm_text_free(&result.text);
  return result.traits;
}

static int count_in_code(const char *source, const char *wanted) {
  derived result = derive(source);
  int count = 0;
  for (const char *at = fm_text_string(&result.text); (at = strstr(at, wanted)); at++) count++;
  fm_text_free(&result.text);
  return count;
}

static void a_derivative_reuses_the_forward_values(void **state) {
  (void)state;
  assert_int_equal(count_in_code(SCORE("50 * tanh(score / 50)"), "fm_tanh"), 1);
  assert_int_equal(count_in_code("cap: f32[H]\n" SCORE("cap[h] * tanh(score / cap[h])"), "fm_tanh"),
                   1);
  assert_int_equal(count_in_code(SCORE("sigmoid(score) + exp(score)"), "fm_exp"), 1);
}

static void a_constant_dscore_costs_nothing(void **state) {
  (void)state;
  assert_true(traits_of("").unit_dscore);
  assert_true(traits_of(SCORE("3 * score - 0.1 * (q - kv)")).unit_dscore);
  assert_true(traits_of(SCORE("sin(q)")).unit_dscore);
  assert_false(traits_of(SCORE("score * h")).unit_dscore);
}

static void only_a_derivative_that_may_not_be_finite_is_guarded(void **state) {
  (void)state;
  assert_true(traits_of(SCORE("50 * tanh(score / 50)")).bounded_gradients);
  assert_true(traits_of("t: f32[KV_LEN]\n" SCORE("score + t[kv]")).bounded_gradients);
  assert_false(traits_of(SCORE("log(score)")).bounded_gradients);
  assert_false(traits_of(SCORE("score * sqrt(q - kv)")).bounded_gradients);
  assert_false(traits_of("t: f32[H]\n" SCORE("score + t[h] / (q - kv)")).bounded_gradients);
}

static void learned_reads_are_sorted_by_their_swapped_indices(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"t: f32[_]\n" SCORE("score + t[h] * (q - kv)"), "{FM_READ_HEAD, 0, false}"},
      {"t: f32[_]\n" SCORE("score + t[kv]"), "{FM_READ_ROW, 0, false}"},
      {"t: f32[_]\n" SCORE("score * t[q // 2]"), "{FM_READ_COLUMN, 0, false}"},
      {"u: f32[_]\nt: f32[_]\n" SCORE("score + t[abs(q - kv) // 8]"),
       "{FM_READ_DIAGONAL, 1, false}"},
      {"u: f32[_]\nt: f32[_]\n" SCORE("score + t[q + kv]"), "{FM_READ_ELEMENT, 1, false}"},
      {"u: f32[_]\nt: f32[_]\n" SCORE("score + t[int(score)]"), "{FM_READ_ELEMENT, 1, false}"}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_int_equal(traits_of(cases[i][0]).score_param_grads, 1);
    assert_int_equal(count_in_code(cases[i][0], cases[i][1]), 1);
  }
  assert_int_equal(traits_of("t: f32[_]\n" SCORE("score + floor(t[kv])")).score_param_grads, 0);
  assert_int_equal(
      traits_of("t: f32[_]\ndef sink_mod(b, h, q): return t[h] * t[q]").sink_param_grads, 2);
}

static void expect_fit(fm_kernel_spec spec, int kilobytes) {
  static const fm_traits mods[] = {{.backward = true, .unit_dscore = true},
                                   {.backward = true,
                                    .has_mask = true,
                                    .diagonal_words = 4,
                                    .held_registers = 24,
                                    .score_registers = 200,
                                    .score_param_grads = 9}};
  for (int i = 0; i < 4; i++) {
    spec.features = FM_FEATURE_BACKWARD | (i / 2 ? FM_FEATURE_RAGGED | FM_FEATURE_DROPOUT : 0);
    fm_config_list set = {0};
    fm_fault fault;
    assert_int_equal(fm_configs_list(&spec, &mods[i % 2], &set, &fault), FM_OK);
    assert_in_range(set.items[0].launch.shared_bytes, 1, 1024 * kilobytes);
    fm_config_list_free(&set);
  }
}

/* An architecture, and the kilobytes of shared memory that one block may ask for. */
static const int limits[][2] = {{70, 96}, {75, 64}, {80, 163}, {86, 99}, {90, 227}};

static void tiles_fit_every_head_dim(void **state) {
  (void)state;
  for (int head_dim = 8; head_dim <= 256; head_dim += 8) {
    for (int value_dim = 8; value_dim <= 256; value_dim += 8) {
      expect_fit((fm_kernel_spec){FM_BACKEND_HOPPER, 90, FM_F16, head_dim, .value_dim = value_dim},
                 227);
      for (size_t i = 0; i < 2 * sizeof limits / sizeof *limits; i++) {
        expect_fit((fm_kernel_spec){FM_BACKEND_PORTABLE, limits[i / 2][0], i % 2 ? FM_F32 : FM_F16,
                                    head_dim, .value_dim = value_dim},
                   limits[i / 2][1]);
      }
    }
  }
}

static void expect_refusal(fm_kernel_spec spec, const char *reason) {
  spec.features = FM_FEATURE_BACKWARD;
  fm_config_list set = {0};
  fm_fault fault;
  assert_int_equal(fm_configs_list(&spec, &(fm_traits){.backward = true}, &set, &fault),
                   FM_ERROR_UNSUPPORTED);
  assert_non_null(strstr(fault.message, reason));
}

static void the_widest_heads_fit_or_are_refused(void **state) {
  (void)state;
  for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
    int arch = limits[i][0], widest_f32 = arch == 75 ? 448 : 512;
    expect_fit((fm_kernel_spec){FM_BACKEND_PORTABLE, arch, FM_F16, 512, .value_dim = 512},
               limits[i][1]);
    expect_fit(
        (fm_kernel_spec){FM_BACKEND_PORTABLE, arch, FM_F32, widest_f32, .value_dim = widest_f32},
        limits[i][1]);
  }
  expect_refusal((fm_kernel_spec){FM_BACKEND_PORTABLE, 75, FM_F32, 512, .value_dim = 64},
                 "choose f16");
  expect_refusal((fm_kernel_spec){FM_BACKEND_PORTABLE, 80, FM_F16, 64, .value_dim = 520},
                 "to 512, not 520");
  expect_refusal((fm_kernel_spec){FM_BACKEND_HOPPER, 90, FM_F16, 64, .value_dim = 264},
                 "up to 256, not 264");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_derivative_reuses_the_forward_values),
      cmocka_unit_test(a_constant_dscore_costs_nothing),
      cmocka_unit_test(only_a_derivative_that_may_not_be_finite_is_guarded),
      cmocka_unit_test(learned_reads_are_sorted_by_their_swapped_indices),
      cmocka_unit_test(tiles_fit_every_head_dim),
      cmocka_unit_test(the_widest_heads_fit_or_are_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
