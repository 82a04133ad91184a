/* The program that a backward kernel runs: a mod and its derivatives, with the axes swapped.
 *
 * A backward kernel's rows are keys and its columns queries. In this program q and Q_LEN stand for
 * the mod's kv and KV_LEN, and the reverse, so that every pass and template serves both kernels. */
#ifndef FM_CODEGEN_AUTODIFF_BACKWARD_H
#define FM_CODEGEN_AUTODIFF_BACKWARD_H

#include "codegen/autodiff/derivative.h"
#include "dsl/program.h"

typedef struct fm_backward {
  fm_program program;         /* owns only its graph; it always has a score */
  fm_id dscore;               /* d score_mod / d score */
  fm_param_grad *param_grads; /* score_mod's, then sink_mod's */
  int score_param_grads, sink_param_grads;
} fm_backward;

/* `learned` has a flag for each declaration. A failure is left in program.graph.status. */
void fm_backward_derive(const fm_program *program, const bool *learned, fm_backward *backward);

void fm_backward_free(fm_backward *backward);

#endif
