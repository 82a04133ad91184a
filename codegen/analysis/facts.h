/* The optimiser's graph, and what is known of each node: its dependence and its range. */
#ifndef FM_CODEGEN_ANALYSIS_FACTS_H
#define FM_CODEGEN_ANALYSIS_FACTS_H

#include "dsl/program.h"

#define FM_MAX_SUMMARIES 8

/* The inputs that passes add to those of the language. */
enum {
  FM_INPUT_DOT = FM_INPUT_COUNT,
  FM_INPUT_SCALE,
  FM_INPUT_DISTANCE, /* kv - q */
  FM_INPUT_KV_BASE,
  FM_INPUT_KV_STEP,
  FM_INPUT_DISTANCE_BASE,
  FM_INPUT_DISTANCE_STEP,
  FM_INPUT_REACH, /* of the score in a tile, to either side of zero */
  FM_INPUT_LIMIT,
  FM_INPUT_Q_FIRST,
  FM_INPUT_Q_LAST,
  FM_INPUT_KV_FIRST,
  FM_INPUT_KV_LAST,
  FM_INPUT_SUMMARY /* and up: see fm_summary_input */
};

typedef enum fm_side { FM_SIDE_ROW, FM_SIDE_COLUMN, FM_SIDE_COUNT } fm_side;

static inline int fm_summary_input(fm_side side, int slot, bool high) {
  return FM_INPUT_SUMMARY + ((int)side * FM_MAX_SUMMARIES + slot) * 2 + (high ? 1 : 0);
}

/* How often a value changes. */
typedef enum fm_level {
  FM_LEVEL_HEAD,
  FM_LEVEL_ROW,      /* with q alone */
  FM_LEVEL_COLUMN,   /* with kv alone */
  FM_LEVEL_DIAGONAL, /* with kv - q alone */
  FM_LEVEL_ELEMENT,
  FM_LEVEL_SCORE,
  FM_LEVEL_COUNT
} fm_level;

/* Inclusive. A float's range bounds its values other than NaN. */
typedef struct fm_range {
  fm_value low, high;
  bool may_be_nan;
  bool wraps; /* the operation itself may overflow 64 bits */
} fm_range;

typedef struct fm_facts {
  fm_level level;
  unsigned uses; /* FM_USES_BATCH, FM_USES_HEAD and FM_USES_TENSOR */
  fm_range range;
} fm_facts;

/* Every pass adds to one graph. Any failure is left in graph.status, and the functions below take
 * FM_NO_NODE, so that a pass need not check each step. */
typedef struct fm_work {
  const fm_program *program;
  fm_graph graph;
  fm_facts *facts;
  int fact_count, fact_capacity;
  fm_id summaries[FM_SIDE_COUNT][FM_MAX_SUMMARIES];
  int summary_counts[FM_SIDE_COUNT];
  bool finite_scores; /* ranges assume that the score is a number of any plausible size */
} fm_work;

/* Both give copies, which stay valid as the graph grows. */
fm_node fm_work_node(const fm_work *work, fm_id id);
fm_facts fm_work_facts(fm_work *work, fm_id id);

/* A zeroed array for the caller to free; NULL if this or anything before it has failed. */
void *fm_work_array(fm_work *work, int count, size_t element_size);

/* For each node so far, whether a root uses it. Roots may be FM_NO_NODE. The caller frees it. */
bool *fm_work_live(fm_work *work, const fm_id *roots, int root_count);

/* Likewise, whether the language has it rounded exactly: it feeds a comparison, a rounding or a
 * cast to int, and does not depend on the score. */
bool *fm_work_exact(fm_work *work, const fm_id *roots, int root_count);

/* The node with each operand replaced by map[operand]. */
fm_id fm_work_copy(fm_work *work, fm_node node, const fm_id *map);

void fm_work_free(fm_work *work);

/* The range of a node, from those of its operands. */
fm_range fm_range_of(const fm_work *work, const fm_node *node);

static inline bool fm_range_within(fm_range range, int64_t low, int64_t high) {
  return range.low.i >= low && range.high.i <= high;
}

static inline bool fm_range_is_narrow(fm_range range) {
  return fm_range_within(range, INT32_MIN, INT32_MAX);
}

/* An int that needs 64 bits. Its facts must have been worked out. */
static inline bool fm_work_is_wide(const fm_work *work, fm_id id) {
  return work->graph.nodes[id].type == FM_TYPE_INT && !fm_range_is_narrow(work->facts[id].range);
}

static inline bool fm_is_power_of_two(int64_t value) {
  return value > 0 && (value & (value - 1)) == 0;
}

/* Short forms of the graph's builders. */
static inline fm_id fm_op1(fm_work *work, fm_op op, fm_id a) {
  return fm_graph_unary(&work->graph, op, a);
}

static inline fm_id fm_op2(fm_work *work, fm_op op, fm_id a, fm_id b) {
  return fm_graph_binary(&work->graph, op, a, b);
}

static inline fm_id fm_int(fm_work *work, int64_t value) {
  return fm_graph_int(&work->graph, value);
}

static inline fm_id fm_float(fm_work *work, float value) {
  return fm_graph_float(&work->graph, value);
}

static inline fm_id fm_index(fm_work *work, int input) {
  return fm_graph_input(&work->graph, input, FM_TYPE_INT);
}

#endif
