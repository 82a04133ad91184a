/* The ahead-of-time example, in a process that never meets NVRTC, gives the JIT's bits. */
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/data/files.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

/* As in examples/ahead_of_time.c. */
enum { HEADS = 4, LENGTH = 1000, DIM = 64, WINDOW = 200, TENSORS = 4 };
enum { TENSOR_BYTES = 2 * HEADS * LENGTH * DIM, HANG_SECONDS = 60 };

static char *take_file(const char *path, size_t *size) {
  char *bytes = file_read(path, SIZE_MAX, size);
  assert_non_null(bytes);
  unlink(path);
  return bytes;
}

/* The dynamic loader logs every library that the example opens. */
static char *run_example(void) {
  char self[PATH_MAX] = "", program[PATH_MAX + 64];
  char bits[] = "/tmp/flashmod-bits-XXXXXX", log[] = "/tmp/flashmod-log-XXXXXX";
  assert_true(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
  snprintf(program, sizeof program, "%s/../../examples/ahead_of_time", dirname(self));
  int bits_file = mkostemp(bits, O_CLOEXEC), log_file = mkostemp(log, O_CLOEXEC), status = 0;
  assert_true(bits_file >= 0 && log_file >= 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, log_file, STDERR_FILENO);
  char *const arguments[] = {"env", "LD_DEBUG=files", "FLASHMOD_NVRTC=/nonexistent", program, bits,
                             NULL};
  pid_t child = 0;
  assert_int_equal(posix_spawnp(&child, "env", &actions, NULL, arguments, environ), 0);
  assert_int_equal(waitpid(child, &status, 0), child);
  posix_spawn_file_actions_destroy(&actions);
  close(bits_file);
  close(log_file);

  size_t size = 0;
  char *said = take_file(log, &size);
  if (status) fail_msg("%s failed:\n%s", program, said + (size > 600 ? size - 600 : 0));
  assert_non_null(strstr(said, "libcuda.so.1"));
  assert_null(strstr(said, "libnvrtc"));
  assert_null(strstr(said, "libflashmod"));
  free(said);
  char *tensors = take_file(bits, &size);
  assert_int_equal(size, TENSORS * TENSOR_BYTES);
  return tensors;
}

static void example_matches_the_jit(void **state) {
  (void)state;
  fm_device_info device = {.struct_size = sizeof device};
  fm_status found = fm_device_get_info(&device);
  const char *required = getenv("FLASHMOD_REQUIRE_GPU");
  if (required && *required) EXPECT_OK(found);
  if (found != FM_OK || device.arch < 80) skip();
  alarm(HANG_SECONDS);
  char *theirs = run_example();

  fm_mod_desc desc = {.struct_size = sizeof desc};
  char *source = file_read("examples/window.mod", SIZE_MAX, &desc.source_size);
  desc.source = source;
  fm_mod *mod = NULL;
  EXPECT_OK(fm_mod_parse(&desc, &mod));
  fm_call call = {.struct_size = sizeof call,
                  .bindings = &(fm_binding){.name = "window", .value = WINDOW},
                  .binding_count = 1};
  fm_tensor *tensors[TENSORS] = {&call.q, &call.k, &call.v, &call.out};
  for (int i = 0; i < TENSORS; i++) {
    *tensors[i] = fm_tensor_contiguous(NULL, FM_F16, 4, (const int64_t[]){1, HEADS, LENGTH, DIM});
    EXPECT_OK(fm_device_alloc(TENSOR_BYTES, &tensors[i]->data));
    /* out starts as a copy of q, so that only a launch can make it match. */
    EXPECT_OK(fm_device_write(tensors[i]->data, theirs + i % 3 * TENSOR_BYTES, TENSOR_BYTES));
  }
  fm_kernel_desc kernel = {.struct_size = sizeof kernel, .arch = device.arch == 90 ? 90 : 80};
  EXPECT_OK(fm_attention(mod, &kernel, &call));
  static char ours[TENSOR_BYTES];
  EXPECT_OK(fm_device_read(ours, call.out.data, TENSOR_BYTES));
  assert_true(memcmp(ours, theirs + 3 * TENSOR_BYTES, TENSOR_BYTES) == 0);

  for (int i = 0; i < TENSORS; i++) fm_device_free(tensors[i]->data);
  fm_mod_free(mod);
  free(source);
  free(theirs);
}

int main(void) {
  if (suite_number("FLASHMOD_TEST_SHARD") > 1) return EXIT_NO_MATCH;
  const struct CMUnitTest tests[] = {cmocka_unit_test(example_matches_the_jit)};
  return cmocka_run_group_tests_name("ahead_of_time", tests, NULL, NULL);
}
