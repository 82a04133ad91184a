/* The meaning of each operation: the reference for folding, the CPU back end and emitted code. */
#ifndef FM_DSL_IR_EVAL_H
#define FM_DSL_IR_EVAL_H

#include "dsl/ir/graph.h"

/* What a launch binds to one declaration. */
typedef struct fm_bound {
  fm_value value;          /* of a parameter */
  const fm_tensor *tensor; /* in host memory; where this is NULL, every read gives zero */
  bool is_known_short;     /* the caller has heard that reads pass its size */
} fm_bound;

typedef struct fm_environment {
  const fm_value *inputs; /* by input index */
  const fm_bound *bound;  /* by declaration */
  bool *strayed;          /* optional, by declaration: set by a read that is out of range */
} fm_environment;

/* Any operation that needs only its operands. `type` is the first operand's,
 * and `operands` has room for two even where the operation takes one. */
fm_value fm_eval_op(fm_op op, fm_type type, const fm_value *operands);

fm_value fm_eval_lookup(const fm_table *table, int64_t index);

/* A load or a search. Gives false, and a result of zero, when an index is out of range. */
bool fm_eval_read(const fm_graph *graph, const fm_node *node, const fm_tensor *tensor,
                  const fm_value *values, fm_value *result);

/* Any node but a counter, from the values of its operands. */
fm_value fm_eval_node(const fm_graph *graph, const fm_node *node, const fm_environment *environment,
                      fm_value *values);

/* A loop's result with one more term. It starts as zero. */
static inline fm_value fm_eval_add_term(const fm_node *loop, fm_value so_far, fm_value term) {
  if (loop->op == FM_OP_ANY) return (fm_value){.i = so_far.i | term.i};
  return fm_eval_op(FM_OP_ADD, loop->type, (fm_value[]){so_far, term});
}

/* Sets the values of a loop's body, for one of its terms. */
void fm_eval_term(const fm_graph *graph, const fm_node *loop, int64_t term,
                  const fm_environment *environment, fm_value *values);

/* Sets values[id] for the listed nodes in turn; their operands' values must be there by then. A
 * node that varies with a counter is left to its loop. */
void fm_eval_nodes(const fm_graph *graph, const fm_id *ids, int count,
                   const fm_environment *environment, fm_value *values);

/* About how many nodes that takes. A loop is taken to be as long as `values` last had it. */
uint64_t fm_eval_work(const fm_graph *graph, const fm_id *ids, int count, const fm_value *values);

#endif
