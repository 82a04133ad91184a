/* The tiles that sparse masks are given, and how many pairs those visit for each one kept. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/api.h"

static const fm_kernel_desc hopper = {sizeof hopper, .arch = 90};
static bool table[64 * 1024];

static fm_mod *parse(const char *mask) {
  char source[512];
  (void)snprintf(source, sizeof source,
                 "size: int = 64\nt: bool[_]\ndef near(a, c, r): return abs(a - c) <= r\n"
                 "def mask_mod(b, h, q, kv): return %s\n",
                 mask);
  return api_parse(NULL, source);
}

/* One entry in `period` of the table is set. */
static fm_call make_call(int64_t length, int period) {
  static fm_tensor tensor;
  static const fm_binding binding = {"t", &tensor, 0};
  for (size_t i = 0; i < sizeof table; i++) table[i] = i % (size_t)period == 0;
  tensor = fm_tensor_contiguous(table, FM_BOOL, 1, (int64_t[]){sizeof table});
  fm_call call = api_call((api_shape){4, 32, 32, length, length, 128}, FM_BF16, NULL);
  call.bindings = &binding;
  call.binding_count = 1;
  return call;
}

static void tiles_follow_the_mask(void **state) {
  (void)state;
  static const struct {
    const char *mask;
    int length, period;
    double most_visits;
    const char *order;
  } cases[] = {
      {"t[q // 64 * 100 + kv // 64]", 2048, 7, 1, ""},
      {"t[(q >> 6) * 100 + (kv >> 5)]", 2048, 7, 1, ""},
      {"t[q // size * 100 + kv // size]", 2048, 7, 1, ""},
      {"t[q // 128 * 100 + kv // 48]", 1920, 7, 1, ""},
      {"t[q // 256 * 100 + kv // 256]", 2048, 7, 1, ""},
      {"near(q, kv, 1024) and (q - kv) % 4 == 0", 4096, 1, 1.3, "strips of 1024 x 1"},
      {"near(q, kv, 1500) and q % 5 == kv % 5", 4001, 1, 1.9, "a grid of 800 x 5"},
      {"q % size == kv % size", 8192, 1, 1, "strips of 128 x 1"},
      {"near(q // 75, kv // 75, 7) and near(q % 75, kv % 75, 7)", 4500, 1, 5, "a grid of 60 x 75"},
      {"q % 75 // 8 == kv % 75 // 8 and q // 600 == kv // 600", 4500, 1, 4.5, "x 75 tokens"},
      {"q & 63 == kv & 63", 8192, 1, 1, "strips of 128 x 1"},
      {"q % 64 == kv % 64 if h % 2 == 1 else near(q, kv, 256)", 8192, 1, 6, "a grid of 128 x 64"},
      {"near(q, kv, 256) or t[q] or t[kv]", 8192, 1021, 1.8, "global tokens last"},
      {"near(q, kv, 256) or kv % 999 == 0", 8192, 1, 1.8, "global tokens last"},
      {"q >= kv and kv % 100 != 3", 2048, 1, 1.1, ""},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    fm_mod *mod = parse(cases[i].mask);
    fm_call call = make_call(cases[i].length, cases[i].period);
    fm_analysis got = {.struct_size = sizeof got};
    fm_count_desc quickly = {sizeof quickly, .flags = FM_COUNT_MAY_ESTIMATE};
    assert_ok(fm_mod_count(mod, &hopper, &call, &quickly, &got));
    double visits = (double)(got.full_tiles + got.partial_tiles) * got.tile_q * got.tile_kv /
                    (double)got.kept_pairs;
    if (visits > cases[i].most_visits || !strstr(got.order, cases[i].order) ||
        !*got.order != !*cases[i].order) {
      fail_msg("%s: %.2f visits in tiles of %d x %d; %s", cases[i].mask, visits, got.tile_q,
               got.tile_kv, got.order);
    }
    fm_mod_free(mod);
  }
}

/* The count skips boxes by the ordered kernel's tile test, and the sample tries every pair. */
static void counts_in_order_are_exact(void **state) {
  (void)state;
  enum { LENGTH = 1100, TILE = 128, TILES = (LENGTH - 1) / TILE + 1 };
  static uint8_t kept[LENGTH][LENGTH];
  const fm_kernel_desc ordered = {sizeof ordered, .arch = 90, .config_name = "ordered_m128n128"};
  fm_mod *mod = parse("near(q // 30, kv // 30, 2) and near(q % 30, kv % 30, 1) or t[kv]");
  fm_call call = make_call(LENGTH, 401);
  fm_sample_desc all = {sizeof all, .q_count = LENGTH, .kv_count = LENGTH, .kept = *kept,
                        .order_of = &ordered};
  assert_ok(fm_mod_sample(mod, &call, &all));
  bool visited[TILES][TILES] = {{false}};
  uint64_t pairs = 0, tiles = 0, heads = (uint64_t)(call.q.sizes[0] * call.q.sizes[1]);
  for (int q = 0; q < LENGTH; q++) {
    assert_true(kept[q][LENGTH - 3] && kept[q][LENGTH - 1]);
    for (int kv = 0; kv < LENGTH; kv++) {
      pairs += kept[q][kv];
      tiles += kept[q][kv] && !visited[q / TILE][kv / TILE];
      visited[q / TILE][kv / TILE] |= kept[q][kv];
    }
  }
  fm_analysis got = {.struct_size = sizeof got};
  assert_ok(fm_mod_analyse(mod, &ordered, &call, &got));
  assert_int_equal(got.kept_pairs, pairs * heads);
  assert_int_equal(got.full_tiles + got.partial_tiles, tiles * heads);
  assert_ok(
      fm_mod_analyse(mod, &(fm_kernel_desc){sizeof ordered, .arch = 90, .config = 1}, &call, &got));
  assert_int_equal(got.kept_pairs, pairs * heads);
  fm_mod_free(mod);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(tiles_follow_the_mask),
      cmocka_unit_test(counts_in_order_are_exact),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
