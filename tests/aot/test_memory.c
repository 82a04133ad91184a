/* Fails each allocation of a build, and of the loading of its bundle. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/support/api.h"
#include "tests/support/failing_heap.h"

static const char idle_clang[] = "#!/bin/sh\necho clang version 22\n";

static void every_allocation_may_fail(void **state) {
  const char *clang = api_path(*state, "clang");
  api_write_file(clang, idle_clang, strlen(idle_clang));
  assert_int_equal(chmod(clang, 0700), 0);
  assert_int_equal(setenv("FLASHMOD_CLANG", clang, 1), 0);
  fm_runtime_desc settings = {.struct_size = sizeof settings,
                              .flags = FM_RUNTIME_NO_DISK_CACHE,
                              .compiler = FM_COMPILER_LLVM};
  fm_mod_desc mod = {.struct_size = sizeof mod,
                     .source = "w: int\ndef mask_mod(b, h, q, kv): return kv < w"};
  assert_ok(fm_runtime_create(&settings, &mod.runtime));
  fm_kernel_desc kernel = {
      .struct_size = sizeof kernel, .arch = 80, .config = 1, .dtype = FM_F16, .head_dim = 16};
  fm_build_desc desc = {
      .struct_size = sizeof desc, .mod = &mod, .kernels = &kernel, .kernel_count = 1};

  fm_build *build = NULL;
  for (int n = 0; !build; n++) {
    allocations_left = n;
    fm_status status = fm_build_create(&desc, &build);
    assert_int_equal(status, allocations_left < 0 ? FM_ERROR_MEMORY : FM_OK);
  }
  const fm_build_file *bundle = fm_build_get_file(build, 0);
  assert_string_equal(bundle->name, "attention.fmb");
  fm_mod *held = NULL;
  for (int n = 0; !held; n++) {
    allocations_left = n;
    fm_status status = fm_bundle_load(mod.runtime, bundle->bytes, bundle->size, &held);
    assert_int_equal(status, allocations_left < 0 ? FM_ERROR_MEMORY : FM_OK);
  }
  allocations_left = -1;
  assert_string_equal(fm_mod_declaration(held, 0)->name, "w");
  fm_mod_free(held);
  fm_build_free(build);
  fm_runtime_free(mod.runtime);
}

int main(void) {
  const struct CMUnitTest tests[] = {IN_FOLDER(every_allocation_may_fail)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
