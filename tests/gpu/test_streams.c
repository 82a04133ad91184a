/* Launches of one kernel that differ in their arguments and grids, and all wait in their streams at
 * once. Each must give the bits that it gives alone. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "cli/data/array.h"
#include "runtime/launch/launch_graph.h"
#include "tests/gpu/rig/client_driver.h"
#include "tests/gpu/rig/suite.h"

/* Some streams get no graph, and two threads share each stream. */
enum { STREAMS = FM_GRAPH_STREAMS + 2, THREADS = 2 * STREAMS, VARIANTS = 12, NON_BLOCKING = 1 };

typedef struct launcher {
  const rig *ready;
  fm_kernel *kernel;
  void *stream, *workspace;
  char *outputs; /* one out for each variant */
  fm_status status;
} launcher;

/* The first binding is a window. */
static fm_status launch_variant(const launcher *self, int variant) {
  fm_binding bindings[MOST_BINDINGS];
  memcpy(bindings, self->ready->bindings, sizeof bindings);
  bindings[0].value += 37 * variant;
  fm_call call = self->ready->call;
  call.bindings = bindings;
  call.stream = self->stream;
  call.workspace = self->workspace;
  call.lse.rank = 0;
  call.out.data = self->outputs + (size_t)variant * array_bytes(&call.out);
  call.q.sizes[2] = call.out.sizes[2] = call.q.sizes[2] / (1 + variant % 3);
  return fm_launch(self->kernel, &call);
}

static void *launch_variants(void *user) {
  launcher *self = user;
  for (int variant = 0; variant < VARIANTS && self->status == FM_OK; variant++)
    self->status = launch_variant(self, variant);
  return NULL;
}

static size_t output_bytes(const rig *ready) { return VARIANTS * array_bytes(&ready->call.out); }

static launcher make_launcher(const rig *ready, fm_kernel *kernel, void *stream, char *poison) {
  launcher made = {ready,
                   kernel,
                   stream,
                   memory_allocate(true, ready->call.workspace_size),
                   memory_allocate(true, output_bytes(ready)),
                   FM_OK};
  memory_write(true, made.outputs, poison, output_bytes(ready));
  return made;
}

static void collect(const launcher *done, char *results) {
  EXPECT_OK(fm_device_synchronize());
  assert_int_equal(done->status, FM_OK);
  memory_read(true, results, done->outputs, output_bytes(done->ready));
  memory_free(true, done->outputs);
  memory_free(true, done->workspace);
}

static void hold(void *is_released) {
  while (!atomic_load((atomic_bool *)is_released)) usleep(100);
}

/* The streams are held meanwhile, so a launch that waited for the device would never return. */
static void launch_all(void *driver, launcher *launchers) {
  static atomic_bool is_released;
  pthread_t threads[THREADS];
  is_released = false;
  for (int i = 0; i < STREAMS; i++) {
    DRIVER(driver, cuLaunchHostFunc, (void *, void (*)(void *), void *), launchers[i].stream, hold,
           &is_released);
  }
  for (int i = 0; i < THREADS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, launch_variants, &launchers[i]), 0);
  for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_join(threads[i], NULL), 0);
  is_released = true;
}

static void check_streams(rig *ready, fm_kernel *kernel) {
  void *driver = ready->q.on_device ? open_driver() : NULL;
  if (!driver) {
    skip();
    return;
  }
  rig_check(ready, kernel);
  size_t bytes = output_bytes(ready);
  char *expected = memory_allocate(false, bytes), *got = memory_allocate(false, bytes);
  memset(got, OUTPUT_POISON, bytes);
  launcher alone = make_launcher(ready, kernel, NULL, got), launchers[THREADS];
  for (int variant = 0; variant < VARIANTS; variant++) {
    EXPECT_OK(launch_variant(&alone, variant));
    EXPECT_OK(fm_device_synchronize());
  }
  collect(&alone, expected);

  void *streams[STREAMS];
  for (int i = 0; i < STREAMS; i++)
    DRIVER(driver, cuStreamCreate, (void **, unsigned), &streams[i], NON_BLOCKING);
  for (int i = 0; i < THREADS; i++)
    launchers[i] = make_launcher(ready, kernel, streams[i % STREAMS], got);
  EXPECT_OK(fm_device_synchronize());
  launch_all(driver, launchers);
  for (int i = 0; i < THREADS; i++) {
    collect(&launchers[i], got);
    if (memcmp(got, expected, bytes) != 0) fail_msg("thread %d got other bits", i);
  }
  for (int i = 0; i < STREAMS; i++) DRIVER(driver, cuStreamDestroy_v2, (void *), streams[i]);
  memory_free(false, expected);
  memory_free(false, got);
  dlclose(driver);
}

int main(void) {
#define HELD .check = check_streams, .setting = "window=40"
#define PLANNED \
  .source = "window: int\ndoc: i32[KV_LEN]\n" MASK("abs(q - kv) < window and doc[kv] != 2")
  CASE("plan_and_kernel", HELD, PLANNED, .config = 1, SHAPE(2, 4, 2, 700, 700, 64));
  CASE("plan_kernel_and_merge", HELD, PLANNED, .config = LAST_CONFIG, .split_keys = 256,
       SHAPE(2, 4, 2, 12, 900, 64));
  CASE("kernel_and_merge", HELD, .source = "window: int\n" SCORE("score * window / 100"),
       .config = LAST_CONFIG, .split_keys = 256, SHAPE(2, 4, 2, 12, 900, 64));
  return suite_run("streams");
}
