/* Evaluates a mod on the host, with each node in the outermost loop that can hold it. */
#ifndef FM_RUNTIME_CPU_STAGES_H
#define FM_RUNTIME_CPU_STAGES_H

#include "base/arena.h"
#include "dsl/ir/eval.h"

typedef enum fm_stage {
  FM_STAGE_HEAD = 0,
  FM_STAGE_ROW = 1,    /* needs q */
  FM_STAGE_COLUMN = 2, /* needs kv */
  FM_STAGE_ELEMENT = FM_STAGE_ROW | FM_STAGE_COLUMN,
  FM_STAGE_KEPT, /* needs kv or the score, and the first root does not need it */
  FM_STAGE_TERM, /* needs FM_INPUT_TERM */
  FM_STAGE_COUNT
} fm_stage;

/* Which of q and kv a node needs. The score needs both. */
static inline fm_stage fm_stage_of(const fm_node *node) {
  if (node->uses >> FM_INPUT_SCORE & 1U) return FM_STAGE_ELEMENT;
  return (node->uses >> FM_INPUT_Q & 1U ? FM_STAGE_ROW : FM_STAGE_HEAD) |
         (node->uses >> FM_INPUT_KV & 1U ? FM_STAGE_COLUMN : FM_STAGE_HEAD);
}

typedef struct fm_stages {
  const fm_graph *graph;
  fm_id_list nodes[FM_STAGE_COUNT];

  bool uses_batch, uses_head;
} fm_stages;

/* Sorts the nodes that the roots need. A root may be FM_NO_NODE. Gives false when out of memory. */
bool fm_stages_init(fm_stages *stages, const fm_graph *graph, const fm_id *roots, int root_count,
                    fm_arena *arena);

/* Sets the values of one stage's nodes, from those of the stages that it depends on. */
static inline void fm_stages_run(const fm_stages *stages, fm_stage stage,
                                 const fm_environment *environment, fm_value *values) {
  fm_eval_nodes(stages->graph, stages->nodes[stage].ids, stages->nodes[stage].count, environment,
                values);
}

#endif
