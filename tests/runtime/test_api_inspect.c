/* fm_mod_sample and fm_mod_analyse, against the same masks written in C. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/api.h"

enum { BATCH = 2, HEADS = 3, Q_LEN = 300, KV_LEN = 700 };

static const api_shape shape = {BATCH, HEADS, 1, Q_LEN, KV_LEN, 64};
static const fm_kernel_desc hopper = {sizeof hopper, .arch = 90};
static int32_t ends[BATCH] = {130, 600};

static const char *const masks[] = {
    "True",         "kv <= q",           "abs(q - kv) < 20 + 150 * h",
    "kv < ends[b]", "q > 299 - 200 * b", "(q + kv) % 7 == 0 or (q * 0.5 > kv and not q == 250)",
    "b == 1"};

static bool keeps(size_t mask, int b, int h, int q, int kv) {
  const bool results[] = {true,
                          kv <= q,
                          abs(q - kv) < 20 + 150 * h,
                          (kv < ends[b]),
                          (q > 299 - 200 * b),
                          (q + kv) % 7 == 0 || (q > 2 * kv && q != 250),
                          b == 1};
  return results[mask];
}

static fm_mod *parse_mask(size_t mask) {
  char source[256];
  (void)snprintf(source, sizeof source,
                 "ends: i32[B]\ndef mask_mod(b, h, q, kv): return %s\n"
                 "def score_mod(s, b, h, q, kv): return s * (q - kv) + h + ends[b]\n",
                 masks[mask]);
  return api_parse(NULL, source);
}

static fm_call make_call(void) {
  static fm_tensor tensor;
  static const fm_binding binding = {"ends", &tensor, 0};
  tensor = fm_tensor_contiguous(ends, FM_I32, 1, &shape.batch);
  fm_call call = api_call(shape, FM_BF16, NULL);
  call.bindings = &binding;
  call.binding_count = 1;
  return call;
}

static void count_tile(size_t mask, int head, int q_first, int kv_first, fm_analysis *counts) {
  uint64_t kept = 0, all = 0;
  for (int q = q_first; q < Q_LEN && q < q_first + counts->tile_q; q++) {
    for (int kv = kv_first; kv < KV_LEN && kv < kv_first + counts->tile_kv; kv++, all++) {
      kept += keeps(mask, head / HEADS, head % HEADS, q, kv);
    }
  }
  counts->kept_pairs += kept;
  counts->skipped_tiles += kept == 0;
  counts->full_tiles += kept == all;
  counts->partial_tiles += kept > 0 && kept < all;
}

static void expect_exact_counts(const fm_kernel_desc *desc) {
  for (size_t mask = 0; mask < COUNT_OF(masks); mask++) {
    fm_mod *mod = parse_mask(mask);
    fm_call call = make_call();
    fm_analysis got = {.struct_size = sizeof got};
    assert_ok(fm_mod_analyse(mod, desc, &call, &got));
    fm_analysis expected = {sizeof got, got.tile_q, got.tile_kv, .notes = got.notes};
    for (int head = 0; head < BATCH * HEADS; head++) {
      for (int q = 0; q < Q_LEN; q += got.tile_q) {
        for (int kv = 0; kv < KV_LEN; kv += got.tile_kv) count_tile(mask, head, q, kv, &expected);
      }
    }
    assert_memory_equal(&got, &expected, sizeof got);

    fm_count_desc how = {sizeof how, .flags = FM_COUNT_MAY_ESTIMATE};
    assert_ok(fm_mod_count(mod, desc, &call, &how, &got));
    assert_memory_equal(&got, &expected, sizeof got);

    call.q.sizes[2] = 0;
    assert_ok(fm_mod_analyse(mod, desc, &call, &got));
    assert_int_equal(got.kept_pairs + got.skipped_tiles + got.full_tiles + got.partial_tiles, 0);
    fm_mod_free(mod);
  }
}

static void counts_are_exact(void **state) {
  (void)state;
  expect_exact_counts(&hopper);
  expect_exact_counts(
      &(fm_kernel_desc){sizeof hopper, .arch = 90, .features = FM_FEATURE_BACKWARD});
}

/* A latent kernel would refuse the call once it came with a v of its own. */
static void sizes_alone_do_not_make_v_a_view(void **state) {
  (void)state;
  static int32_t indices[4];
  fm_mod *mod = api_parse(NULL, "def mask_mod(b, h, q, kv): return kv <= q");
  fm_call call = api_call((api_shape){1, 64, 1, 1, KV_LEN, 512}, FM_BF16, NULL);
  call.key_lists.indices = fm_tensor_contiguous(indices, FM_I32, 4, (int64_t[]){1, 1, 1, 4});
  for (int has_out = 1; has_out >= 0; has_out--) {
    if (!has_out) call.out = (fm_tensor){0};
    fm_kernel *kernel = NULL;
    assert_ok(fm_kernel_get(mod, &hopper, &call, &kernel));
    assert_null(strstr(fm_kernel_get_info(kernel)->label, "latent"));
  }
  fm_mod_free(mod);
}

/* Too many pairs to visit, so whole regions have to be counted at once. */
static void the_longest_call_is_counted(void **state) {
  (void)state;
  const int64_t length = 1 << 30, prefix = INT64_C(9) * 1024;
  fm_mod *mod = api_parse(NULL, "def mask_mod(b, h, q, kv): return kv < 9 * 1024 and q < 9 * 1024");
  fm_call call = api_call((api_shape){1, 2, 2, length, length, 64}, FM_BF16, NULL);
  fm_analysis got = {.struct_size = sizeof got};
  assert_ok(fm_mod_analyse(mod, &hopper, &call, &got));
  assert_int_equal(got.kept_pairs, 2 * prefix * prefix);
  fm_mod_free(mod);
}

static void note_progress(void *user, size_t done, size_t total, const char *label) {
  size_t *latest = user;
  assert_in_range(done, *latest, total);
  assert_string_equal(label, "counting tiles");
  *latest = done;
}

static void a_long_count_is_an_estimate_and_says_so(void **state) {
  (void)state;
  enum { LENGTH = 1 << 17 };
  static int32_t documents[LENGTH];
  for (int i = 0; i < LENGTH; i++) documents[i] = i / (LENGTH / 8);
  const double all = 64.0 * LENGTH * LENGTH;
  const struct {
    const char *mask;
    double kept, tolerance;
  } cases[] = {{"doc[q] == doc[kv]", all / 8, 0},
               {"0 <= kv - q + 64 * h < 300", 64.0 * LENGTH * 300, 0.03},
               {"(q + kv + b) % 4 == 0 and doc[kv] < 4", all / 8, 0.03},
               {"(q // 128 * 7 + kv // 128 * 13 + h) % 128 == 0", all / 128, 0.15}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    char source[256];
    (void)snprintf(source, sizeof source, "doc: i32[KV_LEN]\ndef mask_mod(b, h, q, kv): return %s",
                   cases[i].mask);
    fm_mod *mod = api_parse(NULL, source);
    fm_call call = api_call((api_shape){2, 32, 32, LENGTH, LENGTH, 64}, FM_BF16, NULL);
    fm_tensor tensor = fm_tensor_contiguous(documents, FM_I32, 1, (int64_t[]){LENGTH});
    call.bindings = &(fm_binding){"doc", &tensor, 0};
    call.binding_count = 1;
    size_t done = 0;
    fm_count_desc how = {sizeof how, FM_COUNT_MAY_ESTIMATE, note_progress, &done};
    fm_analysis got = {.struct_size = sizeof got};
    assert_ok(fm_mod_count(mod, &hopper, &call, &how, &got));
    assert_int_equal(got.is_estimate, cases[i].tolerance > 0);
    assert_true(done > 0 || !got.is_estimate);
    assert_true(fabs((double)got.kept_pairs / cases[i].kept - 1) <= cases[i].tolerance);
    assert_int_equal(got.skipped_tiles + got.full_tiles + got.partial_tiles,
                     64 * ((LENGTH - 1) / got.tile_q + 1) * ((LENGTH - 1) / got.tile_kv + 1));
    fm_mod_free(mod);
  }
}

static void a_decode_step_has_its_positions_and_lengths(void **state) {
  (void)state;
  fm_mod *mod = api_parse(NULL, "def mask_mod(b, h, q, kv): return kv <= q and kv >= KV_LEN - 100");
  fm_call call = api_call((api_shape){BATCH, HEADS, 1, 2, KV_LEN, 64}, FM_BF16, NULL);
  call.flags = FM_CALL_QUERIES_AT_END;
  call.keys.lengths = ends;
  fm_analysis got = {.struct_size = sizeof got};
  assert_ok(fm_mod_analyse(mod, &hopper, &call, &got));
  assert_int_equal(got.kept_pairs, BATCH * HEADS * (99 + 100));
  static uint8_t kept[2][KV_LEN];
  fm_sample_desc desc = {sizeof desc, .q_count = 2, .kv_count = KV_LEN, .kept = kept[0]};
  assert_ok(fm_mod_sample(mod, &call, &desc));
  for (int at = 0; at < 2 * KV_LEN; at++) {
    int row = at / KV_LEN, kv = at % KV_LEN;
    assert_int_equal(kept[row][kv], kv >= 30 && kv <= 128 + row);
  }
  fm_mod_free(mod);
}

static void samples_follow_their_steps(void **state) {
  (void)state;
  enum { ROWS = 43, COLUMNS = 349 };
  static uint8_t kept[ROWS][COLUMNS];
  static float scores[ROWS][COLUMNS];
  for (size_t mask = 0; mask < COUNT_OF(masks); mask++) {
    fm_mod *mod = parse_mask(mask);
    fm_call call = make_call();
    fm_sample_desc desc = {sizeof desc, 1, 2,       5,       7,         ROWS,
                           3,           2, COLUMNS, kept[0], scores[0], .score = 0.5};
    assert_ok(fm_mod_sample(mod, &call, &desc));
    for (int at = 0; at < ROWS * COLUMNS; at++) {
      int row = at / COLUMNS, column = at % COLUMNS, q = 5 + 7 * row, kv = 3 + 2 * column;
      assert_int_equal(kept[row][column], keeps(mask, 1, 2, q, kv));
      assert_true(scores[row][column] == 0.5 * (q - kv) + 2 + ends[1]);
    }
    desc.q_first++;
    assert_refused(fm_mod_sample(mod, &call, &desc), FM_ERROR_ARGUMENT, "reaches q = 300");
    desc.q_first--;
    desc.b = BATCH;
    assert_refused(fm_mod_sample(mod, &call, &desc), FM_ERROR_ARGUMENT, "reaches b = 2");
    fm_mod_free(mod);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(counts_are_exact),
                                     cmocka_unit_test(sizes_alone_do_not_make_v_a_view),
                                     cmocka_unit_test(the_longest_call_is_counted),
                                     cmocka_unit_test(a_long_count_is_an_estimate_and_says_so),
                                     cmocka_unit_test(a_decode_step_has_its_positions_and_lengths),
                                     cmocka_unit_test(samples_follow_their_steps)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
