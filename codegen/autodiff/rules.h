/* The derivative of each operation. */
#ifndef FM_CODEGEN_AUTODIFF_RULES_H
#define FM_CODEGEN_AUTODIFF_RULES_H

#include "dsl/ir/graph.h"

/* A derivative that counts only where its guard holds. The guard is applied as late as can be,
 * after the factors that may be NaN where it fails. A value of FM_NO_NODE is always zero. */
typedef struct fm_flow {
  fm_id value, guard;
} fm_flow;

/* What operand k receives from y, whose node this is. */
fm_flow fm_flow_through(fm_graph *graph, const fm_node *node, int k, fm_id y, fm_flow in);

fm_flow fm_flow_join(fm_graph *graph, fm_flow a, fm_flow b);

/* The value with its guard applied. */
fm_id fm_flow_settle(fm_graph *graph, fm_flow in);

#endif
