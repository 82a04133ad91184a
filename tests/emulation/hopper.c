#include "tests/emulation/hopper.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "tests/emulation/instructions.h"

enum {
  MOST_WARPS = MOST_THREADS / WARP_LANES,
  NAMED_BARRIERS = 16,
  MOST_PRODUCTS = 64, /* under way in one warp */
  DEPTH = 16,         /* in 16-bit words */
  FP8_SUM_BITS = 13,
  WARP_TILE_ROWS = 16,
  MOST_COLUMNS = 256,
  ROW_BYTES = 128,
  ROW_ELEMENTS = ROW_BYTES / 2,
  MOST_RANK = 5,
  MOST_ADDITIONS = 4,
  SWIZZLE_128B = 3,
  MAP_UINT8 = 0,
};

/* ---- Barriers -------------------------------------------------------------------------------- */

static struct { unsigned phase, arrived; } named_barriers[NAMED_BARRIERS];

void emulated_arrive(emulated_barrier *barrier, int arrivals, int bytes) {
  if (barrier->pending < arrivals) emulated_fault("an mbarrier has too many arrivals");
  barrier->pending -= (unsigned)arrivals;
  barrier->bytes += bytes;
  if (barrier->pending || barrier->bytes) return;
  barrier->phase++;
  barrier->pending = barrier->arrivals;
}

void emulated_named_barrier(int id, unsigned threads, bool waits) {
  unsigned phase = named_barriers[id].phase;
  if (++named_barriers[id].arrived % threads == 0) named_barriers[id].phase++;
  if (waits) emulated_wait_while(&named_barriers[id].phase, ~0U, phase);
}

/* ---- Copies ---------------------------------------------------------------------------------- */

typedef struct tensor_map {
  const char *address;
  uint64_t sizes[MOST_RANK], strides[MOST_RANK];
  uint32_t box[MOST_RANK], rank;
} tensor_map;

typedef struct addition {
  float *to;
  const float *from;
  unsigned count;
} addition;

static struct {
  addition started[MOST_ADDITIONS];
  int count;
} additions[MOST_THREADS];

static uint16_t *swizzled(unsigned address) {
  return emulated_shared(address ^ (address >> 7 & 7) << 4, sizeof(uint16_t));
}

int emulated_encode_map(void *map, int dtype, unsigned rank, void *address, const uint64_t *sizes,
                        const uint64_t *byte_strides, const uint32_t *box,
                        const uint32_t *element_strides, int interleave, int swizzle,
                        int l2_promotion, int fill) {
  (void)l2_promotion;
  unsigned element_bytes = dtype == MAP_UINT8 ? 1 : 2;
  tensor_map made = {.address = address, .rank = rank};
  bool valid = rank <= MOST_RANK && (uintptr_t)address % 16 == 0 && !interleave && !fill &&
               swizzle == SWIZZLE_128B && box[0] * element_bytes == ROW_BYTES;
  for (unsigned i = 0; valid && i < rank; i++) {
    made.sizes[i] = sizes[i];
    made.strides[i] = i ? byte_strides[i - 1] : element_bytes;
    made.box[i] = box[i];
    valid = sizes[i] - 1 <= UINT32_MAX && box[i] - 1 < 256 && element_strides[i] == 1 &&
            (!i || (made.strides[i] % 16 == 0 && made.strides[i] >> 40 == 0));
  }
  memcpy(map, &made, sizeof made);
  return !valid;
}

int emulated_copy_tensor(unsigned to, const void *map, const int *corner) {
  const tensor_map *tensor = map;
  if (!tensor->rank || to % ROW_BYTES) emulated_fault("a tensor copy has no map, or is misaligned");
  unsigned count = 1, bytes = (unsigned)tensor->strides[0];
  for (unsigned i = 0; i < tensor->rank; i++) count *= tensor->box[i];
  for (unsigned element = 0; element < count; element++) {
    uint64_t offset = 0;
    bool inside = true;
    for (unsigned i = 0, rest = element; i < tensor->rank; rest /= tensor->box[i++]) {
      uint64_t index = (uint64_t)((int64_t)corner[i] + rest % tensor->box[i]);
      inside &= index < tensor->sizes[i];
      offset += index * tensor->strides[i];
    }
    uint16_t bits = 0;
    /* Like TMA, it touches the base for an element that is out of bounds. */
    memcpy(&bits, tensor->address + (inside ? offset : 0), bytes);
    if (!inside) bits = 0;
    unsigned byte = to + bytes * element;
    memcpy((char *)swizzled(byte & ~1U) + byte % 2, &bits, bytes);
  }
  return (int)(bytes * count);
}

void emulated_stmatrix(unsigned address, const unsigned *pairs) {
  const unsigned char *rows = emulated_exchange(&address, sizeof address);
  size_t lane = (size_t)emulated_self()->thread % WARP_LANES;
  for (size_t i = 0; i < 4; i++) {
    memcpy(&address, rows + (8 * i + lane / 4) * EXCHANGE_BYTES, sizeof address);
    if (address % 16) emulated_fault("a row of stmatrix is misaligned");
    memcpy(emulated_shared(address + lane % 4 * 4, sizeof *pairs), &pairs[i], sizeof *pairs);
  }
}

void emulated_start_adding(float *to, const float *from, unsigned bytes) {
  if (((uintptr_t)to | (uintptr_t)from | bytes) % 16) emulated_fault("a reduction is misaligned");
  int thread = emulated_self()->thread;
  if (additions[thread].count == MOST_ADDITIONS) emulated_fault("a reduction was never waited for");
  additions[thread].started[additions[thread].count++] = (addition){to, from, bytes / sizeof *to};
}

void emulated_finish_adding(void) {
  int thread = emulated_self()->thread;
  for (int n = 0; n < additions[thread].count; n++) {
    const addition *own = &additions[thread].started[n];
    for (unsigned i = 0; i < own->count; i++) own->to[i] += own->from[i];
  }
  additions[thread].count = 0;
}

/* ---- Products -------------------------------------------------------------------------------- */

typedef struct operands {
  float left[WARP_TILE_ROWS][2 * DEPTH], right[MOST_COLUMNS][2 * DEPTH];
} operands;

typedef struct running_product {
  emulated_product product;
  unsigned group;
  uint64_t checksum;
} running_product;

typedef struct warp_products {
  running_product running[MOST_PRODUCTS];
  unsigned first, end, groups, waits;
  unsigned waits_before[MOST_PRODUCTS]; /* each of the latest groups */
} warp_products;

static warp_products warps[MOST_WARPS];

/* Word k of an operand's row holds one element, or two e4m3s. */
static void widen(const emulated_product *product, uint16_t bits, size_t k, float *row) {
  if (product->e4m3) {
    row[2 * k] = fm_e4m3_to_float((uint8_t)bits);
    row[2 * k + 1] = fm_e4m3_to_float((uint8_t)(bits >> 8));
  } else {
    row[k] = product->bfloat16 ? fm_bf16_to_float(bits) : fm_f16_to_float(bits);
  }
}

/* The place of the last bit that an fp8 product keeps, beside a number this large. */
static float last_place(float largest) { return ldexpf(1, ilogbf(largest) - FP8_SUM_BITS); }

/* fp8 tensor cores truncate every term, the sum so far among them, and then their result. */
static float add_fp8_terms(float sum, const float *row, const float *column) {
  float largest = fabsf(sum), plain = sum;
  for (int k = 0; k < 2 * DEPTH; k++) {
    largest = fmaxf(largest, fabsf(row[k] * column[k]));
    plain += row[k] * column[k];
  }
  if (!isfinite(plain) || largest < 0x1p-100F) return plain;
  float place = last_place(largest), places = truncf(sum / place);
  for (int k = 0; k < 2 * DEPTH; k++) places += truncf(row[k] * column[k] / place);
  return places == 0 ? 0 : place * last_place(places) * truncf(places / last_place(places));
}

static uint16_t described_element(uint64_t descriptor, bool transposed, unsigned row, unsigned k) {
  unsigned start = (descriptor & 0x3FFF) << 4, leading = (descriptor >> 16 & 0x3FFF) << 4;
  unsigned stride = (descriptor >> 32 & 0x3FFF) << 4;
  if (!transposed) return *swizzled(start + row / 8 * stride + row % 8 * ROW_BYTES + 2 * k);
  return *swizzled(start + row / ROW_ELEMENTS * leading + row % ROW_ELEMENTS * 2 + k / 8 * stride +
                   k % 8 * ROW_BYTES);
}

/* Reads this warp's operands in shared memory, and returns their checksum. */
static uint64_t read_operands(const emulated_product *product, operands *read) {
  unsigned first_row = (unsigned)emulated_self()->thread / WARP_LANES % 4 * WARP_TILE_ROWS;
  unsigned columns = (unsigned)product->columns;
  uint64_t checksum = 0;
  for (unsigned i = 0; i < columns + (product->left_pairs ? 0 : WARP_TILE_ROWS); i++) {
    float *row = i < columns ? read->right[i] : read->left[i - columns];
    for (unsigned k = 0; k < DEPTH; k++) {
      uint16_t bits = i < columns
                          ? described_element(product->right, product->right_transposed, i, k)
                          : described_element(product->left, product->left_transposed,
                                              first_row + i - columns, k);
      widen(product, bits, k, row);
      checksum = checksum * 1000003 + bits;
    }
  }
  return checksum;
}

static void read_left_pairs(const unsigned char *lanes, const emulated_product *product,
                            operands *read) {
  for (size_t lane = 0; lane < WARP_LANES; lane++) {
    uint16_t bits[8];
    memcpy(bits, lanes + lane * EXCHANGE_BYTES, sizeof bits);
    for (size_t i = 0; i < 8; i++) {
      widen(product, bits[i], i / 4 * 8 + lane % 4 * 2 + i % 2,
            read->left[lane / 4 + i / 2 % 2 * 8]);
    }
  }
}

/* After an exchange, a warp's lanes run in order with no other warp between. */
void emulated_wgmma(float *sums, const emulated_product *product) {
  static const unsigned none[4];
  static operands read;
  const unsigned char *lanes =
      emulated_exchange(product->left_pairs ? product->left_pairs : none, sizeof none);
  int lane = emulated_self()->thread % WARP_LANES;
  if (lane == 0) {
    warp_products *warp = &warps[emulated_self()->thread / WARP_LANES];
    if (warp->end - warp->first == MOST_PRODUCTS) emulated_fault("too many products are under way");
    warp->running[warp->end++ % MOST_PRODUCTS] =
        (running_product){*product, warp->groups, read_operands(product, &read)};
    if (product->left_pairs) read_left_pairs(lanes, product, &read);
  }
  for (int i = 0; i < product->columns / 2; i++) {
    const float *row = read.left[lane / 4 + i / 2 % 2 * 8];
    const float *column = read.right[i / 4 * 8 + lane % 4 * 2 + i % 2];
    if (product->e4m3) {
      sums[i] = add_fp8_terms(product->accumulate ? sums[i] : 0, row, column);
      continue;
    }
    float sum = 0;
    for (int k = 0; k < DEPTH; k++) sum += row[k] * column[k];
    sums[i] = product->accumulate ? sums[i] + sum : sum;
  }
}

void emulated_wgmma_commit(void) {
  int thread = emulated_self()->thread;
  if (thread % WARP_LANES) return;
  warp_products *warp = &warps[thread / WARP_LANES];
  warp_products *peers = &warps[thread / WARP_LANES / 4 * 4];
  warp->waits_before[++warp->groups % MOST_PRODUCTS] = warp->waits;
  for (const warp_products *peer = peers; peer != peers + 4; peer++) {
    if (peer->groups - warp->groups < MOST_PRODUCTS &&
        peer->waits_before[warp->groups % MOST_PRODUCTS] != warp->waits) {
      emulated_fault("the warps of a warpgroup wait for products in different places");
    }
  }
}

void emulated_wgmma_wait(int still_running) {
  static operands read;
  int thread = emulated_self()->thread;
  warp_products *warp = &warps[thread / WARP_LANES];
  warp->waits += thread % WARP_LANES == 0;
  for (; thread % WARP_LANES == 0 && warp->first != warp->end; warp->first++) {
    const running_product *oldest = &warp->running[warp->first % MOST_PRODUCTS];
    if (oldest->group + (unsigned)still_running >= warp->groups) break;
    if (read_operands(&oldest->product, &read) != oldest->checksum) {
      emulated_fault("an operand changed while its product was under way");
    }
  }
}

void emulated_begin_hopper(void) {
  memset(named_barriers, 0, sizeof named_barriers);
  for (int i = 0; i < MOST_WARPS; i++) {
    if (warps[i].first != warps[i].end) emulated_fault("a block ended with products under way");
  }
}
