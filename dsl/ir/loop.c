/* Lists the nodes that each loop works out again for every term. */
#include <stdlib.h>

#include "dsl/ir/graph.h"

/* Each listing searches the graph, so both the loops and their total size are bounded. */
enum { MOST_LOOPS = 1 << 13, MOST_ENTRIES = 4 * FM_MAX_NODES };

/* Leaves only the body marked: a node under an inner loop's counter is that loop's business. */
static int mark_body(const fm_graph *graph, const fm_node *loop, bool *marked) {
  int count = 0;
  marked[loop->operands[0]] = true;
  for (fm_id id = loop->operands[0]; id >= 0; id--) {
    if (!marked[id]) continue;
    const fm_node *node = &graph->nodes[id];
    bool varies = node->counters >> loop->index & 1U;
    for (int k = 0; varies && k < node->operand_count; k++) marked[node->operands[k]] = true;
    marked[id] = fm_node_depth(node) == loop->index;
    count += marked[id];
  }
  return count;
}

static fm_status append_body(fm_graph *graph, fm_node *loop, bool *marked) {
  int count = mark_body(graph, loop, marked);
  int size = graph->body_size + 1 + count;
  if (++graph->loop_count > MOST_LOOPS || size > MOST_ENTRIES) return FM_ERROR_LIMIT;
  fm_id *bodies = realloc(graph->bodies, (size_t)size * sizeof *bodies);
  if (!bodies) return FM_ERROR_MEMORY;
  graph->bodies = bodies;
  loop->body = graph->body_size;
  bodies[graph->body_size++] = count;
  for (fm_id id = 0; graph->body_size < size; id++) {
    if (marked[id]) bodies[graph->body_size++] = id;
  }
  return FM_OK;
}

fm_status fm_graph_list_body(fm_graph *graph, fm_node *loop) {
  bool *marked = calloc((size_t)loop->operands[0] + 1, sizeof *marked);
  fm_status status = marked ? append_body(graph, loop, marked) : FM_ERROR_MEMORY;
  free(marked);
  return status;
}
