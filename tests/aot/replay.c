/* Makes a table of calls on replayed.mod, whose addresses are never read. They go through the JIT
 * when given the mod, through a bundle when given that, and else through standalone C. It links two
 * such files beside the library, to show that they do not clash. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "replayed.h"
#include "runtime/cuda/context.h"
#include "window.h"

enum { DIM = 32, PAGE = 16 };

static fm_mod *mod; /* NULL for standalone C */

static void *address(void) {
  static uint64_t next;
  return fm_device_pointer(next += UINT64_C(1) << 36);
}

static fm_tensor tensor(fm_dtype dtype, int rank, const int64_t *sizes) {
  return fm_tensor_contiguous(address(), dtype, rank, sizes);
}

static fm_call plain(int64_t batch, int64_t heads, int64_t kv_heads, int64_t q_len,
                     int64_t kv_len) {
  const int64_t q[] = {batch, heads, q_len, DIM}, k[] = {batch, kv_heads, kv_len, DIM};
  fm_call call = {.struct_size = sizeof call};
  call.q = tensor(FM_BF16, 4, q);
  call.k = tensor(FM_BF16, 4, k);
  call.v = tensor(FM_BF16, 4, k);
  call.out = tensor(FM_BF16, 4, q);
  call.lse = tensor(FM_F32, 3, q);
  call.stream = address();
  return call;
}

static fm_status measure(const fm_call *bound, const fm_call *call, int window, size_t *bytes) {
  if (!mod) return replayed_workspace_size(call, window, 0.25F, true, NULL, bytes);
  fm_kernel *kernel = NULL;
  fm_status status = fm_kernel_get(mod, NULL, bound, &kernel);
  return status == FM_OK ? fm_workspace_size(kernel, bound, bytes) : status;
}

static void report(fm_status status) {
  if (status == FM_OK) return;
  printf("  refused %d: %s\n", status, mod ? fm_last_error()->message : replayed_last_error());
}

static void replay(const char *name, fm_call call, int window) {
  fm_tensor bias = tensor(FM_F32, 1, &call.q.sizes[1]);
  const fm_binding bindings[] = {
      {"register", NULL, window}, {"NULL", NULL, 0.25}, {"call", NULL, 1}, {"errno", &bias, 0}};
  fm_call bound = call;
  bound.bindings = bindings;
  bound.binding_count = sizeof bindings / sizeof *bindings;
  size_t bytes = 0;
  printf("%s\n", name);
  fm_status status = measure(&bound, &call, window, &bytes);
  printf("  workspace %zu\n", bytes);
  if (status == FM_OK) {
    status =
        mod ? fm_attention(mod, NULL, &bound) : replayed_launch(&call, window, 0.25F, true, &bias);
  }
  report(status);
}

static void replay_plain(void) {
  const int lengths[] = {1, 100, 700, 16384}, windows[] = {1, 64, 500, 1 << 20};
  for (int i = 0; i < 4 * 4; i++) {
    replay("square", plain(2, 8, 8, lengths[i / 4], lengths[i / 4]), windows[i % 4]);
  }
  replay("decode", plain(1, 32, 4, 1, 65536), 1 << 20);
  replay("no keys", plain(1, 2, 2, 5, 0), 9);
  replay("no queries", plain(1, 2, 2, 0, 5), 9);
  for (int i = 0; i < 4; i++) {
    fm_call call = plain(2, 8, 2, lengths[i], lengths[i]);
    call.k.data = (char *)call.k.data + 2;
    replay("misaligned", call, windows[i]);
  }
  fm_call call = plain(1, 4, 4, 300, 300);
  call.workspace = address();
  call.workspace_size = 1 << 30;
  call.scale = 3;
  replay("own workspace", call, 50);
  call.workspace_size = 16;
  replay("bad workspace", call, 50);
  call.out.sizes[2]++;
  replay("bad out", call, 50);
}

static void replay_ragged(void) {
  fm_call call = plain(3, 8, 2, 500, 900);
  call.keys.lengths = address();
  call.flags = FM_CALL_QUERIES_AT_END;
  replay("padded", call, 300);
  call = plain(1, 8, 2, 3000, 3000);
  call.sequence_count = 7;
  call.queries = call.keys = (fm_extent){.starts = address(), .max_length = 800};
  replay("packed", call, 300);
  call = plain(4, 8, 8, 2048, 2048);
  call.queries = (fm_extent){.position = 8192, .global_length = 16384};
  call.keys = (fm_extent){.position = 4096, .global_length = 16384};
  replay("shifted", call, 3000);
  call = plain(2, 32, 4, 1, PAGE);
  call.k.sizes[0] = call.v.sizes[0] = 5000;
  call.page_table = tensor(FM_I32, 2, (const int64_t[]){2, 2048});
  call.keys.lengths = address();
  call.flags = FM_CALL_QUERIES_AT_END;
  replay("paged", call, 1 << 20);
  call.split_keys = 1024;
  replay("paged and split", call, 1 << 20);
}

/* The mask keeps more or less of these rows according to where they lie among the keys. */
static void replay_chunks(void) {
  for (int q_len = 1; q_len <= 4096; q_len *= 4) {
    fm_call call = plain(1, 8, 2, q_len, 32768);
    call.flags = FM_CALL_QUERIES_AT_END;
    replay("chunk", call, 1 << 20);
  }
}

static void replay_backward(const char *name, fm_call call, uint64_t flags) {
  fm_tensor bias_gradient = tensor(FM_F32, 1, &call.q.sizes[1]);
  fm_gradients gradients = {.struct_size = sizeof gradients,
                            .learned = &(fm_binding){"errno", &bias_gradient, 0},
                            .learned_count = 1,
                            .flags = flags};
  gradients.dout = tensor(FM_BF16, 4, call.out.sizes);
  gradients.dq = tensor(FM_BF16, 4, call.q.sizes);
  gradients.dk = tensor(FM_BF16, 4, call.k.sizes);
  gradients.dv = tensor(FM_BF16, 4, call.v.sizes);
  call.gradients = &gradients;
  replay(name, call, 300);
}

static void replay_training(void) {
  fm_call call = plain(2, 8, 2, 1000, 1000);
  replay_backward("backward", call, 0);
  call.dropout = (fm_dropout){.probability = 0.1, .seed = 5, .device_offset = address()};
  replay("dropout", call, 300);
  call.keys.lengths = address();
  replay_backward("backward with everything", call, FM_GRADIENTS_DETERMINISTIC);
  call = plain(2, 8, 2, 1000, 1000);
  call.q.data = (char *)call.q.data + 2;
  replay_backward("misaligned backward", call, 0);
  replay_backward("backward of no queries", plain(1, 2, 2, 0, 5), 0);
}

static void replay_merge(const char *name, fm_runtime *runtime, fm_dtype dtype, int64_t rows) {
  fm_call first = plain(2, 4, 4, 100, 1), second = plain(2, 4, 4, rows, 1);
  const fm_tensor outs[] = {first.out, second.out}, lses[] = {first.lse, second.lse};
  fm_merge_desc desc = {
      sizeof desc,       outs, lses, 2, tensor(dtype, 4, first.out.sizes), .stream = first.stream,
      .runtime = runtime};
  printf("%s\n", name);
  report(mod ? fm_merge(&desc) : replayed_merge(&desc));
}

static void replay_plan(void) {
  fm_call call = plain(64, 8, 2, 500, 900); /* a kernel that splits would need no plan */
  call.keys.lengths = address();
  const fm_binding bindings[] = {{"register", NULL, 300}, {"NULL", NULL, 0.25}, {"call", NULL, 1}};
  fm_call bound = call;
  bound.bindings = bindings;
  bound.binding_count = sizeof bindings / sizeof *bindings;
  fm_kernel *kernel = NULL;
  fm_plan *plan = NULL;
  size_t bytes = 0;
  printf("plan\n");
  if (mod) report(fm_kernel_get(mod, NULL, &bound, &kernel));
  report(mod ? fm_plan_size(kernel, &bound, &bytes)
             : replayed_plan_size(&call, 300, 0.25F, true, NULL, &bytes));
  printf("  memory %zu\n", bytes);
  report(mod ? fm_plan_create(kernel, &bound, address(), bytes, &plan)
             : replayed_plan_create(&call, 300, 0.25F, true, NULL, address(), bytes, &plan));
  call.plan = plan;
  replay("planned", call, 300);
  replay("bad plan", call, 301);
  fm_plan_free(plan);
}

static void replay_append(fm_runtime *runtime) {
  fm_call added = plain(3, 8, 2, 2, 2), held = plain(3, 8, 2, 2, 900);
  fm_tensor table = tensor(FM_F32, 2, (const int64_t[]){900, DIM / 2});
  fm_append_desc desc = {sizeof desc,  added.k,
                         added.v,      held.k,
                         held.v,       .keys.lengths = address(),
                         .cos = table, .sin = table,
                         .q = added.q, .runtime = runtime};
  printf("append\n");
  report(mod ? fm_append(&desc) : replayed_append(&desc));
}

static bool open_mod(const char *path, bool uses_bundle, fm_runtime **runtime) {
  static char bytes[64 << 20];
  FILE *file = fopen(path, "rb");
  if (!file) return false;
  size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  fm_runtime_desc desc = {.struct_size = sizeof desc, .flags = uses_bundle ? FM_RUNTIME_NO_JIT : 0};
  if (fm_runtime_create(&desc, runtime) != FM_OK) return false;
  if (uses_bundle) return fm_bundle_load(*runtime, bytes, size, &mod) == FM_OK;
  fm_mod_desc source = {.struct_size = sizeof source, .source = bytes, .runtime = *runtime};
  return fm_mod_parse(&source, &mod) == FM_OK;
}

int main(int argc, char **argv) {
  fm_runtime *runtime = NULL;
  if (argc > 1 && !open_mod(argv[1], strstr(argv[1], ".fmb"), &runtime)) return EXIT_FAILURE;
  replay_plain();
  replay_ragged();
  replay_chunks();
  replay_training();
  replay_plan();
  replay_append(runtime);
  replay_merge("merge", runtime, FM_BF16, 100);
  replay_merge("merge into f32", runtime, FM_F32, 100);
  replay_merge("bad merge", runtime, FM_BF16, 99);
  fm_mod_free(mod);
  fm_runtime_free(runtime);
  return *window_last_error() ? EXIT_FAILURE : EXIT_SUCCESS; /* each file has its own */
}
