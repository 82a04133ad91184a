#include "runtime/launch/launch_graph.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { LARGEST_ARGUMENT_BYTES = 4096 };

/* Launches of one graph wait for each other, so it belongs for good to the first stream to ask. */
typedef struct stream_graph {
  atomic_ullong owner; /* the stream's id plus one, or 0 */
  atomic_bool in_use;  /* between a thread's first new argument and its launch */
  void *graph, *executable, *nodes[FM_CHAIN_STEPS];
} stream_graph;

struct fm_chain {
  const fm_driver *driver;
  stream_graph graphs[FM_CHAIN_STREAMS];
};

static fm_cu_kernel_node node_of(const fm_step *step) {
  return (fm_cu_kernel_node){.function = step->function,
                             .grid = {(unsigned)step->grid.blocks, 1, 1},
                             .block = {(unsigned)step->grid.threads, 1, 1},
                             .shared_bytes = (unsigned)step->grid.shared_bytes,
                             .arguments = (void **)step->arguments};
}

static bool add_node(const fm_driver *driver, void *function, int index, stream_graph *made) {
  static char blank[LARGEST_ARGUMENT_BYTES];
  static const fm_cu_edge overlap = {.from_port = FM_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                     .type = FM_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  fm_step placeholder = {function, {1, 1, 0}, {blank, blank, blank}};
  fm_cu_kernel_node node = node_of(&placeholder);
  void **added = &made->nodes[index];
  if (driver->cuGraphAddKernelNode_v2(added, made->graph, NULL, 0, &node)) return false;
  return !index || !driver->cuGraphAddDependencies_v2(made->graph, added - 1, added, &overlap, 1);
}

static bool make_graph(const fm_driver *driver, void *const *functions, stream_graph *made) {
  void *graph = NULL, *executable = NULL;
  if (driver->cuGraphCreate(&graph, 0)) return false;
  made->graph = graph;
  for (int i = 0, count = 0; i < FM_CHAIN_STEPS; i++) {
    if (functions[i] && !add_node(driver, functions[i], count++, made)) return false;
  }
  if (driver->cuGraphInstantiateWithFlags(&executable, graph, 0)) return false;
  made->executable = executable;
  return true;
}

static bool is_worth_chaining(const fm_driver *driver, int arch, void *const *functions) {
  const char *refused = getenv("FLASHMOD_NO_GRAPHS");
  int count = 0;
  for (int i = 0; i < FM_CHAIN_STEPS; i++) count += functions[i] != NULL;
  return count > 1 && fm_arch_overlaps(arch) && driver->can_chain && !(refused && refused[0]);
}

fm_chain *fm_chain_create(const fm_driver *driver, int arch,
                          void *const functions[FM_CHAIN_STEPS]) {
  fm_chain *chain = is_worth_chaining(driver, arch, functions) ? calloc(1, sizeof *chain) : NULL;
  if (!chain) return NULL;
  chain->driver = driver;
  for (int i = 0; i < FM_CHAIN_STREAMS; i++) {
    if (make_graph(driver, functions, &chain->graphs[i])) continue;
    fm_chain_free(chain, true);
    return NULL;
  }
  return chain;
}

void fm_chain_free(fm_chain *chain, bool in_its_context) {
  for (int i = 0; chain && in_its_context && i < FM_CHAIN_STREAMS; i++) {
    const stream_graph *made = &chain->graphs[i];
    if (made->executable) (void)chain->driver->cuGraphExecDestroy(made->executable);
    if (made->graph) (void)chain->driver->cuGraphDestroy(made->graph);
  }
  free(chain);
}

/* A graph would run outside the multiprocessors that a green context keeps its streams to. */
static bool may_own_graph(const fm_driver *driver, void *stream) {
  void *green_context = NULL;
  return !driver->cuStreamGetGreenCtx(stream, &green_context) && !green_context;
}

static stream_graph *graph_of_stream(fm_chain *chain, void *stream) {
  const fm_driver *driver = chain->driver;
  unsigned long long id = 0;
  /* A capture takes kernels but no graph, and asking for the id would spoil it. */
  if (fm_may_be_capturing(driver, stream)) return NULL;
  if (driver->cuStreamGetId(stream, &id)) return NULL;
  for (int i = 0; i < FM_CHAIN_STREAMS; i++) {
    stream_graph *graph = &chain->graphs[i];
    unsigned long long owner = atomic_load(&graph->owner);
    if (!owner && !may_own_graph(driver, stream)) return NULL;
    if (!owner && atomic_compare_exchange_strong(&graph->owner, &owner, id + 1)) return graph;
    if (owner == id + 1) return graph;
  }
  return NULL;
}

/* Launches that are already enqueued keep their arguments. */
static fm_status launch_graph(const fm_driver *driver, const stream_graph *graph,
                              const fm_step *steps, int count, void *stream, fm_fault *fault) {
  for (int i = 0; i < count; i++) {
    fm_cu_kernel_node node = node_of(&steps[i]);
    FM_TRY(FM_CU(driver, fault, cuGraphExecKernelNodeSetParams_v2, graph->executable,
                 graph->nodes[i], &node));
  }
  return FM_CU(driver, fault, cuGraphLaunch, graph->executable, stream);
}

fm_status fm_enqueue_steps(const fm_driver *driver, int arch, fm_chain *chain, const fm_step *steps,
                           int count, void *stream, fm_fault *fault) {
  stream_graph *graph = chain ? graph_of_stream(chain, stream) : NULL;
  if (graph && !atomic_exchange(&graph->in_use, true)) {
    fm_status status = launch_graph(driver, graph, steps, count, stream, fault);
    atomic_store_explicit(&graph->in_use, false, memory_order_release);
    return status;
  }
  for (int i = 0; i < count; i++) FM_TRY(fm_enqueue_step(driver, arch, &steps[i], stream, fault));
  return FM_OK;
}
