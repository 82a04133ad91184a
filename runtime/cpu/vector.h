/* Rows of a tensor as doubles, and the CPU back end's arithmetic on them. */
#ifndef FM_RUNTIME_CPU_VECTOR_H
#define FM_RUNTIME_CPU_VECTOR_H

#include <stdbool.h>

#include "base/arena.h"
#include "flashmod.h"

/* Rows of doubles, each padded with zeros to a whole number of vectors. */
typedef struct fm_cpu_block {
  double *data;
  int64_t width;
} fm_cpu_block;

/* Room for rows of a tensor. Gives false when out of memory. */
bool fm_cpu_block_init(fm_cpu_block *block, size_t count, const fm_tensor *like, fm_arena *arena);

static inline double *fm_cpu_row(fm_cpu_block block, int64_t row) {
  return block.data + row * block.width;
}

void fm_cpu_block_clear(fm_cpu_block block, int64_t first, int64_t count);

/* Offsets are in elements. */
static inline int64_t fm_cpu_offset(const fm_tensor *tensor, int64_t b, int64_t h, int64_t row) {
  return b * tensor->strides[0] + h * tensor->strides[1] + row * tensor->strides[2];
}

double fm_cpu_load(const fm_tensor *tensor, int64_t offset);
void fm_cpu_store(const fm_tensor *tensor, int64_t offset, double value);

/* A row of a tensor, in any head. A pool's batch is its page. */
typedef struct fm_cpu_place {
  int64_t batch, row;
} fm_cpu_place;

/* The scale of a sequence's row, among scales of any rank but 0. */
float *fm_cpu_scale(const fm_tensor *scales, int64_t sequence, int64_t h, fm_cpu_place place);

void fm_cpu_load_row(const fm_tensor *tensor, int64_t offset, double *row);

/* Stores factor * row, or zeros where row is NULL. */
void fm_cpu_store_row(const fm_tensor *tensor, int64_t offset, const double *row, double factor);

/* These take a block's width. */
double fm_cpu_dot(const double *a, const double *b, int64_t width);
void fm_cpu_add_scaled(double *restrict sum, const double *restrict row, double weight,
                       int64_t width);

#endif
