/* The portable template has tiles for every architecture, dtype and head dim, or says why not. */
#include <math.h>
#include <string.h>

#include "runtime/kernels/configs.h"
#include "runtime/launch/targets.h"
#include "tests/gpu/rig/expect.h"

static const fm_traits PLAIN = {.score_bound = INFINITY};
static const fm_traits HEAVY = {.has_mask = true,
                                .column_words = 8,
                                .diagonal_words = 8,
                                .held_registers = 60,
                                .score_registers = 200,
                                .score_cost = 100,
                                .score_bound = INFINITY};

static fm_kernel_spec spec_of(int arch, fm_dtype dtype, int head_dim, int value_dim) {
  return (fm_kernel_spec){.backend = FM_BACKEND_PORTABLE,
                          .arch = arch,
                          .dtype = dtype,
                          .head_dim = head_dim,
                          .value_dim = value_dim};
}

static void expect_fit(fm_kernel_spec spec, const fm_traits *traits, int kilobytes) {
  fm_config_list set = {0};
  fm_fault fault;
  assert_int_equal(fm_configs_list(&spec, traits, &set, &fault), FM_OK);
  assert_true(set.count > 0);
  for (int i = 0; i < set.count; i++) {
    assert_in_range(set.items[i].launch.shared_bytes, 1, 1024 * kilobytes);
  }
  fm_config_list_free(&set);
}

static void tiles_fit_shared_memory(void **state) {
  (void)state;
  /* The most that one block may ask for. sm_130 stands for an architecture still to come. */
  static const int limits[][2] = {{70, 96}, {72, 96},  {75, 64},   {80, 163}, {86, 99}, {87, 163},
                                  {89, 99}, {90, 227}, {100, 227}, {120, 99}, {130, 99}};
  for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
    for (int dim = 1; dim <= 512; dim++) {
      const int others[] = {1, dim, 512};
      for (int j = 0; j < 12; j++) {
        fm_dtype dtype = j % 2 ? FM_F32 : FM_F16;
        const fm_traits *traits = j / 2 % 2 ? &HEAVY : &PLAIN;
        expect_fit(spec_of(limits[i][0], dtype, dim, others[j / 4]), traits, limits[i][1]);
        expect_fit(spec_of(limits[i][0], dtype, others[j / 4], dim), traits, limits[i][1]);
      }
    }
  }
}

static void expect_refusal(fm_kernel_spec spec, const char *advice) {
  fm_config_list set = {0};
  fm_fault fault;
  assert_int_equal(fm_configs_list(&spec, &PLAIN, &set, &fault), FM_ERROR_UNSUPPORTED);
  assert_non_null(strstr(fault.message, advice));
}

static void refusals_say_what_to_choose(void **state) {
  (void)state;
  expect_refusal(spec_of(70, FM_BF16, 64, 64), "on sm_70 choose f16 or f32");
  expect_refusal(spec_of(75, FM_BF16, 64, 64), "on sm_75 choose f16 or f32");
  expect_refusal(spec_of(61, FM_F16, 64, 64), "choose sm_70, sm_75, sm_80 or a later");
  expect_refusal(spec_of(80, FM_F16, 577, 64), "from 1 to 576, not 577");
  expect_refusal(spec_of(80, FM_F16, 64, 513), "from 1 to 512, not 513");
  expect_refusal(spec_of(80, FM_F16, 64, 600), "from 1 to 512, not 600");
}

/* The keys in a tile of the cheapest configuration, or 0 unless it is one for short sequences. */
static int short_keys(int backend, int features, fm_shape shape) {
  fm_kernel_spec spec = {backend, 90, FM_BF16, 64, 64, .features = features};
  fm_config_list list = {0};
  fm_fault fault;
  assert_int_equal(fm_configs_list(&spec, &PLAIN, &list, &fault), FM_OK);
  double least = INFINITY;
  int keys = 0;
  for (int i = 0; i < list.count; i++) {
    const fm_launch_config *config = &list.items[i].launch;
    double cycles = fm_target_of(config)->estimate_cycles(config, &shape, 132, NULL, NULL);
    if (cycles >= least) continue;
    least = cycles;
    keys = config->short_sequences ? fm_config_keys(config) : 0;
  }
  fm_config_list_free(&list);
  return keys;
}

static void only_short_sequences_get_small_tiles(void **state) {
  (void)state;
  for (int i = 0; i < 4; i++) {
    int backend = i % 2 ? FM_BACKEND_HOPPER : FM_BACKEND_PORTABLE;
    int features = i / 2 ? FM_FEATURE_BACKWARD : 0;
    fm_shape shape = {.batch = 4096, .heads = 8, .kv_heads = 8, .q_len = 16, .kv_len = 16};
    assert_int_equal(short_keys(backend, features, shape), 16);
    shape.q_len = shape.kv_len = 30;
    assert_int_equal(short_keys(backend, features, shape), 32);
    shape.kv_len = 197;
    assert_int_equal(short_keys(backend, features, shape), 0);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(tiles_fit_shared_memory),
                                     cmocka_unit_test(only_short_sequences_get_small_tiles),
                                     cmocka_unit_test(refusals_say_what_to_choose)};
  return cmocka_run_group_tests_name("portable configurations", tests, NULL, NULL);
}
