/* A program written against the first release, which every later one must build and run unchanged.
 *   client BUNDLE bundle|jit
 * It checks the CPU back end's numbers. It then makes the same calls on an sm_90 device, with the
 * bundle's kernels or, where their recipes are out of date, with those compiled from its source. */
#include <flashmod.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH = 4, DIM = 16, COUNT = LENGTH * DIM, WINDOW = 3 };

static void check(bool holds, const char *claim) {
  if (holds) return;
  fprintf(stderr, "%s is false; the last error is '%s'\n", claim, fm_last_error()->message);
  exit(EXIT_FAILURE);
}

#define CHECK(claim) check(claim, #claim)
#define OK(call) check((call) == FM_OK, #call)
#define NEAR(got, wanted) check(fabs((double)(got) - (wanted)) < 1e-5, #got " == " #wanted)

/* All the memory of a call, with room for f32. */
typedef struct buffers {
  float q[COUNT], k[COUNT], v[COUNT], out[COUNT], dout[COUNT], dq[COUNT], dk[COUNT], dv[COUNT];
  float lse[LENGTH], bias, bias_gradient;
  int32_t key_length;
  uint8_t valid[LENGTH];
} buffers;

/* It points into itself. */
typedef struct problem {
  fm_call call;
  fm_gradients gradients;
  fm_tensor valid, bias, bias_gradient;
  fm_binding bindings[3], learned;
} problem;

static void describe(problem *made, buffers *at, fm_dtype dtype) {
  const int64_t sizes[] = {1, 1, LENGTH, DIM};
  made->valid = fm_tensor_contiguous(at->valid, FM_BOOL, 2, sizes + 1);
  made->bias = fm_tensor_contiguous(&at->bias, FM_F32, 1, sizes);
  made->bias_gradient = fm_tensor_contiguous(&at->bias_gradient, FM_F32, 1, sizes);
  made->bindings[0] = (fm_binding){"window", NULL, WINDOW};
  made->bindings[1] = (fm_binding){"valid", &made->valid, 0};
  made->bindings[2] = (fm_binding){"bias", &made->bias, 0};
  made->learned = (fm_binding){"bias", &made->bias_gradient, 0};
  made->call = (fm_call){.struct_size = sizeof(fm_call),
                         .q = fm_tensor_contiguous(at->q, dtype, 4, sizes),
                         .k = fm_tensor_contiguous(at->k, dtype, 4, sizes),
                         .v = fm_tensor_contiguous(at->v, dtype, 4, sizes),
                         .out = fm_tensor_contiguous(at->out, dtype, 4, sizes),
                         .lse = fm_tensor_contiguous(at->lse, FM_F32, 3, sizes),
                         .bindings = made->bindings,
                         .binding_count = 3};
  made->gradients = (fm_gradients){.struct_size = sizeof(fm_gradients),
                                   .dout = fm_tensor_contiguous(at->dout, dtype, 4, sizes),
                                   .dq = fm_tensor_contiguous(at->dq, dtype, 4, sizes),
                                   .dk = fm_tensor_contiguous(at->dk, dtype, 4, sizes),
                                   .dv = fm_tensor_contiguous(at->dv, dtype, 4, sizes),
                                   .learned = &made->learned,
                                   .learned_count = 1};
}

static fm_merge_desc merge_with_itself(const fm_call *call, fm_tensor parts[4]) {
  parts[0] = parts[1] = call->out;
  parts[2] = parts[3] = call->lse;
  return (fm_merge_desc){.struct_size = sizeof(fm_merge_desc),
                         .outs = parts,
                         .lses = parts + 2,
                         .count = 2,
                         .out = call->out,
                         .lse = call->lse};
}

/* Every score is the bias, so a row is the mean of the values that it keeps. Key 1 is not valid,
 * which leaves the rows with keys {0}, {0}, {0, 2} and {2, 3}. */
static void use_the_host(fm_mod *mod) {
  static buffers host = {.bias = 0.5F, .key_length = 3, .valid = {1, 0, 1, 1}};
  for (int i = 0; i < COUNT; i++) {
    int key = i / DIM;
    host.v[i] = (float)key;
    host.dout[i] = 1;
  }
  problem made;
  describe(&made, &host, FM_F32);
  const fm_kernel_desc on_cpu = {.struct_size = sizeof on_cpu, .backend = FM_BACKEND_CPU};
  OK(fm_attention(mod, &on_cpu, &made.call));
  NEAR(host.out[2 * DIM], 1);
  NEAR(host.out[3 * DIM], 2.5);
  NEAR(host.lse[3], 0.5 + log(2));

  fm_call other = made.call;
  other.gradients = &made.gradients;
  OK(fm_attention(mod, &on_cpu, &other));
  NEAR(host.dv[0], 2.5);
  NEAR(host.dv[3 * DIM], 0.5);

  other = made.call;
  other.keys.lengths = &host.key_length;
  OK(fm_attention(mod, &on_cpu, &other));
  NEAR(host.out[3 * DIM], 2);

  fm_tensor parts[4];
  fm_merge_desc merge = merge_with_itself(&made.call, parts);
  merge.backend = FM_BACKEND_CPU;
  OK(fm_merge(&merge));
  NEAR(host.lse[3], 0.5 + log(2));

  uint8_t kept[LENGTH];
  OK(fm_mod_sample(mod, &made.call,
                   &(fm_sample_desc){.struct_size = sizeof(fm_sample_desc),
                                     .q_first = 3,
                                     .q_step = 1,
                                     .q_count = 1,
                                     .kv_step = 1,
                                     .kv_count = LENGTH,
                                     .kept = kept}));
  CHECK(!kept[0] && !kept[1] && kept[2] && kept[3]);
  fm_analysis analysis = {.struct_size = sizeof analysis};
  describe(&made, &host, FM_F16); /* the bundle's dtype */
  OK(fm_mod_analyse(mod, NULL, &made.call, &analysis));
  CHECK(analysis.kept_pairs == 6);
}

static void launch_with_plan(fm_kernel *kernel, fm_call call) {
  size_t bytes = 0;
  void *memory = NULL;
  fm_plan *plan = NULL;
  OK(fm_plan_size(kernel, &call, &bytes));
  OK(fm_device_alloc(bytes, &memory));
  OK(fm_plan_create(kernel, &call, memory, bytes, &plan));
  call.plan = plan;
  OK(fm_workspace_size(kernel, &call, &call.workspace_size));
  OK(fm_device_alloc(call.workspace_size, &call.workspace));
  OK(fm_launch(kernel, &call));
  OK(fm_device_synchronize());
  fm_plan_free(plan);
  fm_device_free(call.workspace);
  fm_device_free(memory);
}

static void use_the_device(fm_runtime *runtime, fm_mod *mod, fm_origin origin) {
  fm_device_info device = {.struct_size = sizeof device};
  OK(fm_device_get_info(&device));
  CHECK(device.arch == 90);
  void *memory = NULL;
  OK(fm_device_alloc(sizeof(buffers), &memory));
  buffers *on_device = memory;
  problem made;
  describe(&made, on_device, FM_F16);
  fm_kernel *kernel = NULL;
  OK(fm_kernel_get(mod, NULL, &made.call, &kernel));
  const fm_kernel_info *info = fm_kernel_get_info(kernel);
  CHECK(info->backend == FM_BACKEND_HOPPER && info->origin == (int32_t)origin);
  launch_with_plan(kernel, made.call);

  fm_call other = made.call;
  other.gradients = &made.gradients;
  OK(fm_attention(mod, NULL, &other));
  other = made.call;
  other.keys.lengths = &on_device->key_length;
  other.dropout.probability = 0.5;
  OK(fm_attention(mod, NULL, &other));

  fm_tensor parts[4];
  fm_merge_desc merge = merge_with_itself(&made.call, parts);
  merge.runtime = runtime;
  OK(fm_merge(&merge));
  OK(fm_device_synchronize());
  fm_device_free(memory);
  fm_runtime_stats stats = {.struct_size = sizeof stats};
  OK(fm_runtime_get_stats(runtime, &stats));
  CHECK((stats.compiles == 0) == (origin == FM_ORIGIN_BUNDLE));
}

static void use_a_faulty_mod(void) {
  fm_mod *mod = NULL;
  fm_mod_desc desc = {.struct_size = sizeof desc, .source = "\nX = y"};
  CHECK(fm_mod_parse(&desc, &mod) == FM_ERROR_SOURCE);
  CHECK(fm_last_error()->line == 2 && fm_last_error()->column == 5);
}

int main(int argc, char **argv) {
  static char bundle[4 << 20];
  FILE *file = argc == 3 ? fopen(argv[1], "rb") : NULL;
  if (!file) return EXIT_FAILURE;
  size_t size = fread(bundle, 1, sizeof bundle, file);
  fclose(file);

  bool compiles = strcmp(argv[2], "jit") == 0;
  fm_runtime_desc desc = {.struct_size = sizeof desc,
                          .flags = compiles ? FM_RUNTIME_NO_DISK_CACHE : FM_RUNTIME_NO_JIT};
  fm_runtime *runtime = NULL;
  fm_mod *mod = NULL;
  OK(fm_runtime_create(&desc, &runtime));
  OK(fm_bundle_load(runtime, bundle, size, &mod));
  const fm_declaration *declared = fm_mod_declaration(mod, 1);
  CHECK(strcmp(declared->name, "valid") == 0 && declared->dims[0] == FM_DIM_B);
  use_a_faulty_mod();
  use_the_host(mod);
  use_the_device(runtime, mod, compiles ? FM_ORIGIN_COMPILED : FM_ORIGIN_BUNDLE);
  fm_mod_free(mod);
  fm_runtime_free(runtime);
  return EXIT_SUCCESS;
}
