/* Reverse-mode differentiation, as new nodes of the same graph. */
#ifndef FM_CODEGEN_AUTODIFF_DERIVATIVE_H
#define FM_CODEGEN_AUTODIFF_DERIVATIVE_H

#include "dsl/ir/graph.h"

/* One read of a learned tensor, and the derivative of an entry point with respect to it. */
typedef struct fm_param_grad {
  fm_id load, derivative;
  /* A read in a loop stands for this many, which FM_INPUT_TERM counts. `derivative` is then that by
   * the loop's result, and `factor` takes it on to the read. Both are FM_NO_NODE outside a loop. */
  fm_id terms, factor;
  int tensor; /* its place among the learned tensors, in the order declared */
} fm_param_grad;

/* Zeroed, it is empty. Free `items`. */
typedef struct fm_param_grads {
  fm_param_grad *items;
  int count;
} fm_param_grads;

/* Gives d root / d score, or FM_NO_NODE where that is always zero, and appends the reads of the
 * declarations that `learned` flags. A branch that a select, min or max does not take adds exactly
 * zero, even where its own derivative is NaN or infinite. Ties and kinks follow PyTorch. A failure
 * sets graph->status. */
fm_id fm_derive(fm_graph *graph, fm_id root, const bool *learned, fm_param_grads *reads);

#endif
