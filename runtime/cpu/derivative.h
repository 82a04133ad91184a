/* A mod's derivatives as the CPU back end runs them, and the sums for its learned tensors. */
#ifndef FM_RUNTIME_CPU_DERIVATIVE_H
#define FM_RUNTIME_CPU_DERIVATIVE_H

#include "codegen/autodiff/derivative.h"
#include "runtime/args/job.h"
#include "runtime/cpu/mod.h"

/* Shared by all threads. */
typedef struct fm_cpu_derivative {
  fm_program program; /* borrows all but its graph, which also holds the derivatives */
  fm_id dscore;       /* FM_NO_NODE where score_mod ignores the score, or is not defined */
  fm_param_grads of_score, of_sink;
  fm_id_list roots; /* dscore, and the nodes of each read */
  size_t *firsts;   /* by declaration: where its sums start */
  size_t sum_count; /* one for each element of a learned tensor */
} fm_cpu_derivative;

/* Free it whatever the result. */
fm_status fm_cpu_derivative_init(fm_cpu_derivative *derivative, const fm_program *program,
                                 const fm_job *job, fm_arena *arena, fm_fault *fault);

void fm_cpu_derivative_free(fm_cpu_derivative *derivative);

/* Adds gradient * derivative to the element that each load has just read. */
void fm_cpu_derivative_add(const fm_cpu_derivative *derivative, fm_param_grads reads,
                           fm_cpu_mod *mod, double gradient, double *sums);

/* Writes the job's learned gradients. */
void fm_cpu_derivative_store(const fm_cpu_derivative *derivative, const fm_job *job,
                             const double *sums);

#endif
