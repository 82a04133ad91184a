/* The CPU back end's forward pass for one task, a block of one head's queries. */
#ifndef FM_RUNTIME_CPU_FORWARD_H
#define FM_RUNTIME_CPU_FORWARD_H

#include "runtime/cpu/walk.h"

/* One thread's. */
typedef struct fm_cpu_forward {
  fm_cpu_walk *walk;
  fm_cpu_block out;
  double top[FM_CPU_QUERIES];   /* each row's greatest logit so far */
  double total[FM_CPU_QUERIES]; /* and its sum of exp(logit - top) */
} fm_cpu_forward;

int64_t fm_cpu_forward_tasks(const fm_shape *shape);

/* Gives false when out of memory. */
bool fm_cpu_forward_init(fm_cpu_forward *pass, fm_cpu_walk *walk, fm_arena *arena);

/* Writes the rows of out and lse of the walk's task. */
void fm_cpu_forward_run(fm_cpu_forward *pass);

/* For FM_CALL_FILL_GAPS. */
void fm_cpu_fill_gaps(const fm_job *job);

#endif
