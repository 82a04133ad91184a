/* The CPU back end's backward pass for one task, a key head of one sequence. */
#ifndef FM_RUNTIME_CPU_BACKWARD_H
#define FM_RUNTIME_CPU_BACKWARD_H

#include "runtime/cpu/derivative.h"
#include "runtime/cpu/walk.h"

typedef struct fm_cpu_row_sum {
  double top, total;
} fm_cpu_row_sum;

/* One thread's. */
typedef struct fm_cpu_backward {
  fm_cpu_walk *walk;
  const fm_cpu_derivative *derivative;
  fm_cpu_block dout, dq, out; /* out holds one row */
  fm_cpu_block dk, dv;        /* for a whole sequence */
  double *learned;            /* the derivative's sums, over all of this thread's tasks */
  /* A weight is exp(logit - top) / total. Unless the lse is huge, it is the top. */
  fm_cpu_row_sum sums[FM_CPU_QUERIES];
  double baseline[FM_CPU_QUERIES]; /* dout . out - dlse */
} fm_cpu_backward;

int64_t fm_cpu_backward_tasks(const fm_shape *shape);

/* Roughly what each thread allocates. */
double fm_cpu_backward_bytes(const fm_job *job, const fm_cpu_derivative *derivative);

/* Gives false when out of memory. */
bool fm_cpu_backward_init(fm_cpu_backward *pass, fm_cpu_walk *walk,
                          const fm_cpu_derivative *derivative, fm_arena *arena);

/* Zeroes dq, dk and dv, since tasks write only valid rows. */
void fm_cpu_backward_clear(const fm_gradients *gradients);

void fm_cpu_backward_run(fm_cpu_backward *pass);

#endif
