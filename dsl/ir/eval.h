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

/* Any operation but a constant, an input, a parameter or a load. `type` is the first operand's,
 * and `operands` has room for two even where the operation takes one. */
fm_value fm_eval_op(fm_op op, fm_type type, const fm_value *operands);

/* Reads one element. Gives false, and a value of zero, when an index is out of range. */
bool fm_eval_load(const fm_tensor *tensor, const int64_t *indices, fm_value *value);

/* Sets values[id] for the listed nodes in turn; their operands' values must be there by then. A
 * caller lists what depends on each loop's variable apart, and so hoists the rest. */
void fm_eval_nodes(const fm_graph *graph, const fm_id *ids, int count,
                   const fm_environment *environment, fm_value *values);

#endif
