/* Shared memory, cp.async, ldmatrix and mma on the host, with the PTX manual's register layouts. */
#ifndef FM_TESTS_EMULATION_INSTRUCTIONS_H
#define FM_TESTS_EMULATION_INSTRUCTIONS_H

#include <stdbool.h>

#include "tests/emulation/threads.h"

/* Gives a block exactly this much dynamic shared memory, full of NaN. */
void emulated_begin_shared(size_t bytes);
void emulated_end_shared(void);

/* Dynamic shared memory starts at address 0. */
EMULATED void *emulated_shared(unsigned address, size_t bytes);

/* The 16 bytes turn to NaN at once, and get their value at this thread's next wait. */
EMULATED void emulated_start_copy(unsigned to, const void *from);
EMULATED void emulated_wait_for_copies(void);

EMULATED void emulated_ldmatrix(unsigned *pairs, unsigned address, bool transposed);

/* m16n8k8 or m16n8k16. */
EMULATED void emulated_mma_m16n8(int depth, bool bfloat16, float *c, const unsigned *a,
                                 const unsigned *b);
/* m16n8k8. Like the hardware, it rounds operands and sums toward zero. */
EMULATED void emulated_mma_tf32(float *c, const unsigned *a, const unsigned *b);
EMULATED void emulated_mma_m8n8k4(bool b_by_rows, float *c, const unsigned *a, const unsigned *b);

EMULATED unsigned emulated_narrow(float value, bool bfloat16);

#endif
