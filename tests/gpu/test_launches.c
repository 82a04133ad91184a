/* What holds from one launch to the next: workspaces, plans, bindings and the kernel cache. */
#include <stdlib.h>
#include <string.h>

#include "cli/data/array.h"
#include "cli/data/seeded.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/graph.h"
#include "tests/gpu/rig/suite.h"

static uint64_t compile_count(fm_runtime *runtime) {
  fm_runtime_stats stats = {.struct_size = sizeof stats};
  EXPECT_OK(fm_runtime_get_stats(runtime, &stats));
  return stats.compiles;
}

static void reseed_first_tensor(rig *ready, uint64_t seed) {
  problem *host = &ready->host;
  fm_tensor fresh;
  assert_true(seeded_tensor(&seed, fm_mod_declaration(host->mod, 0), &host->shape, &fresh));
  assert_memory_not_equal(host->tensors[0].data, fresh.data, array_bytes(&fresh));
  memcpy(host->tensors[0].data, fresh.data, array_bytes(&fresh));
  free(fresh.data);
  rig_write_inputs(ready);
  rig_update_reference(ready);
}

/* The address and the workspace stay the same, so a stale analysis would show. */
static void check_changed_contents(rig *ready, fm_kernel *kernel) {
  uint64_t compiles = compile_count(NULL);
  rig_check(ready, kernel);
  for (uint64_t seed = 1; seed <= 2; seed++) {
    reseed_first_tensor(ready, seed);
    rig_check(ready, kernel);
  }
  assert_int_equal(compile_count(NULL), compiles);
}

static void check_dirty_workspaces(rig *ready, fm_kernel *kernel) {
  static const int bytes[] = {0x00, 0x01, 0x7F, 0x80};
  for (size_t i = 0; i < sizeof bytes / sizeof *bytes; i++) {
    rig_new_workspace(ready, kernel, bytes[i]);
    rig_check(ready, kernel);
    rig_check(ready, kernel);
  }
}

static void check_borrowed_workspace(rig *ready, fm_kernel *kernel) {
  (void)kernel;
  fm_call call = ready->call;
  call.workspace = NULL;
  call.workspace_size = 0;
  EXPECT_OK(suite_attention(ready->host.mod, &ready->desc, &call));
  rig_expect_outputs(ready, "fm_attention");
}

static void expect_refused(fm_kernel *kernel, const fm_call *call) {
  assert_int_equal(fm_launch(kernel, call), FM_ERROR_ARGUMENT);
  assert_non_null(strstr(fm_last_error()->message, "plan"));
}

/* The case's mask reads its second binding, a parameter; only its score reads the third. */
static void check_plan(rig *ready, fm_kernel *kernel) {
  if (!ready->out.on_device) skip();
  size_t bytes = 0;
  void *memory = NULL;
  fm_plan *plan = NULL;
  EXPECT_OK(fm_plan_size(kernel, &ready->call, &bytes));
  EXPECT_OK(fm_device_alloc(bytes ? bytes : 1, &memory));
  EXPECT_OK(fm_plan_create(kernel, &ready->call, memory, bytes, &plan));
  ready->call.plan = plan;
  rig_new_workspace(ready, kernel, INPUT_POISON);
  rig_check(ready, kernel);

  uint64_t next_layer = (uint64_t)fm_kernel_get_info(kernel)->config;
  fill_normal(&next_layer, 1, &ready->host.call.k);
  fill_normal(&next_layer, 1, &ready->host.tensors[2]);
  rig_write_inputs(ready);
  rig_update_reference(ready);
  rig_check(ready, kernel);

  fm_call shorter = ready->call;
  shorter.q.sizes[2] = shorter.out.sizes[2] = shorter.lse.sizes[2] = 100;
  expect_refused(kernel, &shorter);
  ready->bindings[1].value++;
  expect_refused(kernel, &ready->call);
  ready->bindings[1].value--;
  rig_check(ready, kernel);

  ready->call.plan = NULL;
  fm_plan_free(plan);
  fm_device_free(memory);
}

/* Views the start of each input, and packs the outputs at the start of theirs. */
static void shrink(fm_call *call, int64_t batch, int64_t q_len, int64_t kv_len) {
  call->q.sizes[0] = call->k.sizes[0] = call->v.sizes[0] = batch;
  call->q.sizes[2] = q_len;
  call->k.sizes[2] = call->v.sizes[2] = kv_len;
  call->out = fm_tensor_contiguous(call->out.data, call->out.dtype, 4, call->q.sizes);
  call->lse = fm_tensor_contiguous(call->lse.data, FM_F32, 3, call->q.sizes);
}

static void expect_shrunk_outputs(rig *ready, const fm_call *launched) {
  fm_call got = ready->host.call;
  got.bindings = launched->bindings;
  shrink(&got, launched->q.sizes[0], launched->q.sizes[2], launched->k.sizes[2]);
  EXPECT_OK(fm_device_read(got.out.data, launched->out.data, array_bytes(&got.out)));
  EXPECT_OK(fm_device_read(got.lse.data, launched->lse.data, array_bytes(&got.lse)));
  outputs_free(&ready->reference);
  ready->reference = got;
  assert_true(compute_on_cpu(ready->host.mod, &ready->reference));
  expect_accurate(&got, &ready->reference, false, "a random launch");
}

static void check_random_launches(rig *ready, fm_kernel *kernel) {
  (void)kernel;
  if (!ready->out.on_device) skip();
  fm_runtime *runtime = NULL;
  fm_mod *mod = NULL;
  fm_runtime_desc uncached = {.struct_size = sizeof uncached, .flags = FM_RUNTIME_NO_DISK_CACHE};
  EXPECT_OK(fm_runtime_create(&uncached, &runtime));
  assert_true(rig_parse(&ready->spec, runtime, &mod));
  const shape *most = &ready->host.shape;
  uint64_t state = 7;
  for (int launch = 0; launch < 500; launch++) {
    fm_call call = ready->call;
    call.workspace = NULL;
    call.workspace_size = 0;
    int64_t batch = random_between(&state, 1, most->batch);
    int64_t q_len = random_between(&state, 1, most->q_len >> (launch % 7));
    shrink(&call, batch, q_len, random_between(&state, 1, most->kv_len));
    ready->bindings[0].value = (double)random_between(&state, 0, most->kv_len >> (launch % 3));
    EXPECT_OK(suite_attention(mod, &ready->desc, &call));
    if (launch % 50 == 49) expect_shrunk_outputs(ready, &call);
  }
  assert_in_range(compile_count(runtime), 1, 5);
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

int main(void) {
#define RAGGED SHAPE(3, 2, 1, 420, 420, 64)
  CASE("changed_documents", .example = "document", .check = check_changed_contents, RAGGED);
  CASE("changed_padding", .example = "key_padding", .check = check_changed_contents, RAGGED);
  CASE("changed_lengths", .example = "padding", .check = check_changed_contents, RAGGED);
  CASE("changed_bias", .example = "relative_bias", .check = check_changed_contents, RAGGED);
  CASE("dirty_workspace_dense", .example = "dense", .check = check_dirty_workspaces, RAGGED);
  CASE("dirty_workspace_causal", .example = "causal", .check = check_dirty_workspaces, RAGGED);
  CASE("dirty_workspace_document", .example = "document", .check = check_dirty_workspaces, RAGGED);
  CASE("borrowed_workspace", .example = "document", .check = check_borrowed_workspace, .once = true,
       RAGGED);
  CASE("first_use_in_a_capture", .example = "document", .check = graph_check_first_use, RAGGED);
  CASE("identical_bits", .example = "document", .check = rig_check_repeatable,
       SHAPE(4, 16, 4, 700, 700, 64));
  CASE("plan", .check = check_plan, .setting = "window=150", RAGGED,
       .source = "doc: i32[KV_LEN]\nwindow: int\ngain: f32[1]\n" MASK(
           "doc[q] <= doc[kv] + 1 and abs(q - kv) < window") SCORE("score * tanh(gain[0])"));
  CASE("random_launches", .example = "window", .setting = "window=1",
       .check = check_random_launches, .once = true, SHAPE(4, 4, 2, 2048, 2048, 64));
  return suite_run("launches");
}
