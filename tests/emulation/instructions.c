/* Each instruction in terms of one exchange between a warp's lanes. */
#include "tests/emulation/instructions.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"

enum { VECTOR_BYTES = 16, MOST_COPIES = 256, SHARED_ALIGNMENT = 1024, NAN_BYTE = 0xFF };

typedef struct copy_queue {
  int count;
  struct {
    void *to;
    unsigned char bytes[VECTOR_BYTES];
  } copies[MOST_COPIES];
} copy_queue;

static unsigned char *shared;
static size_t shared_bytes;
static copy_queue queues[MOST_THREADS];

static int lane_index(void) { return emulated_self()->thread % WARP_LANES; }

void emulated_begin_shared(size_t bytes) {
  shared_bytes = bytes;
  if (posix_memalign((void **)&shared, SHARED_ALIGNMENT, bytes + 1))
    emulated_fault("no memory for a block");
  memset(shared, NAN_BYTE, bytes);
}

void emulated_end_shared(void) {
  for (int i = 0; i < MOST_THREADS; i++) {
    if (queues[i].count) emulated_fault("a block ended with copies under way");
  }
  free(shared);
}

void *emulated_shared(unsigned address, size_t bytes) {
  if (address + bytes > shared_bytes) emulated_fault("an address is outside shared memory");
  return shared + address;
}

static void *shared_vector(unsigned address) {
  if (address % VECTOR_BYTES) emulated_fault("a vector in shared memory is misaligned");
  return emulated_shared(address, VECTOR_BYTES);
}

void emulated_start_copy(unsigned to, const void *from) {
  copy_queue *queue = &queues[emulated_self()->thread];
  if (queue->count == MOST_COPIES) emulated_fault("too many copies are under way");
  queue->copies[queue->count].to = memset(shared_vector(to), NAN_BYTE, VECTOR_BYTES);
  memcpy(queue->copies[queue->count++].bytes, from, VECTOR_BYTES);
}

void emulated_wait_for_copies(void) {
  copy_queue *queue = &queues[emulated_self()->thread];
  for (int i = 0; i < queue->count; i++) {
    memcpy(queue->copies[i].to, queue->copies[i].bytes, VECTOR_BYTES);
  }
  queue->count = 0;
}

typedef union matrix_row {
  struct {
    uint16_t elements[8];
    unsigned address;
  };
  unsigned char bytes[EXCHANGE_BYTES];
} matrix_row;

/* A conflict would be correct on a GPU, but several times slower. */
static void refuse_bank_conflicts(const matrix_row *matrix) {
  unsigned banks = 0;
  for (int row = 0; row < 8; row++) banks |= 1U << matrix[row].address / VECTOR_BYTES % 8;
  if (banks != 0xFF) emulated_fault("ldmatrix has a bank conflict");
}

void emulated_ldmatrix(unsigned *pairs, unsigned address, bool transposed) {
  matrix_row own = {.address = address};
  memcpy(own.elements, shared_vector(address), VECTOR_BYTES);
  const matrix_row *matrix = (const matrix_row *)emulated_exchange(&own, sizeof own);
  int lane = lane_index(), row = lane / 4, column = lane % 4 * 2;
  for (int i = 0; i < 4; i++, matrix += 8) {
    if (lane == 0) refuse_bank_conflicts(matrix);
    unsigned low = transposed ? matrix[column].elements[row] : matrix[row].elements[column];
    unsigned high =
        transposed ? matrix[column + 1].elements[row] : matrix[row].elements[column + 1];
    pairs[i] = low | high << 16;
  }
}

/* One lane's a0, a1, ... and b0, b1, ..., as the manual numbers them. */
typedef union operands {
  struct {
    float a[8], b[4];
  };
  unsigned char bytes[EXCHANGE_BYTES];
} operands;

static void widen(const unsigned *pairs, int count, bool bfloat16, float *values) {
  for (int i = 0; i < count; i++) {
    uint16_t bits = (uint16_t)(pairs[i / 2] >> i % 2 * 16);
    values[i] = bfloat16 ? fm_bf16_to_float(bits) : fm_f16_to_float(bits);
  }
}

static const operands *share_operands(const unsigned *a, int a_count, const unsigned *b,
                                      int b_count, bool bfloat16) {
  operands own = {0};
  widen(a, a_count, bfloat16, own.a);
  widen(b, b_count, bfloat16, own.b);
  return (const operands *)emulated_exchange(&own, sizeof own);
}

void emulated_mma_m16n8(int depth, bool bfloat16, float *c, const unsigned *a, const unsigned *b) {
  const operands *lanes = share_operands(a, depth / 2, b, depth / 4, bfloat16);
  unsigned lane = (unsigned)lane_index();
  for (unsigned i = 0; i < 4; i++) {
    unsigned row = lane / 4 + i / 2 * 8, column = lane % 4 * 2 + i % 2;
    float sum = 0;
    for (unsigned k = 0; k < (unsigned)depth; k++) {
      sum += lanes[row % 8 * 4 + k % 8 / 2].a[k / 8 * 4 + row / 8 * 2 + k % 2] *
             lanes[column * 4 + k % 8 / 2].b[k / 8 * 2 + k % 2];
    }
    c[i] += sum;
  }
}

static void cut_to_tf32(const unsigned *words, int count, float *values) {
  for (int i = 0; i < count; i++) memcpy(&values[i], &(unsigned){words[i] & 0xffffe000U}, 4);
}

void emulated_mma_tf32(float *c, const unsigned *a, const unsigned *b) {
  operands own = {0};
  cut_to_tf32(a, 4, own.a);
  cut_to_tf32(b, 2, own.b);
  const operands *lanes = (const operands *)emulated_exchange(&own, sizeof own);
  unsigned lane = (unsigned)lane_index();
  for (unsigned i = 0; i < 4; i++) {
    unsigned column = lane % 4 * 2 + i % 2;
    double sum = c[i];
    for (unsigned k = 0; k < 8; k++) {
      sum += (double)lanes[lane / 4 * 4 + k % 4].a[k / 4 * 2 + i / 2] *
             lanes[column * 4 + k % 4].b[k / 4];
    }
    c[i] = (float)sum;
    if (isfinite(c[i]) && fabsf(c[i]) > fabs(sum)) c[i] = nextafterf(c[i], 0);
  }
}

/* Product p belongs to lanes 4p to 4p + 3, and to those 16 above them. */
void emulated_mma_m8n8k4(bool b_by_rows, float *c, const unsigned *a, const unsigned *b) {
  int lane = lane_index();
  const operands *product = share_operands(a, 4, b, 4, false) + (lane & 12);
  for (int i = 0; i < 8; i++) {
    int row = (lane & 1) + (i & 2) + lane / 16 * 4, column = (i & 4) + (lane & 2) + (i & 1);
    float sum = 0;
    for (int k = 0; k < 4; k++) {
      float right = b_by_rows ? product[column / 4 * 16 + k].b[column % 4]
                              : product[column / 4 * 16 + column % 4].b[k];
      sum += product[row / 4 * 16 + row % 4].a[k] * right;
    }
    c[i] += sum;
  }
}

unsigned emulated_narrow(float value, bool bfloat16) {
  return bfloat16 ? fm_float_to_bf16(value) : fm_float_to_f16(value);
}
