/* A decode loop over a paged cache. One step, fm_append and then the attention, is captured in a
 * CUDA graph. Each token then only updates the inputs on the device, and replays the graph. Without
 * a GPU the same calls run on the CPU. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "flashmod.h"

enum { SEQUENCES = 2, HEADS = 4, DIM = 64, STEPS = 150, LATE_START = 50, WINDOW = 32 };
enum { PAGE_SIZE = 16, TABLE_WIDTH = 16, POOL_PAGES = 24, POSITIONS = TABLE_WIDTH * PAGE_SIZE };

/* All that the kernels read and write. The cache has one key head. */
typedef struct engine {
  struct {
    uint16_t q[SEQUENCES][HEADS][DIM], k[SEQUENCES][DIM], v[SEQUENCES][DIM];
    int32_t pages[SEQUENCES][TABLE_WIDTH], lengths[SEQUENCES];
  } inputs;
  float cos[POSITIONS][DIM / 2], sin[POSITIONS][DIM / 2];
  uint16_t k_pool[POOL_PAGES][PAGE_SIZE][DIM], v_pool[POOL_PAGES][PAGE_SIZE][DIM];
  uint16_t out[SEQUENCES][HEADS][DIM];
} engine;

static engine host;
static engine *device; /* NULL without a GPU */

static void check(fm_status status) {
  if (status == FM_OK) return;
  fprintf(stderr, "%s\n", fm_last_error()->report);
  exit(EXIT_FAILURE);
}

/* Calls the Driver API by name, so that this file builds with no CUDA toolkit. */
#define CUDA(name, parameters, ...)                                            \
  do {                                                                         \
    int(*function) parameters = NULL; /* NOLINT(bugprone-macro-parentheses) */ \
    *(void **)&function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name);      \
    if (function && function(__VA_ARGS__) == 0) break;                         \
    fprintf(stderr, #name " failed\n");                                        \
    exit(EXIT_FAILURE);                                                        \
  } while (0)

/* A model would work out q, k and v here. Our keys are zero and the value at position i is i, so
 * out is the mean position in the window. */
static void add_token(int sequence) {
  static int32_t pages_taken;
  int32_t position = host.inputs.lengths[sequence]++;
  if (position % PAGE_SIZE == 0) host.inputs.pages[sequence][position / PAGE_SIZE] = pages_taken++;
  for (int d = 0; d < DIM; d++) {
    check(fm_floats_narrow(&(float){(float)position}, 1, FM_F16, &host.inputs.v[sequence][d]));
  }
}

static void fill_rotary_tables(void) {
  for (int position = 0; position < POSITIONS; position++) {
    for (int i = 0; i < DIM / 2; i++) {
      double angle = position * pow(10000, -2.0 * i / DIM);
      host.cos[position][i] = (float)cos(angle);
      host.sin[position][i] = (float)sin(angle);
    }
  }
}

static fm_call describe_attention(engine *memory) {
  static const fm_binding window = {.name = "window", .value = WINDOW};
  const int64_t queries[] = {SEQUENCES, HEADS, 1, DIM}, pool[] = {POOL_PAGES, 1, PAGE_SIZE, DIM};
  return (fm_call){
      .struct_size = sizeof(fm_call),
      .q = fm_tensor_contiguous(memory->inputs.q, FM_F16, 4, queries),
      .k = fm_tensor_contiguous(memory->k_pool, FM_F16, 4, pool),
      .v = fm_tensor_contiguous(memory->v_pool, FM_F16, 4, pool),
      .out = fm_tensor_contiguous(memory->out, FM_F16, 4, queries),
      .bindings = &window,
      .binding_count = 1,
      .flags = FM_CALL_QUERIES_AT_END,
      .keys = {.lengths = memory->inputs.lengths},
      .page_table = fm_tensor_contiguous(memory->inputs.pages, FM_I32, 2,
                                         (int64_t[]){SEQUENCES, TABLE_WIDTH}),
  };
}

/* The lengths count the new rows already, so both calls share them. */
static fm_append_desc describe_append(engine *memory, const fm_call *call) {
  const int64_t rows[] = {SEQUENCES, 1, 1, DIM}, table[] = {POSITIONS, DIM / 2};
  return (fm_append_desc){
      .struct_size = sizeof(fm_append_desc),
      .k = fm_tensor_contiguous(memory->inputs.k, FM_F16, 4, rows),
      .v = fm_tensor_contiguous(memory->inputs.v, FM_F16, 4, rows),
      .k_cache = call->k,
      .v_cache = call->v,
      .page_table = call->page_table,
      .keys = call->keys,
      .cos = fm_tensor_contiguous(memory->cos, FM_F32, 2, table),
      .sin = fm_tensor_contiguous(memory->sin, FM_F32, 2, table),
      .q = call->q,
      .backend = device ? FM_BACKEND_GPU : FM_BACKEND_CPU,
  };
}

static void enqueue_step(fm_kernel *kernel, const fm_call *call) {
  fm_append_desc append = describe_append(device ? device : &host, call);
  append.stream = call->stream;
  check(fm_append(&append));
  check(fm_launch(kernel, call));
}

static void *capture(fm_kernel *kernel, fm_call call) {
  void *graph = NULL, *executable = NULL;
  CUDA(cuStreamCreate, (void **, unsigned), &call.stream, 0);
  CUDA(cuStreamBeginCapture_v2, (void *, int), call.stream, 0);
  enqueue_step(kernel, &call);
  CUDA(cuStreamEndCapture, (void *, void **), call.stream, &graph);
  CUDA(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &executable, graph, 0);
  CUDA(cuGraphDestroy, (void *), graph);
  CUDA(cuStreamDestroy_v2, (void *), call.stream);
  return executable;
}

int main(void) {
  fm_mod *mod = NULL;
  const char *source = "window: int\ndef mask_mod(b, h, q, kv): return 0 <= q - kv < window";
  check(fm_mod_parse(&(fm_mod_desc){.struct_size = sizeof(fm_mod_desc), .source = source}, &mod));
  void *memory = NULL;
  if (fm_device_alloc(sizeof host, &memory) == FM_OK) device = memory;
  fill_rotary_tables();
  if (device) check(fm_device_write(device, &host, sizeof host));

  fm_kernel *kernel = NULL;
  fm_call call = describe_attention(device ? device : &host);
  fm_kernel_desc desc = {.struct_size = sizeof desc,
                         .backend = device ? FM_BACKEND_GPU : FM_BACKEND_CPU};
  check(fm_kernel_get(mod, &desc, &call, &kernel));
  check(fm_workspace_size(kernel, &call, &call.workspace_size));
  if (call.workspace_size) check(fm_device_alloc(call.workspace_size, &call.workspace));
  void *graph = device ? capture(kernel, call) : NULL;

  for (int step = 0; step < STEPS; step++) {
    add_token(1);
    if (step >= LATE_START) add_token(0); /* until then its length is 0, and nothing is appended */
    if (graph) {
      check(fm_device_write(&device->inputs, &host.inputs, sizeof host.inputs));
      CUDA(cuGraphLaunch, (void *, void *), graph, NULL);
    } else {
      enqueue_step(kernel, &call);
    }
  }

  if (device) check(fm_device_read(host.out, device->out, sizeof host.out));
  for (int sequence = 0; sequence < SEQUENCES; sequence++) {
    float mean = 0;
    check(fm_floats_widen(host.out[sequence][0], 1, FM_F16, &mean));
    printf("On the %s, after %d tokens, out is %g.\n", device ? "GPU" : "CPU",
           host.inputs.lengths[sequence], mean);
  }
  if (graph) CUDA(cuGraphExecDestroy, (void *), graph);
  fm_device_free(call.workspace);
  fm_device_free(device);
  fm_mod_free(mod);
  return EXIT_SUCCESS;
}
