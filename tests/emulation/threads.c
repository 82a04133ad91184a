/* Fibres, and the scheduler that brings them to their barriers. */
#include "tests/emulation/threads.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { STACK_BYTES = 256 * 1024 };

typedef enum fibre_state {
  READY,
  WAITING,
  AT_WARP_BARRIER,
  AT_BLOCK_BARRIER,
  FINISHED
} fibre_state;

typedef struct fibre {
  void *resume[5]; /* as __builtin_setjmp wants it */
  ucontext_t context;
  void *stack;
  const unsigned *word; /* with mask and value, what it is WAITING on */
  unsigned mask, value;
  unsigned exchanges;
  fibre_state state;
} fibre;

static fibre fibres[MOST_THREADS], scheduler;
static emulated_place place;
static void (*running_kernel)(void **);
static void **running_arguments;

/* A lane may start the next exchange before the others have read this one. */
static _Alignas(16) unsigned char exchanges[2][MOST_THREADS][EXCHANGE_BYTES];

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

static bool all_are(fibre_state state, const fibre *first, int count) {
  for (int i = 0; i < count; i++) {
    if (first[i].state != state) return false;
  }
  return true;
}

static bool pass_barrier(fibre_state barrier, fibre *first, int count) {
  if (!all_are(barrier, first, count)) return false;
  for (int i = 0; i < count; i++) first[i].state = READY;
  return true;
}

/* Returns whether any lane moved. */
static bool run_warp(int warp) {
  fibre *lanes = &fibres[warp * WARP_LANES];
  bool moved = false;
  do {
    for (int lane = 0; lane < WARP_LANES; lane++) {
      fibre *own = &lanes[lane];
      if (own->state == WAITING ? (*own->word & own->mask) == own->value : own->state != READY) {
        continue;
      }
      place.thread = warp * WARP_LANES + lane;
      if (!own->stack) create_fibre(own);
      switch_fibre(&scheduler, own);
      moved = true;
    }
  } while (pass_barrier(AT_WARP_BARRIER, lanes, WARP_LANES));
  return moved;
}

void emulated_run_block(void (*kernel)(void **), void **arguments, unsigned block, unsigned blocks,
                        int threads) {
  if (threads <= 0 || threads > MOST_THREADS || threads % WARP_LANES) {
    emulated_fault("a block is not 1 to 32 whole warps");
  }
  running_kernel = kernel;
  running_arguments = arguments;
  place = (emulated_place){0, block, blocks};
  for (int i = 0; i < threads; i++) {
    fibres[i].state = READY;
    fibres[i].exchanges = 0;
  }
  int warps = threads / WARP_LANES;
  while (!all_are(FINISHED, fibres, threads)) {
    bool moved = pass_barrier(AT_BLOCK_BARRIER, fibres, threads);
    for (int i = 0; i < warps; i++) moved |= run_warp(block % 2 ? warps - 1 - i : i);
    if (!moved) emulated_fault("every thread that has not ended waits for another");
  }
}

void emulated_fault(const char *what) {
  fprintf(stderr, "block %u, thread %d: %s\n", place.block, place.thread, what);
  abort();
}

const emulated_place *emulated_self(void) { return &place; }

void emulated_sync_block(void) { stop(AT_BLOCK_BARRIER); }

void emulated_wait_while(const unsigned *word, unsigned mask, unsigned value) {
  if ((*word & mask) != value) return;
  fibre *self = &fibres[place.thread];
  self->word = word;
  self->mask = mask;
  self->value = value;
  stop(WAITING);
}

const unsigned char *emulated_exchange(const void *own, size_t bytes) {
  unsigned char(*slots)[EXCHANGE_BYTES] = exchanges[fibres[place.thread].exchanges++ % 2];
  memcpy(slots[place.thread], own, bytes);
  stop(AT_WARP_BARRIER);
  return slots[place.thread - place.thread % WARP_LANES];
}
