/* Over seeded random mods and shapes, emitted code agrees with the evaluator and the tile tests are
 * sound. `test_random SEED` tries other mods. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/api.h"
#include "tests/support/host_mod.h"
#include "tests/support/random_mod.h"

enum { MODS = 150, LAUNCHES = 12, SAMPLES = 30, LONGEST = 1 << 30 };

static uint64_t seed = 1;
static host_mod mods[MODS];
static random_mod_data data;

static int compile_mods(void **state) {
  for (int i = 0; i < MODS; i++) {
    fm_text text = {0};
    random_mod_write(&seed, &text);
    host_mod_open(&mods[i], fm_text_string(&text), i % 4 == 0 ? FM_MATH_PRECISE : FM_MATH_FAST);
    fm_text_free(&text);
  }
  *state = host_mods_compile(mods, MODS);
  return 0;
}

static int free_mods(void **state) {
  for (int i = 0; i < MODS; i++) host_mod_close(&mods[i]);
  return dlclose(*state);
}

static int below(int limit) { return random_mod_below(&seed, limit); }

static int any_length(void) { return below(6) == 0 ? LONGEST : 1 + below(70); }

/* Near one end or the other. */
static int any_position(int length) {
  int offset = below(length < 70 ? length : 70);
  return below(2) ? offset : length - 1 - offset;
}

static void for_each_sample(void (*check)(host_mod *mod, int q, int kv)) {
  for (int i = 0; i < MODS * LAUNCHES; i++) {
    host_mod *mod = &mods[i % MODS];
    mod->scope = (fm_scope){.batch = 3, .heads = 6, .kv_heads = 1 + below(3)};
    mod->scope.q_len = any_length();
    mod->scope.kv_len = any_length();
    mod->scope.b = below(2) * below(3);
    mod->scope.h = below(2) * below(6);
    mod->scope.head_dim = 8 << below(4);
    mod->scope.q_offset = below(2) * below(50);
    mod->scope.scale = (float)(below(8) - 2) / 8;
    random_mod_bind(&seed, mod->program.declarations, &data, mod->bound);
    host_mod_bind(mod);
    for (int sample = 0; sample < SAMPLES; sample++) {
      int q = any_position(mod->scope.q_len);
      check(mod, q, any_position(mod->scope.kv_len));
    }
  }
}

static void expect(bool holds, const char *what, const host_mod *mod, int q, int kv) {
  if (!holds) fail_msg("%s at q = %d, kv = %d:\n%s", what, q, kv, mod->source);
}

static void check_mask(host_mod *mod, int q, int kv) {
  fm_verdict verdict = host_mod_true_verdict(mod, (fm_box){q, q, kv, kv});
  expect(mod->calls->mask(&mod->scope, q, kv) == (verdict == FM_TILE_FULL), "mask", mod, q, kv);
}

static void masks_agree(void **state) {
  (void)state;
  for_each_sample(check_mask);
}

/* Rounding errors scale with the largest value that flows into a result, and with a step of kv. */
static bool is_close(const host_mod *mod, fm_id root, float actual) {
  const fm_graph *graph = &mod->program.graph;
  static bool flows[1 << 12];
  assert_in_range(graph->count, 0, sizeof flows);
  memset(flows, 0, (size_t)graph->count);
  flows[root] = true;
  float largest = 128;
  for (fm_id id = root; id >= 0; id--) {
    const fm_node *node = &graph->nodes[id];
    if (!flows[id] || node->type != FM_TYPE_FLOAT) continue;
    if (isfinite(mod->values[id].f)) largest = fmaxf(largest, fabsf(mod->values[id].f));
    for (int i = 0; i < node->operand_count; i++) flows[node->operands[i]] = true;
  }
  float expected = mod->values[root].f;
  return actual == expected || fabsf(actual - expected) <= 2e-6F * largest;
}

static void check_score(host_mod *mod, int q, int kv) {
  float dot = (float)(below(2001) - 1000) / 37;
  host_mod_evaluate(mod, dot * mod->scope.scale, q, kv);
  float score = mod->calls->score(&mod->scope, dot, q, kv);
  expect(is_close(mod, mod->program.score, score), "score", mod, q, kv);
  expect(fabsf(score) <= fm_variant_traits(mod->variant)->score_bound, "bound", mod, q, kv);
  expect(is_close(mod, mod->program.sink, mod->calls->sink(&mod->scope, q)), "sink", mod, q, kv);
}

static void scores_and_sinks_agree(void **state) {
  (void)state;
  for_each_sample(check_score);
}

static void check_overhang(host_mod *mod, int q, int kv) {
  check_mask(mod, below(2) ? q : LONGEST + 1023 - below(3), LONGEST + 1023 - below(1024));
  check_score(mod, LONGEST + 1023 - below(1024), below(2) ? kv : LONGEST + 1023 - below(3));
}

static void overhanging_positions_are_safe(void **state) {
  (void)state;
  for_each_sample(check_overhang);
}

static int verdict_counts[3];

static int any_last(int first, int length) {
  int last = first + below(below(2) ? 3 : 12);
  return last < length ? last : length - 1;
}

static void check_tile(host_mod *mod, int q, int kv) {
  fm_box box = {.q_first = q, .q_last = any_last(q, mod->scope.q_len), .kv_first = kv};
  box.kv_last = any_last(kv, mod->scope.kv_len);
  fm_verdict truth = host_mod_true_verdict(mod, box);
  fm_verdict verdict = mod->calls->test_tile(&mod->scope, box);
  expect(verdict == truth || verdict == FM_TILE_UNDECIDED, "test_tile", mod, q, kv);
  verdict_counts[verdict]++;

  bool may_keep = host_mod_may_keep(mod, box);
  expect(may_keep == mod->calls->may_keep(&mod->scope, q, box.q_last, kv, box.kv_last),
         "emitted may_keep", mod, q, kv);
  expect(!host_mod_keeps_all(mod, box) || truth == FM_TILE_FULL, "keeps_all", mod, q, kv);
  expect(may_keep || truth == FM_TILE_EMPTY, "may_keep", mod, q, kv);
}

static void tile_tests_are_sound(void **state) {
  (void)state;
  for_each_sample(check_tile);
  /* A test that never decides would be sound too. */
  assert_true(verdict_counts[FM_TILE_EMPTY] > MODS * LAUNCHES * SAMPLES / 5);
  assert_true(verdict_counts[FM_TILE_FULL] > MODS * LAUNCHES * SAMPLES / 5);
}

int main(int argc, char **argv) {
  if (argc > 1) seed = strtoull(argv[1], NULL, 10);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(masks_agree),
      cmocka_unit_test(scores_and_sinks_agree),
      cmocka_unit_test(overhanging_positions_are_safe),
      cmocka_unit_test(tile_tests_are_sound),
  };
  return cmocka_run_group_tests(tests, compile_mods, free_mods);
}
