/* A mod and a call on it in host memory, as the options describe them. Failures are reported. */
#ifndef FM_CLI_DATA_PROBLEM_H
#define FM_CLI_DATA_PROBLEM_H

#include "cli/data/gradients.h"

typedef struct problem {
  fm_mod *mod;
  bool on_cpu;    /* no GPU kernel gets the call as it is laid out here */
  bool is_latent; /* v and v_scale share the memory of k and k_scale */
  shape shape;
  fm_call call;
  fm_binding *bindings;
  fm_tensor *tensors;     /* parallel to the bindings */
  gradient_set gradients; /* empty without a backward pass */
} problem;

/* How many of q, k and v have memory of their own. */
static inline int problem_input_count(const problem *of) { return of->is_latent ? 2 : 3; }

/* For command.misuse. */
const char *problem_misuse(const options *given);
const char *training_misuse(const options *given);

/* Completes a zeroed problem that has been given its mod and on_cpu. Leaves out and lse absent, and
 * under --shape gives q, k and v sizes but no data yet. Free the problem either way. */
bool problem_describe(const options *given, problem *made);

/* The same, with data in q, k and v. */
bool problem_load(const options *given, problem *made);

/* The tiles and pairs that its mask keeps: an estimate where that is slow, unless under --exact. */
bool problem_count(const options *given, const problem *counted, const fm_kernel_desc *desc,
                   fm_analysis *found);

/* Gives a call new outputs, with out in this dtype, and max_scores if that has a rank. The problem
 * frees those of its own call. */
bool outputs_create(const fm_mod *mod, fm_call *call, fm_dtype dtype);
void outputs_free(fm_call *call);

/* Gives the call new outputs in float32, and fills them. */
bool compute_on_cpu(fm_mod *mod, fm_call *call);

void problem_free(problem *made);

/* The options' kernel, for a command that needs no GPU: sm_90 where nothing else says which. */
fm_kernel_desc kernel_for_any_machine(const options *given);

#endif
