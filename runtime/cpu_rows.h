/* The CPU back end's arithmetic: attention for one task, a block of one head's queries. */
#ifndef FM_RUNTIME_CPU_ROWS_H
#define FM_RUNTIME_CPU_ROWS_H

#include "runtime/cpu_mod.h"
#include "runtime/launch.h"

/* A task's queries share each block of keys, which is widened to double once. */
enum { FM_CPU_QUERIES = 64, FM_CPU_KEYS = 32 };

/* Rows of doubles, each padded with zeros to a whole number of vectors. */
typedef struct fm_cpu_block {
  double *data;
  int64_t width;
} fm_cpu_block;

/* One thread's working memory, whose size follows from the head dims alone. */
typedef struct fm_cpu_rows {
  const fm_job *job;
  fm_cpu_mod mod;
  int64_t task;
  fm_cpu_block q, k, v, out;
  bool widened[FM_CPU_KEYS];
  double top[FM_CPU_QUERIES];   /* each row's greatest logit so far */
  double total[FM_CPU_QUERIES]; /* and its sum of exp(logit - top) */
} fm_cpu_rows;

int64_t fm_cpu_task_count(const fm_shape *shape);

/* Gives false when out of memory. */
bool fm_cpu_rows_init(fm_cpu_rows *rows, const fm_job *job, const fm_cpu_schedule *schedule,
                      fm_arena *arena);

/* Writes the task's rows of out and lse. */
void fm_cpu_rows_run(fm_cpu_rows *rows, int64_t task);

#endif
