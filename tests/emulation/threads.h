/* A block of GPU threads on the host, each a fibre. */
#ifndef FM_TESTS_EMULATION_THREADS_H
#define FM_TESTS_EMULATION_THREADS_H

#include <stddef.h>

/* For what kernels call: they are shared objects, and find it in the test program. */
#ifdef __cplusplus
#define EMULATED extern "C"
#else
#define EMULATED __attribute__((visibility("default")))
#endif

enum { WARP_LANES = 32, MOST_THREADS = 1024, EXCHANGE_BYTES = 64 };

typedef struct emulated_place {
  int thread;
  unsigned block, blocks;
} emulated_place;

/* Runs every thread of a block to its end. A warp goes on until it must wait for another before the
 * next warp moves at all, so a missing barrier shows as wrong results. */
void emulated_run_block(void (*kernel)(void **), void **arguments, unsigned block, unsigned blocks,
                        int threads);

/* Says what a kernel did that a GPU would not allow, and aborts. */
__attribute__((noreturn)) void emulated_fault(const char *what);

EMULATED const emulated_place *emulated_self(void);
EMULATED void emulated_sync_block(void);

/* Lets other threads run until *word & mask differs from `value`. */
EMULATED void emulated_wait_while(const unsigned *word, unsigned mask, unsigned value);

/* Waits for the whole warp. Returns what each lane gave, EXCHANGE_BYTES apart, which lasts until
 * this thread's next exchange. */
EMULATED const unsigned char *emulated_exchange(const void *own, size_t bytes);

#endif
