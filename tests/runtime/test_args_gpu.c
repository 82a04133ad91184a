/* Spoils each tensor and address of a call for the GPU in each way. The error must name it, and
 * nothing may be launched. */
#include <stdio.h>
#include <string.h>

#include "tests/support/fake_driver.h"
#include "tests/support/fake_nvrtc.h"
#include "tests/support/full_call.h"

static const api_shape shape = {2, 4, 2, 30, 64, 32};
static _Alignas(16) char on_host[16];
static fm_runtime *runtime;
static fm_mod *mod;
static fm_kernel *kernel;
static full_call full;
static fm_tensor parts[4];
static fm_merge_desc merge; /* where it is set, it is made in place of the call */

static void prepare(full_kind kind) {
  merge = (fm_merge_desc){0};
  full_call_make(&full, kind, shape);
  full.call.workspace = full_call_spare(0);
  assert_ok(fm_kernel_get(mod, NULL, &full.call, &kernel));
  assert_ok(fm_workspace_size(kernel, &full.call, &full.call.workspace_size));
  assert_ok(fm_launch(kernel, &full.call));
}

static void expect_refusal(const char *words) {
  fake_forget();
  if (merge.struct_size) {
    assert_refused(fm_merge(&merge), FM_ERROR_ARGUMENT, words);
  } else {
    assert_refused(fm_launch(kernel, &full.call), FM_ERROR_ARGUMENT, words);
    assert_refused(fm_attention(mod, NULL, &full.call), FM_ERROR_ARGUMENT, words);
  }
  assert_int_equal(fake.kernel_count, 0);
}

static void expect_named(const char *name, const char *rest) {
  char words[128];
  (void)snprintf(words, sizeof words, "%s%s", name, rest);
  expect_refusal(words);
}

/* `field` is a pointer of any type. */
static void spoil_address(void *field, const char *name) {
  void *good = NULL;
  memcpy((void *)&good, field, sizeof good);
  memcpy(field, (const void *)&(void *){on_host}, sizeof good);
  expect_named(name, " is not in device memory");
  memcpy(field, (const void *)&fake.on_other_device, sizeof good);
  expect_named(name, " is on device 1");
  memcpy(field, (const void *)&(void *){(char *)good + 1}, sizeof good);
  expect_refusal("aligned");
  memcpy(field, (const void *)&good, sizeof good);
}

#define SPOIL(change, name, rest) \
  do {                            \
    fm_tensor good = *tensor;     \
    change;                       \
    expect_named(name, rest);     \
    *tensor = good;               \
  } while (0)

static void spoil_input(fm_tensor *tensor, const char *name) {
  spoil_address((void *)&tensor->data, name);
  SPOIL(tensor->data = NULL, name, ".data is NULL");
  SPOIL(tensor->strides[1] = INT64_MAX, name, ".strides");
  SPOIL(tensor->dtype = FM_I16, name, "");
  SPOIL(tensor->rank = FM_MAX_RANK + 1, name, "");
  SPOIL(tensor->rank = -1, name, "");
  for (int i = 0; i < tensor->rank; i++) SPOIL(tensor->sizes[i] = -1, name, "");
}

/* One whose sizes follow from those of others. */
static void spoil_follower(fm_tensor *tensor, const char *name) {
  spoil_input(tensor, name);
  for (int i = 0; i < 3; i++) SPOIL(tensor->sizes[i]++, name, ".sizes[");
}

static void spoil_output(fm_tensor *tensor, const char *name) {
  spoil_follower(tensor, name);
  for (int i = 0; i < tensor->rank; i++) SPOIL(tensor->strides[i] = 0, name, " overlaps itself");
  SPOIL(tensor->data = full.call.k.data, name, " overlaps k");
  SPOIL(tensor->data = full.bias.data, name, " overlaps tensor 'bias'");
}

static void spoil_inputs_and_workspace(void) {
  fm_call *call = &full.call;
  spoil_input(&call->q, "q");
  spoil_input(&call->k, "k");
  spoil_follower(&call->v, "v");
  spoil_input(&full.doc, "doc");
  spoil_input(&full.bias, "bias");
  spoil_address((void *)&call->workspace, "workspace");
  call->workspace_size--;
  expect_refusal("workspace has");
  call->workspace_size++;
  full.bindings[0].tensor = NULL;
  expect_refusal("'doc' is not bound");
  full.bindings[0].tensor = &full.doc;
}

static void a_forward_pass_names_what_is_wrong(void **state) {
  (void)state;
  for (int arch = 80; arch <= 90; arch += 10) {
    fake_new_context(0, arch);
    prepare(FULL_PLAIN);
    spoil_inputs_and_workspace();
    spoil_output(&full.call.out, "out");
    spoil_output(&full.call.lse, "lse");
  }
}

#define SPOIL_FIELD(field) spoil_address((void *)&full.call.field, #field)

static void sequences_and_dropout_name_what_is_wrong(void **state) {
  (void)state;
  prepare(FULL_PAGED);
  spoil_input(&full.call.page_table, "page_table");
  SPOIL_FIELD(queries.lengths);
  SPOIL_FIELD(queries.positions);
  SPOIL_FIELD(queries.global_lengths);
  SPOIL_FIELD(keys.lengths);
  SPOIL_FIELD(keys.positions);
  SPOIL_FIELD(keys.global_lengths);
  prepare(FULL_PACKED);
  SPOIL_FIELD(queries.starts);
  SPOIL_FIELD(keys.starts);
  SPOIL_FIELD(dropout.device_seed);
  SPOIL_FIELD(dropout.device_offset);
}

static void a_backward_pass_names_what_is_wrong(void **state) {
  (void)state;
  prepare(FULL_BACKWARD);
  spoil_inputs_and_workspace();
  spoil_follower(&full.call.out, "out");
  spoil_follower(&full.call.lse, "lse");
  spoil_follower(&full.gradients.dout, "dout");
  spoil_follower(&full.gradients.dlse, "dlse");
  spoil_output(&full.gradients.dq, "dq");
  spoil_output(&full.gradients.dk, "dk");
  spoil_output(&full.gradients.dv, "dv");
  fm_tensor *tensor = &full.bias_gradient;
  spoil_address((void *)&tensor->data, "the gradient of bias");
  void *const taken[] = {NULL, full.bias.data, full.doc.data, full.call.q.data,
                         full.gradients.dv.data};
  for (size_t i = 0; i < COUNT_OF(taken); i++) {
    SPOIL(tensor->data = taken[i], "the gradient of 'bias'", " needs memory");
  }
}

static void a_merge_names_what_is_wrong(void **state) {
  (void)state;
  prepare(FULL_PLAIN);
  merge = full_call_merge(&full, parts);
  merge.runtime = runtime;
  assert_ok(fm_merge(&merge));
  spoil_input(&merge.out, "out");
  spoil_follower(&merge.lse, "lse");
  spoil_follower(&parts[1], "outs[1]");
  spoil_follower(&parts[3], "lses[1]");
  fm_tensor *tensor = &merge.lse;
  SPOIL(tensor->strides[1] = 0, "lse", " overlaps itself");
  SPOIL(tensor->data = merge.out.data, "lse", " overlaps out");
  SPOIL(tensor->data = parts[1].data, "the result", " overlaps part 1");
}

static void memory_of_a_peer_or_of_a_graph_is_taken(void **state) {
  (void)state;
  prepare(FULL_PLAIN);
  full.call.k.data = on_host;
  fake.capturing = true;
  assert_ok(fm_launch(kernel, &full.call));
  fake.capturing = false;
  expect_refusal("k is not in device memory");
  fake.on_other_device = full.call.k.data = full_call_spare(2);
  fake.has_peer_access = true;
  assert_ok(fm_launch(kernel, &full.call));
}

#define NULL_REFUSED(call, name) assert_refused(call, FM_ERROR_ARGUMENT, name " is NULL")

static void a_null_argument_is_named(void **state) {
  (void)state;
  prepare(FULL_PLAIN);
  const fm_call *call = &full.call;
  size_t bytes = 0;
  void *code = NULL;
  fm_plan *plan = NULL;
  fm_mod *parsed = NULL;
  fm_kernel *got = NULL;
  fm_timing timing = {.struct_size = sizeof timing};
  fm_analysis analysis = {.struct_size = sizeof analysis};
  fm_sample_desc sample = {.struct_size = sizeof sample};
  NULL_REFUSED(fm_runtime_create(NULL, NULL), "runtime");
  NULL_REFUSED(fm_runtime_get_stats(runtime, NULL), "stats");
  NULL_REFUSED(fm_cache_list(runtime, NULL, NULL), "visit");
  NULL_REFUSED(fm_mod_parse(NULL, &parsed), "desc");
  NULL_REFUSED(fm_mod_parse(NULL, NULL), "mod");
  NULL_REFUSED(fm_kernel_get(NULL, NULL, call, &got), "mod");
  NULL_REFUSED(fm_kernel_get(mod, NULL, call, NULL), "kernel");
  NULL_REFUSED(fm_workspace_size(NULL, call, &bytes), "kernel");
  NULL_REFUSED(fm_workspace_size(kernel, NULL, &bytes), "call");
  NULL_REFUSED(fm_plan_size(kernel, call, NULL), "bytes");
  NULL_REFUSED(fm_launch(kernel, NULL), "call");
  NULL_REFUSED(fm_emit(NULL, NULL, FM_FORMAT_PTX, &code, NULL), "mod");
  NULL_REFUSED(fm_emit(mod, NULL, FM_FORMAT_PTX, NULL, NULL), "code");
  NULL_REFUSED(fm_plan_create(NULL, call, NULL, 0, &plan), "kernel");
  NULL_REFUSED(fm_plan_create(kernel, NULL, NULL, 0, &plan), "call");
  NULL_REFUSED(fm_plan_create(kernel, call, NULL, 0, &plan), "memory");
  NULL_REFUSED(fm_plan_create(kernel, call, NULL, 0, NULL), "plan");
  NULL_REFUSED(fm_mod_sample(NULL, call, &sample), "mod");
  NULL_REFUSED(fm_mod_sample(mod, NULL, &sample), "call");
  NULL_REFUSED(fm_mod_sample(mod, call, NULL), "desc");
  NULL_REFUSED(fm_mod_analyse(NULL, NULL, call, &analysis), "mod");
  NULL_REFUSED(fm_mod_analyse(mod, NULL, NULL, &analysis), "call");
  NULL_REFUSED(fm_mod_analyse(mod, NULL, call, NULL), "analysis");
  NULL_REFUSED(fm_device_get_info(NULL), "info");
  NULL_REFUSED(fm_compiler_get_info(NULL), "info");
  NULL_REFUSED(fm_device_alloc(1, NULL), "memory");
  NULL_REFUSED(fm_device_write(NULL, on_host, 1), "device");
  NULL_REFUSED(fm_device_read(NULL, fake_memory, 1), "host");
  NULL_REFUSED(fm_measure(NULL, call, &timing), "kernel");
  NULL_REFUSED(fm_measure(kernel, NULL, &timing), "call");
  NULL_REFUSED(fm_measure(kernel, call, NULL), "timing");
}

static int set_up(void **state) {
  (void)state;
  fake_driver_install(99000);
  (void)fake_nvrtc_install();
  fake.on_other_device = full_call_spare(1);
  runtime = api_runtime(NULL);
  mod = api_parse(runtime, FULL_SOURCE);
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  fm_mod_free(mod);
  fm_runtime_free(runtime);
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_forward_pass_names_what_is_wrong),
      cmocka_unit_test(sequences_and_dropout_name_what_is_wrong),
      cmocka_unit_test(a_backward_pass_names_what_is_wrong),
      cmocka_unit_test(a_merge_names_what_is_wrong),
      cmocka_unit_test(memory_of_a_peer_or_of_a_graph_is_taken),
      cmocka_unit_test(a_null_argument_is_named),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
