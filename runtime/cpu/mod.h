/* A mod as the CPU back end runs it, watching for reads that are out of range. */
#ifndef FM_RUNTIME_CPU_MOD_H
#define FM_RUNTIME_CPU_MOD_H

#include "dsl/program.h"
#include "runtime/cpu/stages.h"

/* Shared by all threads. */
typedef struct fm_cpu_schedule {
  const fm_program *program;
  const fm_bound *bound;
  fm_stages stages; /* the mask is the first root */
} fm_cpu_schedule;

/* The first read of one tensor that was out of range and mattered. */
typedef struct fm_cpu_miss {
  bool found;
  int64_t task; /* orders the finds of different threads */
  int64_t indices[FM_MAX_RANK];
} fm_cpu_miss;

/* One thread's. */
typedef struct fm_cpu_mod {
  const fm_cpu_schedule *schedule;
  fm_value inputs[FM_INPUT_COUNT];
  fm_environment environment;
  fm_value *values;       /* by node */
  bool *tainted, *needed; /* by node; scratch for fm_cpu_mod_watch */
  fm_cpu_miss *misses;    /* by declaration */
} fm_cpu_mod;

/* These give false when out of memory. */
bool fm_cpu_schedule_init(fm_cpu_schedule *schedule, const fm_program *program,
                          const fm_bound *bound, fm_id_list more_roots, fm_arena *arena);
bool fm_cpu_mod_init(fm_cpu_mod *mod, const fm_cpu_schedule *schedule, fm_arena *arena);

void fm_cpu_mod_run(fm_cpu_mod *mod, fm_stage stage);

/* Records the reads out of range that decided the root's present value. A read in a branch not
 * taken, or beside an `and` or `or` that the other operand settles, decides nothing. */
void fm_cpu_mod_watch(fm_cpu_mod *mod, fm_id root, int64_t task);

#endif
