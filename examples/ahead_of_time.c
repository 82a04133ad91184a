/* Runs a kernel that was built ahead of time, with the driver alone: no NVRTC, and no libflashmod.
 *
 *   flashmod build window.mod --arch sm_80,sm_90 --dtype f16 --head-dim 64 -o out
 *   cc -Iout ahead_of_time.c out/window.c -ldl -lm -pthread
 *   ./a.out [FILE]    FILE gets the bits of q, k, v and out
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "window.h"

enum { HEADS = 4, LENGTH = 1000, DIM = 64, COUNT = HEADS * LENGTH * DIM, WINDOW = 200 };
enum { Q, K, V, OUT, TENSORS };

static void check(bool ok, const char *reason) {
  if (ok) return;
  fprintf(stderr, "%s\n", reason);
  exit(EXIT_FAILURE);
}

/* A real program has device memory from CUDA already. This one needs no toolkit to build. */
static int (*allocate)(void **device, size_t bytes);
static int (*upload)(void *device, const void *host, size_t bytes);
static int (*download)(void *host, const void *device, size_t bytes);

static void find_in_driver(const char *name, void *function) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *symbol = driver ? dlsym(driver, name) : NULL;
  check(symbol, "there is no CUDA driver");
  memcpy(function, (const void *)&symbol, sizeof symbol);
}

int main(int argc, char **argv) {
  const fm_tensor shape = {.dtype = FM_F16,
                           .rank = 4,
                           .sizes = {1, HEADS, LENGTH, DIM},
                           .strides = {COUNT, LENGTH * DIM, DIM, 1}};
  fm_call call = {.struct_size = sizeof call, .q = shape, .k = shape, .v = shape, .out = shape};

  /* This also makes the first device's context current, since the thread has none. */
  fm_status status = window_workspace_size(&call, WINDOW, &call.workspace_size);
  check(status == FM_OK, window_last_error());

  /* Halves of either sign, from 1/4 up to 1. */
  static uint16_t host[TENSORS][COUNT];
  uint32_t random = 1;
  for (int i = 0; i < OUT * COUNT; i++) {
    random = random * 1664525U + 1013904223U;
    host[i / COUNT][i % COUNT] = (uint16_t)(0x3400 + (random >> 16 & 0x87ff));
  }
  find_in_driver("cuMemAlloc_v2", (void *)&allocate);
  find_in_driver("cuMemcpyHtoD_v2", (void *)&upload);
  find_in_driver("cuMemcpyDtoH_v2", (void *)&download);
  fm_tensor *tensors[] = {&call.q, &call.k, &call.v, &call.out};
  for (int i = 0; i < TENSORS; i++) {
    check(!allocate(&tensors[i]->data, sizeof host[i]), "cannot allocate a tensor");
    check(!upload(tensors[i]->data, host[i], sizeof host[i]), "cannot copy to the GPU");
  }
  check(!allocate(&call.workspace, call.workspace_size), "cannot allocate the workspace");

  status = window_launch(&call, WINDOW);
  check(status == FM_OK, window_last_error());

  /* The first query sees one key, so its row of out is that of v. */
  check(!download(host[OUT], call.out.data, sizeof host[OUT]), "the kernel failed");
  printf("out starts with the bits 0x%04x, and v with 0x%04x.\n", host[OUT][0], host[V][0]);
  if (argc > 1) {
    FILE *file = fopen(argv[1], "wb");
    check(file && fwrite(host, sizeof host, 1, file) == 1 && !fclose(file),
          "cannot write the file");
  }
  return EXIT_SUCCESS;
}
