/* When a call's kernels go to the driver as one graph, and when they go one by one. */
#include <stdlib.h>
#include <string.h>

#include "runtime/launch/launch_graph.h"
#include "tests/support/fake_driver.h"
#include "tests/support/fake_nvrtc.h"
#include "tests/support/full_call.h"

static const api_shape prefill = {8, 16, 2, 1024, 1024, 64}, decode = {1, 8, 1, 1, 65536, 128};

static fm_runtime *runtime;
static fm_mod *mod;
static full_call full;

static int set_up(void **state) {
  (void)state;
  fake_new_context(0, 90);
  runtime = api_runtime(NULL);
  mod = api_parse(runtime, FULL_SOURCE);
  full_call_make(&full, FULL_PLAIN, prefill);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  fm_mod_free(mod);
  fm_runtime_free(runtime);
  return fake.graph_count;
}

/* The graph that ran the kernels, or NULL. */
static void *launch_on(int stream, int kernels) {
  full.call.stream = stream ? fake_memory + stream : NULL;
  fake.executable = NULL;
  fake_forget();
  assert_ok(fm_attention(mod, NULL, &full.call));
  assert_int_equal(fake.kernel_count, kernels);
  assert_int_equal(fake_count("cuLaunchKernelEx"), fake.executable ? 0 : kernels);
  assert_ptr_equal(fake.stream, full.call.stream);
  return fake.executable;
}

static void no_two_streams_share_a_graph(void **state) {
  (void)state;
  void *graphs[FM_GRAPH_STREAMS];
  for (int stream = 0; stream < FM_GRAPH_STREAMS; stream++) {
    assert_non_null(graphs[stream] = launch_on(stream, 2));
    for (int other = 0; other < stream; other++)
      assert_ptr_not_equal(graphs[stream], graphs[other]);
  }
  assert_null(launch_on(FM_GRAPH_STREAMS, 2));
  for (int stream = 0; stream < FM_GRAPH_STREAMS; stream++)
    assert_ptr_equal(launch_on(stream, 2), graphs[stream]);
}

static void *launch_with_kept_plan(int kernels) {
  fm_kernel *kernel = NULL;
  fm_plan *plan = NULL;
  size_t bytes = 0;
  assert_ok(fm_kernel_get(mod, NULL, &full.call, &kernel));
  assert_ok(fm_plan_size(kernel, &full.call, &bytes));
  assert_ok(fm_plan_create(kernel, &full.call, full_call_spare(0), bytes, &plan));
  full.call.plan = plan;
  void *graph = launch_on(0, kernels);
  full.call.plan = NULL;
  fm_plan_free(plan);
  return graph;
}

static void a_graph_has_just_the_calls_kernels(void **state) {
  (void)state;
  assert_null(launch_with_kept_plan(1));
  full_call_make(&full, FULL_PLAIN, decode);
  assert_non_null(launch_on(0, 3));
  assert_non_null(launch_with_kept_plan(2));
}

static void a_capture_gets_the_kernels_themselves(void **state) {
  (void)state;
  assert_non_null(launch_on(1, 2));
  fake.capturing = true;
  assert_null(launch_on(1, 2));
  assert_int_equal(fake_count("cuStreamGetId"), 0);
  fake.capturing = false;
}

static void a_green_contexts_stream_gets_no_graph(void **state) {
  (void)state;
  fake.green_stream = fake_memory + 1;
  assert_null(launch_on(1, 2));
  assert_non_null(launch_on(2, 2));
  fake.green_stream = NULL;
}

static void graphs_can_be_turned_off(void **state) {
  (void)state;
  assert_int_equal(setenv("FLASHMOD_NO_GRAPHS", "1", 1), 0);
  assert_null(launch_on(0, 2));
  assert_int_equal(fake.graph_count, 0);
  assert_int_equal(unsetenv("FLASHMOD_NO_GRAPHS"), 0);
}

static bool fails_to_instantiate(void) {
  return fake_count("cuGraphInstantiateWithFlags") == 2 && !fake_count("cuGraphDestroy") &&
         !fake_count("cuGraphExecDestroy");
}

static void a_kernel_runs_where_the_driver_refuses_graphs(void **state) {
  (void)state;
  fake.fails = fails_to_instantiate;
  assert_null(launch_on(0, 2));
  fake.fails = NULL;
  assert_int_equal(fake.graph_count, 0);
}

/* Stands for another thread, which launches while the first is half way through its arguments. */
static bool interrupt_with_a_launch(void) {
  if (fake.nodes_set != 1) return false;
  fake.fails = NULL;
  assert_ok(fm_attention(mod, NULL, &full.call));
  assert_int_equal(fake_count("cuLaunchKernelEx"), 2);
  return false;
}

static void a_graph_in_use_is_left_alone(void **state) {
  (void)state;
  fake_forget();
  fake.fails = interrupt_with_a_launch;
  assert_ok(fm_attention(mod, NULL, &full.call));
  assert_int_equal(fake_count("cuGraphLaunch"), 1);
  assert_int_equal(fake.kernel_count, 4);
}

int main(void) {
  fake_driver_install(99000);
  (void)fake_nvrtc_install();
#define WITH_MOD(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
  const struct CMUnitTest tests[] = {
      WITH_MOD(no_two_streams_share_a_graph),
      WITH_MOD(a_graph_has_just_the_calls_kernels),
      WITH_MOD(a_capture_gets_the_kernels_themselves),
      WITH_MOD(a_green_contexts_stream_gets_no_graph),
      WITH_MOD(graphs_can_be_turned_off),
      WITH_MOD(a_kernel_runs_where_the_driver_refuses_graphs),
      WITH_MOD(a_graph_in_use_is_left_alone),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
