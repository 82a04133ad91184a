/* Prepares cases on every core, since compiling and the reference take most of the time, and then
 * launches them one by one. */
#include "tests/gpu/rig/suite.h"

#include <fnmatch.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/gpu/rig/expect.h"

enum { MOST_CASES = 256, MOST_THREADS = 32 };
enum { COMPILE_SECONDS = 120 };    /* on a host whose cores every shard is using */
enum { CASES_DEALT_AT_ONCE = 12 }; /* to a shard, since neighbours often share their kernels */

__attribute__((weak)) unsigned suite_hang_seconds(void) { return 30; }

static rig rigs[MOST_CASES];
static int case_count, matched_count;
static atomic_int next_to_prepare;
static bool lacks_gpu;

static const char *setting(const char *name, const char *fallback) {
  const char *value = getenv(name);
  return value && *value ? value : fallback;
}

static void give_up(const char *reason) {
  fprintf(stderr, "%s\n", reason);
  exit(EXIT_FAILURE);
}

int suite_number(const char *variable) {
  long number = strtol(setting(variable, "1"), NULL, 10);
  if (number < 1 || number > INT32_MAX)
    give_up("a seed, a divisor or a shard must be a positive number");
  return (int)number;
}

void suite_add(gpu_case spec, const char *name_format, ...) {
  va_list arguments;
  va_start(arguments, name_format);
  vsnprintf(spec.name, sizeof spec.name, name_format, arguments);
  va_end(arguments);
  if (fnmatch(setting("FLASHMOD_TEST_ONLY", "*"), spec.name, FNM_EXTMATCH) != 0) return;
  int shard = matched_count++ / CASES_DEALT_AT_ONCE % suite_number("FLASHMOD_TEST_SHARDS");
  if (shard + 1 != suite_number("FLASHMOD_TEST_SHARD")) return;
  if (case_count == MOST_CASES) give_up("too many cases");
  rigs[case_count++].spec = spec;
}

void suite_add_both_passes(const char *name, gpu_case spec) {
  gpu_case forward = spec;
  forward.learns = forward.with_dlse = forward.deterministic = false;
  suite_add(forward, "forward_%s", name);
  spec.backward = true;
  suite_add(spec, "backward_%s", name);
}

static fm_kernel_desc chosen_kernel(void) {
  static const char *const backends[] = {[FM_BACKEND_GPU] = "gpu",
                                         [FM_BACKEND_HOPPER] = "hopper",
                                         [FM_BACKEND_PORTABLE] = "portable",
                                         [FM_BACKEND_CPU] = "cpu"};
  fm_kernel_desc desc = {.struct_size = sizeof desc};
  while (strcmp(backends[desc.backend], setting("FLASHMOD_TEST_BACKEND", "gpu")) != 0) {
    if (desc.backend++ == FM_BACKEND_CPU) give_up("FLASHMOD_TEST_BACKEND is not a back end");
  }
  const char *arch = setting("FLASHMOD_TEST_ARCH", "sm_0");
  if (strncmp(arch, "sm_", 3) != 0) give_up("FLASHMOD_TEST_ARCH is not like sm_80");
  desc.arch = (int32_t)strtol(arch + 3, NULL, 10);
  return desc;
}

static void *prepare_some(void *unused) {
  for (int i; (i = next_to_prepare++) < case_count;) {
    rigs[i].prepared = rig_prepare(&rigs[i]);
    if (!rigs[i].prepared) fprintf(stderr, "%s could not be prepared\n", rigs[i].spec.name);
  }
  return unused;
}

static void prepare_all(void) {
  pthread_t threads[MOST_THREADS];
  long wanted = sysconf(_SC_NPROCESSORS_ONLN) - 1;
  int count = 0;
  while (count < wanted && count < MOST_THREADS &&
         pthread_create(&threads[count], NULL, prepare_some, NULL) == 0) {
    count++;
  }
  prepare_some(NULL);
  while (count) pthread_join(threads[--count], NULL);
}

static void watch_for_hang(const fm_kernel_desc *desc, unsigned spare_seconds) {
  if (desc->backend != FM_BACKEND_CPU) alarm(suite_hang_seconds() + spare_seconds);
}

fm_status suite_attention(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call) {
  watch_for_hang(desc, COMPILE_SECONDS);
  fm_status status = fm_attention(mod, desc, call);
  watch_for_hang(desc, 0);
  return status;
}

static void run_case(void **state) {
  rig *ready = *state;
  if (lacks_gpu) skip();
  if (!ready->prepared) fail_msg("%s could not be prepared; the reason is above", ready->spec.name);
  watch_for_hang(&ready->desc, 0);
  rig_write_inputs(ready);
  for (int i = 0; i < ready->kernel_count; i++) {
    rig_clear_outputs(ready);
    rig_new_workspace(ready, ready->kernels[i], INPUT_POISON);
    (ready->spec.check ? ready->spec.check : rig_check)(ready, ready->kernels[i]);
  }
}

static int end_case(void **state) {
  rig_free(*state);
  alarm(0);
  return 0;
}

int suite_run(const char *name) {
  const char *only = setting("FLASHMOD_TEST_ONLY", NULL);
  if (only) fprintf(stderr, "FLASHMOD_TEST_ONLY=%s matches %d cases\n", only, case_count);
  if (!case_count) return EXIT_NO_MATCH;
  fm_kernel_desc desc = chosen_kernel();
  fm_device_info device = {.struct_size = sizeof device};
  lacks_gpu = desc.backend != FM_BACKEND_CPU && fm_device_get_info(&device) != FM_OK;
  if (lacks_gpu && setting("FLASHMOD_REQUIRE_GPU", NULL)) give_up(fm_last_error()->message);

  struct CMUnitTest tests[MOST_CASES] = {0};
  for (int i = 0; i < case_count; i++) {
    rigs[i].desc = desc;
    tests[i] = (struct CMUnitTest){rigs[i].spec.name, run_case, NULL, end_case, &rigs[i]};
  }
  if (!lacks_gpu) {
    fprintf(stderr, "compiling kernels and computing references for %d cases\n", case_count);
    prepare_all();
  }
  return _cmocka_run_group_tests(name, tests, (size_t)case_count, NULL, NULL) != 0;
}
