/* Fibres, and the scheduler that brings them to their barriers. */
#include "tests/emulation/threads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { STACK_BYTES = 256 * 1024 };

typedef enum fibre_state { AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED } fibre_state;

typedef struct fibre {
  void *resume[5]; /* as __builtin_setjmp wants it */
  ucontext_t context;
  void *stack;
  fibre_state state;
} fibre;

static fibre fibres[MOST_THREADS], scheduler;
static emulated_place place;
static void (*running_kernel)(void **);
static void **running_arguments;

/* A lane may start the next exchange before the others have read this one. */
static _Alignas(16) unsigned char exchanges[2][WARP_LANES][EXCHANGE_BYTES];
static unsigned round_number;

#define UNCHECKED __attribute__((noinline, no_sanitize("address", "undefined")))

/* swapcontext makes a system call for each switch, so it is only the fallback. */
#ifdef __x86_64__
UNCHECKED static void jump_to(fibre *to) { __builtin_longjmp(to->resume, 1); }

UNCHECKED static void switch_fibre(fibre *from, fibre *to) {
  if (__builtin_setjmp(from->resume)) return;
  if (to->resume[0] || to->resume[1]) jump_to(to);
  setcontext(&to->context);
}
#else
static void switch_fibre(fibre *from, fibre *to) { swapcontext(&from->context, &to->context); }
#endif

static void stop(fibre_state state) {
  fibres[place.thread].state = state;
  switch_fibre(&fibres[place.thread], &scheduler);
}

static void run_kernels(void) {
  for (;;) {
    running_kernel(running_arguments);
    stop(FINISHED);
  }
}

static void create_fibre(fibre *made) {
  made->stack = malloc(STACK_BYTES);
  if (!made->stack || getcontext(&made->context)) emulated_fault("no memory for a fibre");
  made->context.uc_stack = (stack_t){.ss_sp = made->stack, .ss_size = STACK_BYTES};
  makecontext(&made->context, run_kernels, 0);
}

static fibre_state run_warp(int warp) {
  fibre *lanes = &fibres[warp * WARP_LANES];
  do {
    round_number++;
    for (int lane = 0; lane < WARP_LANES; lane++) {
      place.thread = warp * WARP_LANES + lane;
      if (!lanes[lane].stack) create_fibre(&lanes[lane]);
      switch_fibre(&scheduler, &lanes[lane]);
      if (lanes[lane].state != lanes[0].state) emulated_fault("a warp diverged at a barrier");
    }
  } while (lanes[0].state == AT_WARP_BARRIER);
  return lanes[0].state;
}

void emulated_run_block(void (*kernel)(void **), void **arguments, unsigned block, unsigned blocks,
                        int threads) {
  if (threads <= 0 || threads > MOST_THREADS || threads % WARP_LANES) {
    emulated_fault("a block is not 1 to 32 whole warps");
  }
  running_kernel = kernel;
  running_arguments = arguments;
  place = (emulated_place){0, block, blocks};
  int warps = threads / WARP_LANES, finished = 0;
  while (!finished) {
    for (int i = 0; i < warps; i++) finished += run_warp(block % 2 ? warps - 1 - i : i) == FINISHED;
  }
  if (finished != warps) emulated_fault("a warp ended while others waited at a barrier");
}

void emulated_fault(const char *what) {
  fprintf(stderr, "block %u, thread %d: %s\n", place.block, place.thread, what);
  abort();
}

const emulated_place *emulated_self(void) { return &place; }

void emulated_sync_block(void) { stop(AT_BLOCK_BARRIER); }

const unsigned char *emulated_exchange(const void *own, size_t bytes) {
  unsigned char(*slots)[EXCHANGE_BYTES] = exchanges[round_number % 2];
  memcpy(slots[place.thread % WARP_LANES], own, bytes);
  stop(AT_WARP_BARRIER);
  return slots[0];
}
