/* The CPU back end: the reference for every kernel, with float64 sums and softmax. */
#ifndef FM_RUNTIME_CPU_CPU_H
#define FM_RUNTIME_CPU_CPU_H

#include "dsl/ir/eval.h"
#include "dsl/program.h"
#include "runtime/args/job.h"
#include "runtime/args/validate_append.h"

/* Computes a validated call whose tensors are in host memory. `bound` has one entry for each
 * declaration, with defaults resolved. Warnings arrive on the calling thread. */
fm_status fm_cpu_attention(const fm_program *program, const fm_job *job, const fm_bound *bound,
                           fm_fault *fault);

/* Takes a validated descriptor. */
void fm_cpu_merge(const fm_merge_desc *desc);

void fm_cpu_append(const fm_append_job *job);

#endif
