/* Pins what the optimiser makes of typical mods. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/api.h"
#include "tests/support/host_mod.h"

#define DECLARATIONS \
  "cap: float\nn: int\nslopes: f32[H]\ntable: f32[H, _]\nbias: f32[B, H, _, _]\nids: i32[_]\n"
#define SCORE(expression) DECLARATIONS "def score_mod(score, b, h, q, kv): return " expression "\n"
#define WEIGHT(expression) \
  DECLARATIONS "def weight_mod(score, b, h, q, kv): return " expression "\n"
#define MASK(expression) DECLARATIONS "def mask_mod(b, h, q, kv): return " expression "\n"

static fm_traits traits;
static fm_text code;

static void optimise_with(const char *source, fm_math math) {
  static host_mod mod;
  host_mod_open(&mod, source, math);
  traits = *fm_variant_traits(mod.variant);
  fm_text_free(&code);
  fm_variant_emit(mod.variant, &code);
  host_mod_close(&mod);
}

static void optimise(const char *source) { optimise_with(source, FM_MATH_FAST); }

/* A function's statements on one line, without types or the numbers of values. */
static const char *body(const char *function) {
  static char text[4096];
  char opening[64];
  snprintf(opening, sizeof opening, " %s(const", function);
  const char *at = strstr(strstr(fm_text_string(&code), opening), "{\n") + 2;
  size_t size = 0;
  for (; strncmp(at, "}\n", 2) != 0 && size < sizeof text - 1; at++) {
    if (strncmp(at, "  const ", 8) == 0) at = strstr(at, "= ") + 2;
    if (strncmp(at, "  return", 8) == 0) at += 2;
    text[size++] = (char)(*at == '\n' ? ' ' : *at);
    if (*at == 'v') at += strspn(at + 1, "0123456789");
  }
  text[size > 0 ? size - 1 : 0] = '\0';
  return text;
}

static void plain_attention_costs_nothing(void **state) {
  (void)state;
  optimise("");
  assert_string_equal(body("score"), "return dot;");
  assert_string_equal(body("score_factor"), "return scope.scale;");
  assert_false(traits.has_mask || traits.has_sink);
  assert_true(isinf(traits.score_bound));
  optimise(SCORE("-(score * slopes[h]) / cap * 3"));
  assert_string_equal(body("score"), "return dot;");
  assert_int_equal(traits.score_cost, 0);
}

static void softcap_is_a_multiply_and_a_tanh(void **state) {
  (void)state;
  optimise(SCORE("50 * tanh(score / 50)"));
  assert_string_equal(body("score"), "dot * head.v; fm_tanh_fast(v); return v;");
  assert_string_equal(body("score_factor"), "return 50.0f;");
  assert_true(traits.score_bound == 50);
  assert_int_equal(traits.score_special_ops, 1);
  optimise(SCORE("tanh(score / cap) * cap"));
  assert_string_equal(body("score"), "dot * head.v; fm_tanh_fast(v); return v;");
  optimise_with(SCORE("50 * tanh(score / 50)"), FM_MATH_PRECISE);
  assert_string_equal(body("score"),
                      "scope.scale * dot; fm_div(v, 50.0f); fm_tanh(v); v * 50.0f; return v;");
}

static void only_a_positive_factor_passes_minus_infinity(void **state) {
  (void)state;
  optimise(SCORE("50 * tanh(score) if q >= kv else -inf"));
  assert_string_equal(body("score_factor"), "return 50.0f;");
  optimise(SCORE("cap * tanh(score) if q >= kv else -inf"));
  assert_string_equal(body("score_factor"), "return 1.0f;");
}

static void alibi_converts_no_int_for_a_score(void **state) {
  (void)state;
  optimise(SCORE("score + slopes[h] * (kv - q)"));
  assert_string_equal(body("score"),
                      "(float)element.distance_base; (float)element.distance_step; head.v * v; "
                      "fm_fma(head.v, v, v); fm_fma(scope.scale, dot, v); return v;");
  static const char *const spellings[] = {
      SCORE("score - (q - kv) * slopes[h]"),
      SCORE("score + slopes[h] * kv"),
      SCORE("score - slopes[h] * (q + KV_LEN - Q_LEN - kv) / 2"),
      SCORE("score - slopes[h] * abs(q - kv)"),
      SCORE("score - slopes[h] * abs(q + KV_LEN - Q_LEN - kv)"),
      SCORE("score + slopes[h] * -abs(kv - q)"),
  };
  for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
    optimise(spellings[i]);
    assert_int_equal(traits.column_words + traits.diagonal_words, 0);
    assert_in_range(traits.score_cost, 2, strstr(spellings[i], "abs") ? 3 : 2);
  }
}

static void reads_of_one_index_are_staged(void **state) {
  (void)state;
  static const char *const spellings[] = {
      SCORE("score + table[h, kv - q + Q_LEN - 1]"),
      SCORE("score + table[h, q + (KV_LEN - Q_LEN) - kv]"),
      SCORE("score + table[h, clamp((kv + n) - q, 0, 9)]"),
      SCORE("score + log1p(abs(q - kv)) * cap"),
  };
  for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
    optimise(spellings[i]);
    assert_string_equal(body("score"),
                        "fm_fma(scope.scale, dot, fm_unstage_float(diagonal + 0)); return v;");
    assert_int_equal(traits.diagonal_words, 1);
  }
  optimise(SCORE("score * table[h, q] + table[h, kv] + bias[b, h, q, kv]"));
  assert_int_equal(traits.column_words, 1);
  assert_int_equal(traits.score_loads, 1);
  assert_int_equal(traits.held_registers, 2);
}

static void hoisting_keeps_to_its_budget(void **state) {
  (void)state;
  optimise(SCORE("score + sum(table[i, q] * table[i + 1, kv] for i in range(8))"));
  assert_int_equal(traits.column_words, 4);
  assert_int_equal(traits.held_registers, 12);
  assert_int_equal(traits.score_loads, 2 + 4);
}

static void divisions_avoid_dividing(void **state) {
  (void)state;
  optimise(MASK("(q - kv) % n == 0"));
  assert_non_null(strstr(body("mask"), "fm_mod_by("));
  optimise(MASK("q // 64 == kv % 8"));
  assert_string_equal(body("mask_row"), "q >> 6; return {v};");
  assert_string_equal(body("mask_column"), "kv & 7; return {v};");
}

static void floats_that_decide_are_rounded_exactly(void **state) {
  (void)state;
  optimise(SCORE("score if (q * cap + kv) / 3 < 7 else 0.0"));
  assert_non_null(strstr(body("score_row"), "fm_mul("));
  assert_non_null(strstr(body("score"), "fm_add("));
  assert_non_null(strstr(body("score"), "fm_div(v, 3.0f)"));
}

static void spellings_of_a_mask_give_the_same_code(void **state) {
  (void)state;
  static const char *const spellings[] = {
      MASK("kv <= q"),    MASK("not q < kv"), MASK("q - kv >= 0"),
      MASK("kv < q + 1"), MASK("kv - q < 1"), MASK("n + q >= kv + n and kv >= 0"),
  };
  for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
    optimise(spellings[i]);
    assert_string_equal(body("mask"), "kv <= q; return v;");
  }
}

static void traits_describe_the_mask(void **state) {
  (void)state;
  optimise(MASK("q + 1 > 0 and kv % 4 < 4"));
  assert_false(traits.has_mask);
  optimise(MASK("kv < ids[b] + h - h"));
  assert_true(traits.has_mask && traits.mask_uses_batch && !traits.mask_uses_head);
  assert_int_equal(traits.word_count, 1 + 1 + 3 + 5 + 9 + 3);
  optimise(MASK("abs(q - kv) <= 64 or kv < 4"));
  assert_true(traits.mask_is_linear && !traits.mask_is_rough);
  optimise(MASK("abs(q - kv) <= 64 or q < 4"));
  assert_true(traits.mask_is_linear && traits.mask_is_rough);
}

static void a_long_chain_is_optimised(void **state) {
  (void)state;
  fm_text source = {0};
  fm_text_add(&source, "def mask_mod(b, h, q, kv):\n  x = q - kv\n");
  for (int i = 0; i < 4000; i++) fm_text_add(&source, "  x = (x * 31 + kv) % 1000003\n");
  fm_text_add(&source, "  return x > 5\n");
  optimise(fm_text_string(&source));
  assert_true(traits.has_mask);
  assert_in_range(traits.mask_registers, 1, 16);
  fm_text_free(&source);
}

static void affine_reads_are_tiled(void **state) {
  (void)state;
  const fm_tiled_read *read = traits.tiled_reads;
  optimise(SCORE("score + bias[b, h // 2, q + n, kv]"));
  assert_int_equal(traits.tiled_read_count, 1);
  assert_false(read->lines_follow_q);
  assert_memory_equal(read->q_steps, ((int[]){0, 0, 1, 0}), 4 * sizeof(int));
  assert_memory_equal(read->kv_steps, ((int[]){0, 0, 0, 1}), 4 * sizeof(int));
  optimise(SCORE("score + bias[b, h, 3 * q, q - kv]"));
  assert_memory_equal(read->q_steps, ((int[]){0, 0, 3, 1}), 4 * sizeof(int));
  assert_memory_equal(read->kv_steps, ((int[]){0, 0, 0, -1}), 4 * sizeof(int));
  optimise(SCORE("score + bias[b, h, kv, q]"));
  assert_true(traits.tiled_read_count == 1 && read->lines_follow_q);
  optimise(SCORE("score + bias[b, h, q, ids[kv]] + bias[b, h, q // 2, kv] + bias[b, q, kv, h]"));
  assert_int_equal(traits.tiled_read_count, 0);
}

static void each_form_of_a_sigmoid_gets_its_operand(void **state) {
  (void)state;
  optimise(WEIGHT("sigmoid(score + slopes[h])"));
  assert_string_equal(body("score"),
                      "fm_fma(dot, head.v, head.v); fm_fma(dot, head.v, head.v); "
                      "return element.for_tanh ? v : v;");
  optimise(WEIGHT("sigmoid(score + table[h, kv])"));
  assert_int_equal(traits.column_words, 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(plain_attention_costs_nothing),
      cmocka_unit_test(softcap_is_a_multiply_and_a_tanh),
      cmocka_unit_test(only_a_positive_factor_passes_minus_infinity),
      cmocka_unit_test(alibi_converts_no_int_for_a_score),
      cmocka_unit_test(each_form_of_a_sigmoid_gets_its_operand),
      cmocka_unit_test(reads_of_one_index_are_staged),
      cmocka_unit_test(affine_reads_are_tiled),
      cmocka_unit_test(hoisting_keeps_to_its_budget),
      cmocka_unit_test(divisions_avoid_dividing),
      cmocka_unit_test(floats_that_decide_are_rounded_exactly),
      cmocka_unit_test(spellings_of_a_mask_give_the_same_code),
      cmocka_unit_test(traits_describe_the_mask),
      cmocka_unit_test(a_long_chain_is_optimised),
  };
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  fm_text_free(&code);
  return failures;
}
