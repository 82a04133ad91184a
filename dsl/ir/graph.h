/* The typed expression graph. Equal nodes are shared, and a node's operands precede it. */
#ifndef FM_DSL_IR_GRAPH_H
#define FM_DSL_IR_GRAPH_H

#include <stdbool.h>
#include <stdint.h>

#include "base/hash.h"
#include "flashmod.h"

typedef enum fm_type { FM_TYPE_BOOL, FM_TYPE_INT, FM_TYPE_FLOAT } fm_type;

/* Each pass's rules are a switch over fm_op with no default, so that an operation cannot be added
 * without them. */
#pragma GCC diagnostic error "-Wswitch"

/* Conversions are explicit: the operands of arithmetic and of a comparison share one type.
 * Bundles are found by a hash of these numbers, so a new operation goes last. */
typedef enum fm_op {
  FM_OP_CONSTANT,
  FM_OP_INPUT,     /* index is an fm_input, or FM_INPUT_COUNT and up for a pass's own inputs */
  FM_OP_PARAMETER, /* index is the declaration */
  FM_OP_LOAD,      /* index is the declaration; one int operand for each dimension */

  FM_OP_TO_INT,   /* from bool or float */
  FM_OP_TO_FLOAT, /* from int */

  /* Int or float */
  FM_OP_NEG,
  FM_OP_ABS,
  FM_OP_SIGN,
  FM_OP_ADD,
  FM_OP_SUB,
  FM_OP_MUL,
  FM_OP_FLOOR_DIV,
  FM_OP_MOD,
  FM_OP_MIN,
  FM_OP_MAX,
  FM_OP_LT, /* > and >= swap their operands */
  FM_OP_LE,
  FM_OP_EQ, /* != is NOT of this */

  /* Bool (logical) or int (bitwise) */
  FM_OP_NOT,
  FM_OP_AND,
  FM_OP_OR,
  FM_OP_XOR,

  /* Int */
  FM_OP_SHL,
  FM_OP_SHR,

  /* Float */
  FM_OP_DIV,
  FM_OP_POW, /* a power of ints is a chain of MULs */
  FM_OP_FLOOR,
  FM_OP_CEIL,
  FM_OP_ROUND,
  FM_OP_EXP,
  FM_OP_EXP2,
  FM_OP_LOG,
  FM_OP_LOG2,
  FM_OP_LOG1P,
  FM_OP_SQRT,
  FM_OP_RSQRT,
  FM_OP_TANH,
  FM_OP_SIGMOID,
  FM_OP_SIN,
  FM_OP_COS,
  FM_OP_ERF,

  FM_OP_SELECT, /* condition, then, otherwise; any type */
  FM_OP_SIZE,   /* index is the declaration, and value.i the dimension */
  FM_OP_LOOKUP, /* of value.table, at an int that is treated as a tensor's index is */
  /* As a load, but the last operand is a value to find in that row of the tensor. They give its
   * place before, and after, any elements that equal it. */
  FM_OP_SEARCH_LEFT,
  FM_OP_SEARCH_RIGHT,
  FM_OP_BIT_LENGTH, /* of an int, and 0 for a negative one */
  FM_OP_ATAN,
  FM_OP_ATAN2,
  FM_OP_DETACH, /* its float, with no derivative */

  /* Loops. Their index is a depth: the number of loops around them in the source. */
  FM_OP_COUNTER, /* counts the terms of the loop at its depth from 0, and stays below value.i */
  FM_OP_SUM,     /* term, count: the ints or floats added in order */
  FM_OP_ANY,     /* term, count */

  FM_OP_COUNT
} fm_op;

/* The index of a float MIN or MAX: which of two equal operands gets the gradient. PyTorch's
 * maximum, clamp and relu all differ in this. */
enum { FM_TIE_SHARED, FM_TIE_FIRST, FM_TIE_SECOND };

typedef enum fm_input {
  FM_INPUT_SCORE, /* the only float */
  FM_INPUT_B,
  FM_INPUT_H,
  FM_INPUT_Q,
  FM_INPUT_KV,
  FM_INPUT_BATCH,
  FM_INPUT_HEADS,
  FM_INPUT_KV_HEADS,
  FM_INPUT_Q_LEN,
  FM_INPUT_KV_LEN,
  FM_INPUT_HEAD_DIM,
  FM_INPUT_Q_OFFSET,  /* the position of the sequence's first query in this call */
  FM_INPUT_KV_OFFSET, /* what Q_OFFSET becomes where the axes are swapped */
  FM_INPUT_TERM,      /* counts a loop's terms, while the gradients of the reads in it are found */
  FM_INPUT_COUNT
} fm_input;

/* What a node depends on: 1 << input for each fm_input, and these. */
enum {
  FM_USES_BATCH = 1 << FM_INPUT_B,
  FM_USES_HEAD = 1 << FM_INPUT_H,
  FM_USES_PARAMETER = 1 << FM_INPUT_COUNT,
  FM_USES_TENSOR = 2 << FM_INPUT_COUNT, /* its elements */
  FM_USES_SIZE = 4 << FM_INPUT_COUNT,
  FM_USES_LOOP = 8 << FM_INPUT_COUNT
};

typedef union fm_value {
  int64_t i; /* an int, or a bool as 0 or 1 */
  float f;
  const struct fm_table *table;
} fm_value;

/* A list of constants. The program's arena owns it. */
typedef struct fm_table {
  const struct fm_table *older;
  fm_hash hash; /* of the values */
  int count;
  fm_value values[];
} fm_table;

typedef int32_t fm_id;
#define FM_NO_NODE (-1)

typedef struct fm_id_list {
  const fm_id *ids;
  int count;
} fm_id_list;

typedef struct fm_node {
  fm_op op;
  fm_type type;
  int index;
  int operand_count;
  fm_id operands[FM_MAX_RANK];
  fm_value value; /* of a constant, unless fm_op says otherwise */
  /* The graph sets the rest. */
  unsigned uses;     /* FM_USES_* */
  unsigned counters; /* a bit for the depth of each loop whose counter it varies with */
  int body;          /* of a loop: see fm_graph_body */
} fm_node;

#define FM_MAX_NODES (1 << 18)

/* A zeroed graph is empty and ready. Adding a node may move `nodes`. */
typedef struct fm_graph {
  fm_node *nodes;
  int count, capacity;
  fm_id *table; /* open addressing over the nodes, for sharing */
  int table_size;
  fm_id *bodies; /* for each loop, a count and then that many ids */
  int body_size, loop_count;
  fm_status status; /* sticky: FM_ERROR_MEMORY, or FM_ERROR_LIMIT past FM_MAX_NODES */
} fm_graph;

/* Builders fold constants and apply only identities that keep every bit of the result. They return
 * FM_NO_NODE on failure and when given it, so a pass checks graph->status once, at its end. */
fm_id fm_graph_add(fm_graph *graph, fm_node node); /* with its type already set */
fm_id fm_graph_bool(fm_graph *graph, bool value);
fm_id fm_graph_int(fm_graph *graph, int64_t value);
fm_id fm_graph_float(fm_graph *graph, float value);
fm_id fm_graph_input(fm_graph *graph, int input, fm_type type);
fm_id fm_graph_unary(fm_graph *graph, fm_op op, fm_id a);
fm_id fm_graph_binary(fm_graph *graph, fm_op op, fm_id a, fm_id b);
fm_id fm_graph_select(fm_graph *graph, fm_id condition, fm_id then, fm_id otherwise);

/* `count` is an int from 0 to FM_MAX_LENGTH. The loop is an ANY of bools, or else a SUM. */
fm_id fm_graph_counter(fm_graph *graph, int depth, fm_id count);
fm_id fm_graph_loop(fm_graph *graph, int depth, fm_id term, fm_id count);

static inline bool fm_op_is_loop(fm_op op) { return op == FM_OP_SUM || op == FM_OP_ANY; }

static inline bool fm_op_is_search(fm_op op) {
  return op == FM_OP_SEARCH_LEFT || op == FM_OP_SEARCH_RIGHT;
}

/* Whether a node's index is a declaration. */
static inline bool fm_op_is_bound(fm_op op) {
  return op == FM_OP_PARAMETER || op == FM_OP_LOAD || op == FM_OP_SIZE || fm_op_is_search(op);
}

/* That of the innermost loop that must work the node out, or -1 if none need. */
static inline int fm_node_depth(const fm_node *node) {
  return node->counters ? 31 - __builtin_clz(node->counters) : -1;
}

/* The nodes of the loop's own depth that its term needs, in order. Adding a loop may move them. */
static inline fm_id_list fm_graph_body(const fm_graph *graph, const fm_node *loop) {
  return (fm_id_list){graph->bodies + loop->body + 1, graph->bodies[loop->body]};
}

/* loop.c: sets loop->body, for fm_graph_intern. */
fm_status fm_graph_list_body(fm_graph *graph, fm_node *loop);

/* Also sets live[id] for everything that an already live node uses. */
void fm_graph_mark_operands(const fm_graph *graph, bool *live);

const char *fm_op_name(fm_op op);

/* 0 for a leaf, and for a load or a search, whose node has its own count. */
int fm_op_arity(fm_op op);

/* Builders order such an operation's operands: a constant last, and otherwise by id. */
bool fm_op_commutes(fm_op op);

/* Shares or appends the node as it stands. The builders end here. */
fm_id fm_graph_intern(fm_graph *graph, const fm_node *node);

void fm_graph_free(fm_graph *graph);

#endif
