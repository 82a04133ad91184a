/* Runs a kernel that was built ahead of time, with the driver alone: no NVRTC, and no libflashmod.
 *
 *   flashmod build window.mod --arch sm_80,sm_90 --dtype f16 --head-dim 64 -o out
 *   cc -Iout ahead_of_time.c out/window.c -ldl -lm -pthread
 *   ./a.out [FILE]    FILE gets the bits of q, k, v and out
 */

#include <stdio.h>
#include <stdlib.h>

#include "window.h"

enum { HEADS = 4, LENGTH = 1000, DIM = 64, COUNT = HEADS * LENGTH * DIM, WINDOW = 200 };
enum { Q, K, V, OUT, TENSORS };

static void check(fm_status status) {
  if (status == FM_OK) return;
  fprintf(stderr, "%s\n", fm_last_error()->message);
  exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
  /* Halves of either sign, from 1/4 up to 1. */
  static uint16_t host[TENSORS][COUNT];
  uint32_t random = 1;
  for (int i = 0; i < OUT * COUNT; i++) {
    random = random * 1664525U + 1013904223U;
    host[i / COUNT][i % COUNT] = (uint16_t)(0x3400 + (random >> 16 & 0x87ff));
  }

  /* window.c has the helpers of flashmod.h, so this program needs no CUDA toolkit. */
  fm_call call = {.struct_size = sizeof call};
  fm_tensor *tensors[] = {&call.q, &call.k, &call.v, &call.out};
  for (int i = 0; i < TENSORS; i++) {
    *tensors[i] = fm_tensor_contiguous(NULL, FM_F16, 4, (int64_t[]){1, HEADS, LENGTH, DIM});
    check(fm_device_alloc(sizeof host[i], &tensors[i]->data));
    check(fm_device_write(tensors[i]->data, host[i], sizeof host[i]));
  }
  check(window_workspace_size(&call, WINDOW, &call.workspace_size));
  check(fm_device_alloc(call.workspace_size, &call.workspace));
  check(window_launch(&call, WINDOW));

  /* The first query sees one key, so its row of out is that of v. */
  check(fm_device_read(host[OUT], call.out.data, sizeof host[OUT]));
  printf("out starts with the bits 0x%04x, and v with 0x%04x.\n", host[OUT][0], host[V][0]);
  if (argc > 1) {
    FILE *file = fopen(argv[1], "wb");
    if (!file || fwrite(host, sizeof host, 1, file) != 1 || fclose(file)) {
      perror(argv[1]);
      return EXIT_FAILURE;
    }
  }
  return EXIT_SUCCESS;
}
