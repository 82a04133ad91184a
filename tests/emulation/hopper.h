/* Hopper's barriers, tensor copies and warpgroup products on the host, as the PTX manual has them.
 *
 * A copy lands as soon as it starts, so a buffer that is reused too early gives wrong results or,
 * under a product that is still running, a fault. */
#ifndef FM_TESTS_EMULATION_HOPPER_H
#define FM_TESTS_EMULATION_HOPPER_H

#include <stdbool.h>
#include <stdint.h>

#include "tests/emulation/threads.h"

void emulated_begin_hopper(void);

/* cuTensorMapEncodeTiled, for elements of 8 or 16 bits and the 128-byte swizzle. */
int emulated_encode_map(void *map, int dtype, unsigned rank, void *address, const uint64_t *sizes,
                        const uint64_t *byte_strides, const uint32_t *box,
                        const uint32_t *element_strides, int interleave, int swizzle,
                        int l2_promotion, int fill);

/* An mbarrier. */
typedef struct emulated_barrier {
  unsigned phase;
  int bytes : 18;
  unsigned pending : 7, arrivals : 7;
} emulated_barrier;

/* `bytes` is positive for bytes now expected, and negative for bytes that have landed. */
EMULATED void emulated_arrive(emulated_barrier *barrier, int arrivals, int bytes);

/* bar.sync if it waits, and otherwise bar.arrive. */
EMULATED void emulated_named_barrier(int id, unsigned threads, bool waits);

/* Returns the bytes copied. */
EMULATED int emulated_copy_tensor(unsigned to, const void *map, const int *corner);

EMULATED void emulated_stmatrix(unsigned address, const unsigned *pairs);

typedef struct emulated_product {
  int columns;
  bool bfloat16, accumulate;
  const unsigned *left_pairs; /* or else a descriptor */
  uint64_t left, right;
  bool left_transposed, right_transposed;
  bool e4m3; /* in place of 16-bit operands */
} emulated_product;

EMULATED void emulated_wgmma(float *sums, const emulated_product *product);
EMULATED void emulated_wgmma_commit(void);
EMULATED void emulated_wgmma_wait(int still_running);

/* A bulk reduction reads shared memory only at this thread's next emulated_finish_adding(). */
EMULATED void emulated_start_adding(float *to, const float *from, unsigned bytes);
EMULATED void emulated_finish_adding(void);

#endif
