/* What the GPU path asks of the driver, with real kernels and a recording driver. */
#include <stdlib.h>
#include <string.h>

#include "tests/support/api.h"
#include "tests/support/fake_driver.h"

static const char window_source[] =
    "window: int = 100\n"
    "gain: float = 2.0\n"
    "lengths: i32[_]\n"
    "def mask_mod(b, h, q, kv): return 0 <= q - kv < window and kv < lengths[b]\n"
    "def score_mod(score, b, h, q, kv): return score * gain\n";

static const fm_kernel_desc pinned = {sizeof pinned, .config = 1};
static const char *cache_folder;
static fm_runtime *runtime;
static fm_mod *mod;
static fm_kernel *kernel;
static fm_tensor lengths;
static fm_binding bindings[3];

static fm_call make_call(api_shape shape) {
  fm_call call = api_call(shape, FM_BF16, fake_memory);
  lengths = fm_tensor_contiguous(fake_memory + 5 * API_TENSOR_SPACING, FM_I32, 1, &shape.batch);
  bindings[0] = (fm_binding){"lengths", &lengths, 0};
  bindings[1] = (fm_binding){"window", NULL, 77};
  bindings[2] = (fm_binding){"gain", NULL, 0.5};
  call.bindings = bindings;
  call.binding_count = COUNT_OF(bindings);
  call.stream = fake_memory + 1; /* any handle will do */
  return call;
}

static fm_call ready_call(void) {
  fm_call call = make_call((api_shape){2, 4, 2, 300, 500, 64});
  call.workspace = fake_memory + 6 * API_TENSOR_SPACING;
  assert_ok(fm_workspace_size(kernel, &call, &call.workspace_size));
  return call;
}

static int set_up(void **state) {
  fake_driver_install(99000);
  if (api_make_folder(state)) return -1;
  cache_folder = *state;
  runtime = api_runtime(cache_folder);
  mod = api_parse(runtime, window_source);
  fm_call call = make_call((api_shape){2, 4, 2, 300, 500, 64});
  assert_ok(fm_kernel_get(mod, &pinned, &call, &kernel));
  return 0;
}

static int tear_down(void **state) {
  fm_mod_free(mod);
  fm_runtime_free(runtime);
  return api_remove_folder(state);
}

static void words_follow_the_declarations(void **state) {
  (void)state;
  fm_call call = ready_call();
  lengths.strides[0] = 3;
  assert_ok(fm_launch(kernel, &call));
  const long long expected[] = {77, 0x3f000000, (long long)(uintptr_t)lengths.data, 2, 3};
  assert_memory_equal(fake.words, expected, sizeof expected);
  call.binding_count = 1;
  assert_ok(fm_launch(kernel, &call));
  assert_int_equal(fake.words[0], 100);
  assert_int_equal(fake.words[1], 0x40000000);
}

static void launch_at_random(fm_mod *launched) {
  unsigned short seed[3] = {1, 2, 3};
  for (int i = 0; i < 500; i++) {
    int64_t group = 1 + nrand48(seed) % 4, longest = 2L << nrand48(seed) % 14;
    fm_call call = make_call((api_shape){1 + nrand48(seed) % 32, 2 * group, 2,
                                         nrand48(seed) % longest, nrand48(seed) % longest, 64});
    bindings[1].value = (double)(nrand48(seed) % longest);
    bindings[2].value = erand48(seed);
    fake_forget();
    assert_ok(fm_attention(launched, NULL, &call));
    int launches = fake.kernel_count;
    fm_kernel *chosen = NULL;
    assert_ok(fm_kernel_get(launched, NULL, &call, &chosen));
    bool merges = strstr(fm_kernel_get_info(chosen)->label, "split");
    bool plans = !strstr(fm_kernel_get_info(chosen)->label, "short");
    assert_int_equal(launches, call.q.sizes[2] ? plans + 1 + merges : 0);
  }
  assert_int_equal(fake.open_count, 0);
}

static void shapes_and_values_are_not_compiled_in(void **state) {
  (void)state;
  launch_at_random(mod);
  uint64_t compiles = api_stats(runtime).compiles;
  assert_in_range(compiles, 1, 4);

  fm_runtime *second = api_runtime(cache_folder);
  fm_mod *again = api_parse(second, window_source);
  launch_at_random(again);
  assert_int_equal(api_stats(second).compiles, 0);
  assert_in_range(api_stats(second).disk_hits, 1, compiles);
  fm_mod_free(again);
  fm_runtime_free(second);
}

static void a_mod_spelt_otherwise_shares_the_binary_and_leaves_it_loaded(void **state) {
  (void)state;
  fm_runtime_stats before = api_stats(runtime);
  fm_mod *other =
      api_parse(runtime,
                "# A comment\nwindow: int = 5\ngain: float\nlengths: i32[_]\n"
                "def mask_mod(b, h, i, j):\n  return 0 <= i-j < window and j < lengths[b]\n"
                "def score_mod(s, b, h, i, j):\n  return s*gain\n");
  fm_call call = ready_call();
  fake_forget();
  assert_ok(fm_attention(other, &pinned, &call));
  fm_mod_free(other);
  assert_int_equal(fake_count("cuModuleLoadData") + fake_count("cuModuleUnload"), 0);
  assert_int_equal(api_stats(runtime).compiles, before.compiles);
  assert_int_equal(api_stats(runtime).disk_hits, before.disk_hits);
}

static void each_context_gets_its_own_module(void **state) {
  (void)state;
  fm_call call = ready_call();
  for (int ordinal = 1; ordinal >= 0; ordinal--) {
    fake_new_context(ordinal, 90);
    fake_forget();
    assert_ok(fm_launch(kernel, &call));
    assert_ok(fm_launch(kernel, &call));
    assert_int_equal(fake_count("cuModuleLoadData"), 2); /* the kernel, and its planner */
    assert_int_equal(fake.shared_limit, fm_kernel_get_info(kernel)->shared_bytes);
  }
  fake_new_context(0, 80);
  assert_refused(fm_launch(kernel, &call), FM_ERROR_UNSUPPORTED, "the current device is sm_80");
  fake_new_context(0, 90);
  fake.has_context = false;
  fake_forget();
  assert_ok(fm_launch(kernel, &call));
  assert_int_equal(fake_count("cuDevicePrimaryCtxRetain"), 1);
  assert_true(fake.has_context);
}

static void a_workspace_is_borrowed_only_when_missing(void **state) {
  (void)state;
  fm_call call = ready_call();
  fake_forget();
  assert_ok(fm_attention(mod, &pinned, &call));
  assert_int_equal(fake_count("cuMemAllocFromPoolAsync"), 0);
  call.workspace_size--;
  assert_refused(fm_attention(mod, &pinned, &call), FM_ERROR_ARGUMENT, "workspace");
  call.workspace = NULL;
  assert_refused(fm_launch(kernel, &call), FM_ERROR_ARGUMENT, "workspace");
  assert_ok(fm_attention(mod, &pinned, &call));
  assert_non_null(strstr(fake.calls, "cuGraphLaunch cuMemFreeAsync"));

  fake.lacks_pools = true;
  fake_new_context(0, 90);
  assert_ok(fm_attention(mod, &pinned, &call));
  assert_non_null(strstr(fake.calls, "cuGraphLaunch cuStreamSynchronize cuMemFree_v2"));
  assert_int_equal(fake.open_count, 0);
  fake.lacks_pools = false;
  fake_new_context(0, 90);
}

static void what_the_kernel_cannot_take_never_launches(void **state) {
  (void)state;
  fake_forget();
  fm_call call = make_call((api_shape){1, 1, 1, 8, 8, 32});
  assert_refused(fm_launch(kernel, &call), FM_ERROR_ARGUMENT,
                 "the kernel takes bf16 with 64 and 64");
  call = ready_call();
  call.out.dtype = FM_F32;
  assert_refused(fm_launch(kernel, &call), FM_ERROR_ARGUMENT, "out is f32; expected bf16");
  call = ready_call();
  call.k.strides[2] = 65;
  fm_kernel_desc hopper = {sizeof hopper, .backend = FM_BACKEND_HOPPER};
  assert_refused(fm_attention(mod, &hopper, &call), FM_ERROR_UNSUPPORTED, "needs k aligned");
  assert_int_equal(fake.kernel_count, 0);
}

static void a_plan_fits_only_its_mask_and_shape(void **state) {
  (void)state;
  fm_call call = ready_call();
  size_t bytes = 0;
  fm_plan *plan = NULL;
  char *memory = fake_memory + 7 * API_TENSOR_SPACING;
  assert_ok(fm_plan_size(kernel, &call, &bytes));
  assert_refused(fm_plan_create(kernel, &call, memory, bytes - 1, &plan), FM_ERROR_ARGUMENT,
                 "needs");
  assert_refused(fm_plan_create(kernel, &call, memory + 8, bytes, &plan), FM_ERROR_ARGUMENT,
                 "aligned");
  assert_ok(fm_plan_create(kernel, &call, memory, bytes, &plan));

  call.plan = plan;
  bindings[2].value = 9; /* only the score reads it */
  fake_forget();
  assert_ok(fm_launch(kernel, &call));
  assert_ok(fm_attention(mod, NULL, &call));
  assert_int_equal(fake.kernel_count, 2);

  bindings[1].value++;
  assert_refused(fm_launch(kernel, &call), FM_ERROR_ARGUMENT, "another binding of 'window'");
  bindings[1].value--;
  lengths.data = memory;
  assert_refused(fm_launch(kernel, &call), FM_ERROR_ARGUMENT, "another binding of 'lengths'");
  call = ready_call();
  call.plan = plan;
  fake_new_context(1, 90);
  assert_refused(fm_launch(kernel, &call), FM_ERROR_ARGUMENT, "made on device 0");
  fake_new_context(0, 90);
  call.k.sizes[2] = call.v.sizes[2] = 499;
  assert_refused(fm_launch(kernel, &call), FM_ERROR_ARGUMENT, "KV_LEN 500, but the call has");
  fm_plan_free(plan);
}

static void one_wave_of_planners_is_kept_apart(void **state) {
  (void)state;
  fm_call call = ready_call();
  assert_ok(fm_launch(kernel, &call));
  assert_in_range(fake.plan_shared_bytes, 113 << 10, fake.plan_shared_limit);
  call = make_call((api_shape){200, 4, 2, 300, 500, 64});
  assert_ok(fm_attention(mod, &pinned, &call));
  assert_int_equal(fake.plan_shared_bytes, 0);
}

static void lengths_alone_need_no_plan(void **state) {
  (void)state;
  fm_mod *unmasked = api_parse(runtime, "");
  fm_call call = api_call((api_shape){2, 4, 2, 300, 500, 64}, FM_BF16, fake_memory);
  call.keys.lengths = (const void *)(fake_memory + 5 * API_TENSOR_SPACING);
  fake_forget();
  assert_ok(fm_attention(unmasked, &pinned, &call));
  assert_int_equal(fake.kernel_count, 1);
  fm_mod_free(unmasked);
}

static void measuring_releases_all_that_it_takes(void **state) {
  (void)state;
  fm_call call = ready_call();
  call.workspace = NULL;
  fm_timing timing = {.struct_size = sizeof timing};
  assert_ok(fm_attention(mod, &pinned, &call));
  int graphs = fake.graph_count;
  fake_forget();
  assert_ok(fm_measure(kernel, &call, &timing));
  assert_true(timing.device_microseconds == 500); /* the fake's 2 ms, over four launches */
  assert_int_equal(fake_count("cuEventElapsedTime"), 9);
  assert_ptr_equal(fake.stream, call.stream); /* the host's time is what the caller would pay */
  assert_int_equal(fake.open_count, 0);
  for (int failing = 1; failing < 80; failing++) {
    fake_forget();
    fake.fail_at = failing;
    (void)fm_measure(kernel, &call, &timing);
    assert_int_equal(fake.open_count, 0);
    assert_int_equal(fake.graph_count, graphs);
  }
  fake_forget();
}

/* A green context's stream gets no graph, so each one that is launched is a replay. */
static void measuring_replays_on_a_stream_of_its_own(void **state) {
  (void)state;
  fm_call call = ready_call();
  fm_timing timing = {.struct_size = sizeof timing};
  call.stream = fake.green_stream = fake_memory + 2;
  fake_forget();
  assert_ok(fm_measure(kernel, &call, &timing));
  assert_int_equal(fake_count("cuGraphLaunch"), 18);
  assert_ptr_not_equal(fake.graph_stream, call.stream);
  fake.green_stream = NULL;
}

static void device_memory_round_trips(void **state) {
  (void)state;
  fm_device_info info = {.struct_size = sizeof info};
  assert_ok(fm_device_get_info(&info));
  assert_string_equal(info.name, "Fake");
  assert_int_equal(info.arch, 90);
  void *memory = NULL;
  char back[4] = "";
  assert_ok(fm_device_alloc(sizeof back, &memory));
  assert_ok(fm_device_write(memory, "abc", sizeof back));
  assert_ok(fm_device_synchronize());
  assert_ok(fm_device_read(back, memory, sizeof back));
  assert_string_equal(back, "abc");
  fm_device_free(memory);
  assert_int_equal(fake.open_count, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(words_follow_the_declarations),
      cmocka_unit_test(a_mod_spelt_otherwise_shares_the_binary_and_leaves_it_loaded),
      cmocka_unit_test(shapes_and_values_are_not_compiled_in),
      cmocka_unit_test(each_context_gets_its_own_module),
      cmocka_unit_test(a_workspace_is_borrowed_only_when_missing),
      cmocka_unit_test(what_the_kernel_cannot_take_never_launches),
      cmocka_unit_test(a_plan_fits_only_its_mask_and_shape),
      cmocka_unit_test(one_wave_of_planners_is_kept_apart),
      cmocka_unit_test(lengths_alone_need_no_plan),
      cmocka_unit_test(measuring_releases_all_that_it_takes),
      cmocka_unit_test(measuring_replays_on_a_stream_of_its_own),
      cmocka_unit_test(device_memory_round_trips),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
