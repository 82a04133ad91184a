/* fm_tune, on a device whose clock the test sets. */
#include <string.h>

#include "tests/support/api.h"
#include "tests/support/fake_driver.h"
#include "tests/support/fake_nvrtc.h"

#define SOURCE "w: int = 4000\ndef mask_mod(b, h, q, kv): return 0 <= q - kv < w\n"

/* Each trial takes 1 ms, but for the second. */
typedef struct trials {
  float second_milliseconds;
  int count, first_config, second_config;
} trials;

static void hear(void *user, const fm_kernel_info *kernel, double microseconds) {
  trials *heard = user;
  assert_true(microseconds > 0);
  if (heard->count < 2)
    *(heard->count ? &heard->second_config : &heard->first_config) = kernel->config;
  fake.milliseconds = ++heard->count == 1 ? heard->second_milliseconds : 1;
}

static fm_call call_of(int length) {
  return api_call((api_shape){2, 8, 8, length, length, 64}, FM_BF16, fake_memory);
}

static int tune(fm_mod *mod, uint32_t flags, trials *heard) {
  fm_call call = call_of(4096);
  fm_kernel_desc desc = {.struct_size = sizeof desc};
  fm_kernel *winner = NULL;
  fake.milliseconds = 1;
  assert_ok(fm_tune(
      mod, &desc, &call,
      &(fm_tune_desc){sizeof(fm_tune_desc), flags, .trial = hear, .trial_user = heard}, &winner));
  return fm_kernel_get_info(winner)->config;
}

static int choice(fm_mod *mod, fm_call call) {
  fm_kernel *kernel = NULL;
  assert_ok(fm_kernel_get(mod, NULL, &call, &kernel));
  return fm_kernel_get_info(kernel)->config;
}

static void expect_in_build(fm_runtime *runtime, int winner) {
  fm_kernel_desc kernel = {sizeof kernel, FM_BACKEND_HOPPER, 90, .dtype = FM_BF16, .head_dim = 64};
  fm_mod_desc source = {sizeof source, SOURCE, .runtime = runtime};
  fm_build *build = NULL;
  assert_ok(fm_build_create(
      &(fm_build_desc){sizeof(fm_build_desc), &source, .kernels = &kernel, .kernel_count = 1},
      &build));
  assert_non_null(strstr(fm_build_get_file(build, 2)->bytes, ".win_count = 1"));
  const fm_build_file *bundle = fm_build_get_file(build, 0);
  fm_runtime *elsewhere = api_runtime(NULL);
  fm_mod *mod = NULL;
  assert_ok(fm_bundle_load(elsewhere, bundle->bytes, bundle->size, &mod));
  assert_int_equal(choice(mod, call_of(4096)), winner);
  fm_mod_free(mod);
  fm_runtime_free(elsewhere);
  fm_build_free(build);
}

static void a_winner_serves_later_calls_runs_and_builds(void **state) {
  fake_new_context(0, 90);
  fm_runtime *runtime = api_runtime(*state), *later = api_runtime(*state);
  fm_mod *mod = api_parse(runtime, SOURCE), *again = api_parse(later, SOURCE);
  int usual = choice(mod, call_of(4096));
  trials heard = {.second_milliseconds = 0.9F};
  int winner = tune(mod, 0, &heard);
  assert_int_equal(heard.first_config, usual);
  assert_int_equal(winner, heard.second_config);
  assert_int_equal(choice(mod, call_of(4096)), winner);
  assert_int_equal(choice(again, call_of(4096)), winner);
  expect_in_build(later, winner);

  fm_call other = call_of(4096);
  other.bindings = &(fm_binding){"w", NULL, 3999};
  other.binding_count = 1;
  assert_int_equal(choice(again, other), usual);
  assert_int_equal(choice(again, call_of(4095)), usual);

  heard = (trials){.second_milliseconds = 0.98F};
  assert_int_equal(tune(again, 0, &heard), winner);
  assert_int_equal(heard.count, 0);
  assert_int_equal(tune(again, FM_TUNE_AGAIN, &heard), usual); /* 2% is within the noise */
  fm_mod_free(mod);
  mod = api_parse(runtime, SOURCE);
  assert_int_equal(choice(mod, call_of(4096)), usual);
  assert_int_equal(fake.open_count, 0);
  fm_mod_free(mod);
  fm_mod_free(again);
  fm_runtime_free(runtime);
  fm_runtime_free(later);
}

static void a_fixed_choice_is_refused(void **state) {
  (void)state;
  fake_new_context(0, 90);
  fm_mod *mod = api_parse(NULL, SOURCE);
  fm_call call = call_of(64);
  fm_kernel_desc pinned = {sizeof pinned, .config = 1};
  assert_refused(fm_tune(mod, &pinned, &call, NULL, NULL), FM_ERROR_ARGUMENT, "is pinned");
  assert_refused(fm_tune(mod, NULL, NULL, NULL, NULL), FM_ERROR_ARGUMENT, "call is NULL");
  fake.capturing = true;
  assert_refused(fm_tune(mod, NULL, &call, NULL, NULL), FM_ERROR_ARGUMENT, "being captured");
  fake.capturing = false;
  call.split_keys = 64;
  assert_refused(fm_tune(mod, NULL, &call, NULL, NULL), FM_ERROR_ARGUMENT, "split_keys fixes");
  fm_mod_free(mod);
}

int main(void) {
  fake_driver_install(99000);
  fake_nvrtc_install();
  const struct CMUnitTest tests[] = {IN_FOLDER(a_winner_serves_later_calls_runs_and_builds),
                                     cmocka_unit_test(a_fixed_choice_is_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
