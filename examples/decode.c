/* A decode loop over a paged cache. The launch is captured in a CUDA graph once; each step then
 * only appends a token, updates the lengths and the page table on the device, and replays. Without
 * a GPU the same call runs on the CPU. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "flashmod.h"

enum { SEQUENCES = 2, HEADS = 4, DIM = 64, STEPS = 100, WINDOW = 32 };
enum { PAGE_SIZE = 16, TABLE_WIDTH = 16, POOL_PAGES = 24 };

/* All that the kernel reads and writes. The cache has one key head. */
typedef struct engine {
  uint16_t q[SEQUENCES][HEADS][DIM], out[SEQUENCES][HEADS][DIM];
  uint16_t k[POOL_PAGES][PAGE_SIZE][DIM], v[POOL_PAGES][PAGE_SIZE][DIM];
  int32_t pages[SEQUENCES][TABLE_WIDTH], lengths[SEQUENCES];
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

/* Copies part of the host's engine to the device's. */
static void upload(const void *part, size_t bytes) {
  if (device)
    check(fm_device_write((char *)device + ((const char *)part - (char *)&host), part, bytes));
}

/* Keys are zero and the value at position i is i, so out is the mean position in the window. */
static void append_token(int sequence) {
  static int32_t pages_taken;
  int32_t position = host.lengths[sequence]++;
  int32_t *page = &host.pages[sequence][position / PAGE_SIZE];
  if (position % PAGE_SIZE == 0) *page = pages_taken++;
  uint16_t *value = host.v[*page][position % PAGE_SIZE];
  for (int d = 0; d < DIM; d++)
    check(fm_floats_narrow(&(float){(float)position}, 1, FM_F16, &value[d]));
  upload(value, DIM * sizeof *value);
  upload(page, sizeof *page);
  upload(host.lengths, sizeof host.lengths);
}

static fm_call describe(engine *memory) {
  static const fm_binding window = {.name = "window", .value = WINDOW};
  const int64_t queries[] = {SEQUENCES, HEADS, 1, DIM}, pool[] = {POOL_PAGES, 1, PAGE_SIZE, DIM};
  return (fm_call){
      .struct_size = sizeof(fm_call),
      .q = fm_tensor_contiguous(memory->q, FM_F16, 4, queries),
      .k = fm_tensor_contiguous(memory->k, FM_F16, 4, pool),
      .v = fm_tensor_contiguous(memory->v, FM_F16, 4, pool),
      .out = fm_tensor_contiguous(memory->out, FM_F16, 4, queries),
      .bindings = &window,
      .binding_count = 1,
      .flags = FM_CALL_QUERIES_AT_END,
      .keys = {.lengths = memory->lengths},
      .page_table =
          fm_tensor_contiguous(memory->pages, FM_I32, 2, (int64_t[]){SEQUENCES, TABLE_WIDTH}),
  };
}

static void *capture(fm_kernel *kernel, fm_call call) {
  void *graph = NULL, *executable = NULL;
  CUDA(cuStreamCreate, (void **, unsigned), &call.stream, 0);
  CUDA(cuStreamBeginCapture_v2, (void *, int), call.stream, 0);
  check(fm_launch(kernel, &call));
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
  upload(&host, sizeof host);

  fm_kernel *kernel = NULL;
  fm_call call = describe(device ? device : &host);
  fm_kernel_desc desc = {.struct_size = sizeof desc,
                         .backend = device ? FM_BACKEND_GPU : FM_BACKEND_CPU};
  check(fm_kernel_get(mod, &desc, &call, &kernel));
  check(fm_workspace_size(kernel, &call, &call.workspace_size));
  if (call.workspace_size) check(fm_device_alloc(call.workspace_size, &call.workspace));
  void *graph = device ? capture(kernel, call) : NULL;

  for (int i = 0; i < 50; i++) append_token(1); /* its prompt */
  for (int step = 0; step < STEPS; step++) {
    for (int sequence = 0; sequence < SEQUENCES; sequence++) append_token(sequence);
    if (graph) {
      CUDA(cuGraphLaunch, (void *, void *), graph, NULL);
    } else {
      check(fm_launch(kernel, &call));
    }
  }

  if (device) check(fm_device_read(host.out, device->out, sizeof host.out));
  for (int sequence = 0; sequence < SEQUENCES; sequence++) {
    float mean = 0;
    check(fm_floats_widen(host.out[sequence][0], 1, FM_F16, &mean));
    printf("On the %s, after %d tokens, out is %g.\n", device ? "GPU" : "CPU",
           host.lengths[sequence], mean);
  }
  if (graph) CUDA(cuGraphExecDestroy, (void *), graph);
  fm_device_free(call.workspace);
  fm_device_free(device);
  fm_mod_free(mod);
  return EXIT_SUCCESS;
}
