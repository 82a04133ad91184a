/* The CPU back end's walk over the elements that a mask keeps, which both passes share. */
#ifndef FM_RUNTIME_CPU_WALK_H
#define FM_RUNTIME_CPU_WALK_H

#include "runtime/cpu/mod.h"
#include "runtime/cpu/sequence.h"
#include "runtime/cpu/vector.h"
#include "templates/mod/dropout_bits.h"

/* A block of queries shares each block of keys, which is widened to double once. */
enum { FM_CPU_QUERIES = 64, FM_CPU_KEYS = 32 };

/* One thread's. Its size follows from the head dims alone. */
typedef struct fm_cpu_walk {
  const fm_job *job;
  fm_cpu_mod mod;
  int64_t task; /* orders the warnings */
  fm_cpu_sequence sequence;
  int64_t h, kv_head;
  fm_dropout_head dropout;
  int64_t q_first; /* of the block, within the sequence */
  int row_count;   /* its valid rows */
  fm_cpu_block q, k, v;
  bool widened[FM_CPU_KEYS];
} fm_cpu_walk;

/* A kept element. The mod's values are those of this element. */
typedef struct fm_cpu_element {
  int row;     /* in the block */
  int64_t key; /* in the sequence */
  const double *k, *v;
  double logit;   /* never -inf; but without a softmax, the weight itself */
  double dropout; /* the factor of its weight */
} fm_cpu_element;

typedef void fm_cpu_visitor(void *user, const fm_cpu_element *element);

/* Gives false when out of memory. */
bool fm_cpu_walk_init(fm_cpu_walk *walk, const fm_job *job, const fm_cpu_schedule *schedule,
                      fm_arena *arena);

/* Each of these is called within the one before it. */
void fm_cpu_walk_head(fm_cpu_walk *walk, int64_t b, int64_t h);
void fm_cpu_walk_block(fm_cpu_walk *walk, int64_t q_first);
void fm_cpu_walk_elements(fm_cpu_walk *walk, fm_cpu_visitor *visit, void *user);

/* A valid row's sink, or -inf without one. The mod's values are then those of the row. */
double fm_cpu_walk_sink(fm_cpu_walk *walk, int row);

/* Where a row of the block lies in q, or in a tensor with q's rows. */
static inline int64_t fm_cpu_walk_offset(const fm_cpu_walk *walk, const fm_tensor *tensor,
                                         int row) {
  const fm_cpu_span *queries = &walk->sequence.queries;
  return fm_cpu_offset(tensor, queries->batch, walk->h, queries->first_row + walk->q_first + row);
}

#endif
