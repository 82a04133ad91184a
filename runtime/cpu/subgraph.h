/* A compact copy of the part of a graph that some roots use, for evaluation on the host. */
#ifndef FM_RUNTIME_CPU_SUBGRAPH_H
#define FM_RUNTIME_CPU_SUBGRAPH_H

#include "base/arena.h"
#include "base/fault.h"
#include "dsl/ir/graph.h"

typedef struct fm_subgraph {
  fm_graph graph; /* only its nodes, their count and the bodies are set */
  fm_id *ids;     /* 0, 1, 2 and so on, as fm_eval_nodes takes them */
  fm_id *roots;   /* in the order given; FM_NO_NODE stays so */
} fm_subgraph;

/* The arena owns the result. */
fm_status fm_subgraph_copy(const fm_graph *graph, const fm_id *roots, int root_count,
                           fm_arena *arena, fm_subgraph *copy, fm_fault *fault);

#endif
