/* The table of targets, the names of configurations, and kernels that other releases built. */
#include <string.h>

#include "runtime/kernels/configs.h"
#include "runtime/launch/targets.h"
#include "templates/abi/backward_arguments.h"
#include "tests/support/api.h"
#include "tests/support/fake_driver.h"
#include "tests/support/fake_nvrtc.h"

static fake_nvrtc *nvrtc;

static fm_launch_config stamped(int row) {
  const fm_target *target = fm_target_at(row);
  int features =
      target->is_backward * FM_FEATURE_BACKWARD | target->reads_lists * FM_FEATURE_KEY_LISTS;
  fm_launch_config config = {.spec = {.backend = target->backend, .features = features}};
  fm_target_stamp(row, &config);
  return config;
}

static void only_a_later_release_s_kernel_has_no_row(void **state) {
  (void)state;
  for (int row = 1; fm_target_at(row); row++) {
    const fm_launch_config today = stamped(row);
    assert_int_equal(fm_target_row(&today), row);
    fm_launch_config later[] = {today, today, today, today};
    later[0].version++;
    later[1].args_bytes += 8;
    later[2].forward_args_bytes += 8;
    later[3].target = 99;
    for (size_t i = 0; i < COUNT_OF(later); i++) assert_int_equal(fm_target_row(&later[i]), 0);
    const fm_target *first = fm_target_of(&(fm_launch_config){.spec = today.spec});
    assert_true(first && fm_target_serves(first, &today.spec));
  }
}

static void appended_arguments_are_left_out_for_an_older_kernel(void **state) {
  (void)state;
  enum { FORWARD = sizeof(fm_forward_args), WHOLE = offsetof(fm_backward_args, learned) };
  static unsigned char args[sizeof(fm_backward_args)], room[sizeof args];
  for (size_t i = 0; i < sizeof args; i++) args[i] = (unsigned char)(i % 251);
  fm_launch_config config = stamped(2);
  assert_ptr_equal(fm_args_as_built(&config, args, sizeof args, room), args);
  config.forward_args_bytes -= 8;
  config.args_bytes -= 24;
  assert_int_equal(fm_target_row(&config), 2);
  assert_ptr_equal(fm_args_as_built(&config, args, sizeof args, room), room);
  assert_memory_equal(room, args, FORWARD - 8);
  assert_memory_equal(room + FORWARD - 8, args + FORWARD, WHOLE - FORWARD - 16);
  assert_memory_equal(room + WHOLE - 24, args + WHOLE, sizeof args - WHOLE);
}

static void namesakes_are_numbered(void **state) {
  (void)state;
  fm_config config = {.launch = stamped(1)};
  config.launch.tile_q = 64;
  config.launch.tile_kv = 32;
  config.launch.splits = true;
  fm_config_list list = {0};
  for (int i = 0; i < 40; i++) fm_config_list_add(&list, &config);
  char name[FM_CONFIG_NAME_SIZE];
  fm_config_name(&config.launch, &list, 1, name);
  assert_string_equal(name, "m64n32_split");
  fm_config_name(&config.launch, &list, 40, name);
  assert_string_equal(name, "m64n32_split_40");
  fm_config_list_free(&list);
}

static void a_name_pins_what_its_number_does(void **state) {
  (void)state;
  fake_new_context(0, 90);
  fm_runtime *runtime = api_runtime(NULL);
  fm_mod *mod = api_parse(runtime, "");
  fm_kernel_desc desc = {.struct_size = sizeof desc, .dtype = FM_BF16, .head_dim = 64},
                 named = desc;
  fm_kernel *by_number = NULL, *by_name = NULL;
  do {
    desc.config++;
    assert_ok(fm_kernel_get(mod, &desc, NULL, &by_number));
    named.config_name = fm_kernel_get_info(by_number)->config_name;
    assert_ok(fm_kernel_get(mod, &named, NULL, &by_name));
    assert_ptr_equal(by_name, by_number);
  } while (desc.config < fm_kernel_get_info(by_number)->config_count);
  desc.config_name = named.config_name;
  assert_refused(fm_kernel_get(mod, &desc, NULL, &by_name), FM_ERROR_ARGUMENT,
                 "both config and config_name");
  named.config_name = "m1n1";
  assert_refused(fm_kernel_get(mod, &named, NULL, &by_name), FM_ERROR_ARGUMENT,
                 "no configuration named 'm1n1'; this kernel has m");
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

/* The stand-in for NVRTC is 12.8, which knows sm_100 and sm_120. */
static void a_gpu_that_nvrtc_does_not_know_gets_its_generation_s_cubin(void **state) {
  (void)state;
  fm_runtime *runtime = api_runtime(NULL);
  fm_mod *mod = api_parse(runtime, "");
  fm_kernel_desc desc = {.struct_size = sizeof desc, .dtype = FM_BF16, .head_dim = 64};
  const int cases[][2] = {{103, 100}, {121, 120}, {89, 89}, {88, 86}};
  fm_kernel *kernel = NULL;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    fake_new_context(0, cases[i][0]);
    assert_ok(fm_kernel_get(mod, &desc, NULL, &kernel));
    assert_int_equal(nvrtc->arch, cases[i][1]);
  }
  fake_new_context(0, 110);
  assert_refused(fm_kernel_get(mod, &desc, NULL, &kernel), FM_ERROR_NO_COMPILER,
                 "cannot compile for sm_110");
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

static void a_persistent_kernel_leaves_spare_multiprocessors(void **state) {
  (void)state;
  fake_new_context(0, 90);
  fm_runtime *runtime = api_runtime(NULL);
  fm_mod *mod = api_parse(runtime, "");
  fm_call call = api_call((api_shape){8, 16, 16, 4096, 4096, 128}, FM_BF16, fake_memory);
  assert_ok(fm_attention(mod, NULL, &call));
  unsigned all = fake.main_blocks;
  call.spare_multiprocessors = 12;
  assert_ok(fm_attention(mod, NULL, &call));
  assert_int_equal(fake.main_blocks, all - 12);
  call.spare_multiprocessors = (int32_t)all;
  assert_refused(fm_attention(mod, NULL, &call), FM_ERROR_ARGUMENT, "the device has only");
  call.spare_multiprocessors = -1;
  assert_refused(fm_attention(mod, NULL, &call), FM_ERROR_ARGUMENT, "spare_multiprocessors is -1");
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

static void a_decode_step_splits_the_keys_of_any_long_head(void **state) {
  (void)state;
  fake_new_context(0, 90);
  fm_runtime *runtime = api_runtime(NULL);
  fm_mod *mod = api_parse(runtime, "def mask_mod(b, h, q, kv): return h >= 28 or q - kv < 256");
  for (int64_t batch = 1; batch <= 16; batch *= 4) {
    fm_call call = api_call((api_shape){batch, 32, 8, 1, 65536, 128}, FM_BF16, fake_memory);
    call.flags = FM_CALL_QUERIES_AT_END;
    fm_kernel *kernel = NULL;
    assert_ok(fm_kernel_get(mod, NULL, &call, &kernel));
    assert_non_null(strstr(fm_kernel_get_info(kernel)->config_name, "_split"));
  }
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

static void an_offset_alone_does_not_make_a_batch_uneven(void **state) {
  (void)state;
  fake_new_context(0, 90);
  fm_runtime *runtime = api_runtime(NULL);
  fm_mod *mod = api_parse(runtime, "def mask_mod(b, h, q, kv): return q >= kv");
  fm_call call = api_call((api_shape){16, 16, 16, 128, 2048, 128}, FM_BF16, fake_memory);
  call.flags = FM_CALL_QUERIES_AT_END;
  fm_kernel *kernel = NULL;
  assert_ok(fm_kernel_get(mod, NULL, &call, &kernel));
  assert_string_equal(fm_kernel_get_info(kernel)->config_name, "m128n128");
  call.keys.lengths = (const int32_t *)fake_memory;
  assert_ok(fm_kernel_get(mod, NULL, &call, &kernel));
  assert_string_equal(fm_kernel_get_info(kernel)->config_name, "m128n128_split");
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

int main(void) {
  fake_driver_install(99000);
  nvrtc = fake_nvrtc_install();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(only_a_later_release_s_kernel_has_no_row),
      cmocka_unit_test(appended_arguments_are_left_out_for_an_older_kernel),
      cmocka_unit_test(namesakes_are_numbered),
      cmocka_unit_test(a_name_pins_what_its_number_does),
      cmocka_unit_test(a_decode_step_splits_the_keys_of_any_long_head),
      cmocka_unit_test(an_offset_alone_does_not_make_a_batch_uneven),
      cmocka_unit_test(a_gpu_that_nvrtc_does_not_know_gets_its_generation_s_cubin),
      cmocka_unit_test(a_persistent_kernel_leaves_spare_multiprocessors),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
