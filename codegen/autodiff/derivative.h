/* Reverse-mode differentiation, as new nodes of the same graph. */
#ifndef FM_CODEGEN_AUTODIFF_DERIVATIVE_H
#define FM_CODEGEN_AUTODIFF_DERIVATIVE_H

#include "dsl/ir/graph.h"

/* Sets adjoints[id], for each id up to the float `root`, to a node that holds seed * d root / d id,
 * or to FM_NO_NODE where that is always zero or the node is a constant. The new nodes reuse the
 * forward ones. A branch that a select, min or max does not take adds exactly zero, even where its
 * own derivative is NaN or infinite. Ties and kinks follow PyTorch. A failure sets graph->status.
 */
void fm_derive(fm_graph *graph, fm_id root, fm_id seed, fm_id *adjoints);

#endif
