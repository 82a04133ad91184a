/* A warm call of any kind allocates nothing, touches no file, and only enqueues. */
#include "tests/support/failing_files.h"
#include "tests/support/failing_heap.h"
#include "tests/support/fake_driver.h"
#include "tests/support/fake_nvrtc.h"
#include "tests/support/full_call.h"

static void watch(void) {
  fake_forget();
  allocations_left = 0;
  files_spoil(0, FILES_FAIL_ONCE);
}

static void expect_only_launches(fm_status status) {
  bool allocated = allocations_left < 0, used_file = files_were_spoilt();
  allocations_left = -1;
  files_mend();
  assert_ok(status);
  assert_false(allocated);
  assert_false(used_file);
  static const char *const harmless[] = {
      "cuCtxGetCurrent",        "cuCtxGetId",
      "cuPointerGetAttributes", "cuTensorMapEncodeTiled",
      "cuStreamIsCapturing",    "cuStreamGetId",
      "cuStreamGetGreenCtx",    "cuLaunchKernelEx",
      "cuGraphLaunch",          "cuGraphExecKernelNodeSetParams_v2"};
  int others = fake.call_count;
  for (size_t i = 0; i < COUNT_OF(harmless); i++) others -= fake_count(harmless[i]);
  assert_true(fake.kernel_count > 0);
  if (others) fail_msg("the calls were %s", fake.calls);
}

static void launch_twice(fm_mod *mod, full_kind kind, api_shape shape) {
  full_call full;
  fm_kernel *kernel = NULL;
  full_call_make(&full, kind, shape);
  full.call.stream = full_call_spare(1);
  full.call.workspace = full_call_spare(0);
  assert_ok(fm_kernel_get(mod, NULL, &full.call, &kernel));
  assert_ok(fm_workspace_size(kernel, &full.call, &full.call.workspace_size));
  watch();
  expect_only_launches(fm_launch(kernel, &full.call));
  assert_ptr_equal(fake.stream, full.call.stream);
  watch();
  expect_only_launches(fm_attention(mod, NULL, &full.call));
}

static void a_ready_kernel_only_enqueues(void **state) {
  for (int arch = 80; arch <= 90; arch += 10) {
    fake_new_context(0, arch);
    fm_runtime *runtime = api_runtime(*state);
    fm_mod *mod = api_parse(runtime, FULL_SOURCE);
    for (full_kind kind = 0; kind < FULL_KINDS; kind++) {
      launch_twice(mod, kind, (api_shape){2, 4, 2, 300, 512, 64});
      launch_twice(mod, kind, (api_shape){1, 8, 1, 1, 65536, 128});
    }
    fm_mod_free(mod);
    fm_runtime_free(runtime);
  }
}

static void a_second_merge_only_enqueues(void **state) {
  full_call full;
  fm_tensor parts[4];
  full_call_make(&full, FULL_PLAIN, (api_shape){2, 4, 2, 300, 512, 64});
  fm_merge_desc desc = full_call_merge(&full, parts);
  desc.runtime = api_runtime(*state);
  assert_ok(fm_merge(&desc));
  watch();
  expect_only_launches(fm_merge(&desc));
  fm_runtime_free(desc.runtime);
}

int main(void) {
  fake_driver_install(99000);
  (void)fake_nvrtc_install();
  const struct CMUnitTest tests[] = {
      IN_FOLDER(a_ready_kernel_only_enqueues),
      IN_FOLDER(a_second_merge_only_enqueues),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
