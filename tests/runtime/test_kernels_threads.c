/* Eight threads compile, launch and free with shared handles. CI also runs this under
 * ThreadSanitizer. The fake driver takes no lock, which could hide a race. */
#include <pthread.h>
#include <stdio.h>

#include "base/fault.h"
#include "tests/support/fake_driver.h"
#include "tests/support/fake_nvrtc.h"
#include "tests/support/full_call.h"

enum { THREADS = 8, ROUNDS = 40 };

typedef struct worker {
  pthread_t thread;
  fm_status (*story)(int index);
  int index;
  char failure[512];
} worker;

static fm_runtime *runtime;
static fm_mod *mod;
static pthread_barrier_t start;

/* ThreadSanitizer cannot see how NVRTC, which is not instrumented, orders its own set-up. */
__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void) { return "race:libnvrtc.so\n"; }

/* Two threads share each context, and two contexts each device. */
static void *work(void *user) {
  worker *self = user;
  fake_new_context(self->index / 4, self->index < 4 ? 90 : 80);
  fake.context_id = 100 + (unsigned)self->index / 2;
  pthread_barrier_wait(&start);
  if (self->story(self->index) != FM_OK) {
    (void)snprintf(self->failure, sizeof self->failure, "%s", fm_last_error()->message);
  }
  return NULL;
}

static void run_workers(fm_status (*story)(int index)) {
  worker workers[THREADS];
  pthread_barrier_init(&start, NULL, THREADS);
  for (int i = 0; i < THREADS; i++) {
    workers[i] = (worker){.story = story, .index = i};
    assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
  }
  for (int i = 0; i < THREADS; i++) pthread_join(workers[i].thread, NULL);
  for (int i = 0; i < THREADS; i++) assert_string_equal(workers[i].failure, "");
  pthread_barrier_destroy(&start);
}

static fm_status attend_plainly(int index) {
  fm_call call = api_call((api_shape){1, 1, 1, 1 + index, 9, 16}, FM_F16, fake_memory);
  return fm_attention(mod, &(fm_kernel_desc){sizeof(fm_kernel_desc), .config = 1}, &call);
}

static void threads_share_real_compiles(void **state) {
  runtime = api_runtime(*state);
  mod = api_parse(runtime, "");
  run_workers(attend_plainly);
  assert_int_equal(api_stats(runtime).compiles, 2);
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

static fm_status launch_with_plan(full_call *full) {
  fm_kernel *kernel = NULL;
  fm_plan *plan = NULL;
  FM_TRY(fm_kernel_get(mod, NULL, &full->call, &kernel));
  if (!*fm_kernel_get_info(kernel)->log && fm_kernel_get_info(kernel)->origin != FM_ORIGIN_BUNDLE) {
    return FM_ERROR_COMPILE;
  }
  FM_TRY(fm_plan_create(kernel, &full->call, full_call_spare(0), SIZE_MAX, &plan));
  full->call.plan = plan;
  full->call.workspace = full_call_spare(1);
  full->call.workspace_size = SIZE_MAX;
  fm_status status = fm_launch(kernel, &full->call);
  fm_plan_free(plan);
  return status;
}

static fm_status attend_with_own_mod(const fm_call *call) {
  fm_mod *own = NULL;
  FM_TRY(fm_mod_parse(&(fm_mod_desc){sizeof(fm_mod_desc), FULL_SOURCE, .runtime = runtime}, &own));
  fm_status status = fm_attention(own, NULL, call);
  fm_mod_free(own);
  return status;
}

static fm_status add_bundle(void) {
  fm_kernel_desc kernel = {sizeof kernel, .arch = 90, .dtype = FM_F16, .head_dim = 16};
  fm_mod_desc source = {sizeof source, .source = FULL_SOURCE};
  fm_build_desc desc = {sizeof desc, &source, .kernels = &kernel, .kernel_count = 1, .jobs = 3};
  fm_build *build = NULL;
  FM_TRY(fm_build_create(&desc, &build));
  const fm_build_file *file = fm_build_get_file(build, 0);
  fm_status status = fm_bundle_load(runtime, file->bytes, file->size, NULL);
  fm_build_free(build);
  return status;
}

static fm_status do_everything(int index) {
  for (int round = 0; round < ROUNDS; round++) {
    full_call full;
    fm_tensor parts[4];
    full_kind kind = (full_kind)(round % FULL_KINDS);
    full_call_make(&full, kind,
                   (api_shape){2, 4, 2, 1 << round % 11, 64 + 999 * index, 16 << round % 3});
    fake_forget();
    FM_TRY(fm_attention(mod, NULL, &full.call));
    FM_TRY(attend_with_own_mod(&full.call));
    if (kind != FULL_BACKWARD) FM_TRY(launch_with_plan(&full));
    fm_merge_desc merge = full_call_merge(&full, parts);
    merge.runtime = runtime;
    FM_TRY(fm_merge(&merge));
    if (round == 20 + index) FM_TRY(add_bundle());
    if (round == 2 * index) FM_TRY(fm_cache_clear(runtime));
    if (fm_launch(NULL, NULL) != FM_ERROR_ARGUMENT) return FM_ERROR_ARGUMENT;
  }
  return FM_OK;
}

static void threads_share_every_handle(void **state) {
  (void)fake_nvrtc_install();
  runtime = api_runtime(*state);
  mod = api_parse(runtime, FULL_SOURCE);
  run_workers(do_everything);
  assert_true(api_stats(runtime).compiles > THREADS);
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

int main(void) {
  fake_driver_install(99000);
  const struct CMUnitTest tests[] = {IN_FOLDER(threads_share_real_compiles),
                                     IN_FOLDER(threads_share_every_handle)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
