/* Embeds the JIT: causal attention over 256 tokens, on the GPU if there is one. */
#include <stdio.h>
#include <stdlib.h>

#include "flashmod.h"

enum { LENGTH = 256, DIM = 64, COUNT = LENGTH * DIM };

static void check(fm_status status) {
  if (status == FM_OK) return;
  fprintf(stderr, "%s\n", fm_last_error()->report);
  exit(EXIT_FAILURE);
}

int main(void) {
  fm_mod *mod = NULL;
  const char *source = "def mask_mod(b, h, q, kv): return q >= kv";
  check(fm_mod_parse(&(fm_mod_desc){.struct_size = sizeof(fm_mod_desc), .source = source}, &mod));

  /* q and k are zero and row i of v holds i, so row i of out is the mean of 0 to i. */
  enum { Q, K, V, OUT, TENSORS };
  static uint16_t host[TENSORS][COUNT];
  for (int i = 0, row = 0; i < COUNT; row = ++i / DIM) {
    check(fm_floats_narrow(&(float){(float)row}, 1, FM_F16, &host[V][i]));
  }
  void *device = NULL;
  int on_gpu = fm_device_alloc(sizeof host, &device) == FM_OK;
  if (on_gpu) check(fm_device_write(device, host, sizeof host));
  uint16_t(*data)[COUNT] = on_gpu ? device : (void *)host;

  const int64_t sizes[] = {1, 1, LENGTH, DIM};
  fm_call call = {.struct_size = sizeof call,
                  .q = fm_tensor_contiguous(data[Q], FM_F16, 4, sizes),
                  .k = fm_tensor_contiguous(data[K], FM_F16, 4, sizes),
                  .v = fm_tensor_contiguous(data[V], FM_F16, 4, sizes),
                  .out = fm_tensor_contiguous(data[OUT], FM_F16, 4, sizes)};
  fm_kernel_desc kernel = {.struct_size = sizeof kernel,
                           .backend = on_gpu ? FM_BACKEND_GPU : FM_BACKEND_CPU};
  check(fm_attention(mod, &kernel, &call));

  float last = 0;
  if (on_gpu) check(fm_device_read(host, device, sizeof host));
  check(fm_floats_widen(&host[OUT][COUNT - 1], 1, FM_F16, &last));
  printf("On the %s, the last row of out is %g.\n", on_gpu ? "GPU" : "CPU", last);
  fm_device_free(device);
  fm_mod_free(mod);
  return EXIT_SUCCESS;
}
