/* The two programs that token order derives from a mod. */
#ifndef FM_CODEGEN_ORDER_REWRITE_H
#define FM_CODEGEN_ORDER_REWRITE_H

#include "dsl/program.h"
#include "templates/abi/order_arguments.h"

typedef struct fm_rewritten {
  fm_program program; /* owns only its graph and its declarations, and has no formulas */
  /* Bools of one token, or FM_NO_NODE: it keeps, or is kept by, every token of the other side. */
  fm_id globals[FM_ORDER_SIDES];
} fm_rewritten;

/* Both leave a failure in program.graph.status. */

/* The mod over slots: it reads q and kv from two more tensors. `globals` are still of tokens. */
void fm_rewrite_over_slots(const fm_program *program, fm_rewritten *rewritten);

/* The mask as it is where no token is global. It only guides the choice of an order, so it need
 * not be exact. */
void fm_rewrite_without_globals(const fm_program *program, fm_rewritten *rewritten);

void fm_rewritten_free(fm_rewritten *rewritten);

#endif
