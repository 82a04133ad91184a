#include "runtime/launch/launch_graph.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { LARGEST_ARGUMENT_BYTES = 4096 };

/* Launches of one graph wait for each other, so it belongs for good to the first stream to ask. */
typedef struct stream_graph {
  atomic_ullong owner; /* the stream's id plus one, or 0 */
  atomic_bool in_use;  /* between a thread's first new argument and its launch */
  void *graph, *executable, *nodes[FM_GRAPH_KERNELS];
} stream_graph;

struct fm_launch_graph {
  const fm_driver *driver;
  stream_graph streams[FM_GRAPH_STREAMS];
};

static fm_cu_kernel_node node_of(const fm_kernel_launch *launch) {
  return (fm_cu_kernel_node){.function = launch->function,
                             .grid = {(unsigned)launch->grid.blocks, 1, 1},
                             .block = {(unsigned)launch->grid.threads, 1, 1},
                             .shared_bytes = (unsigned)launch->grid.shared_bytes,
                             .arguments = (void **)launch->arguments};
}

static bool add_node(const fm_driver *driver, void *function, int index, stream_graph *made) {
  static char blank[LARGEST_ARGUMENT_BYTES];
  static const fm_cu_edge overlap = {.from_port = FM_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                     .type = FM_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  fm_kernel_launch placeholder = {function, {1, 1, 0}, {blank, blank, blank}};
  fm_cu_kernel_node node = node_of(&placeholder);
  void **added = &made->nodes[index];
  if (driver->cuGraphAddKernelNode_v2(added, made->graph, NULL, 0, &node)) return false;
  return !index || !driver->cuGraphAddDependencies_v2(made->graph, added - 1, added, &overlap, 1);
}

static bool make_graph(const fm_driver *driver, void *const *functions, stream_graph *made) {
  void *graph = NULL, *executable = NULL;
  if (driver->cuGraphCreate(&graph, 0)) return false;
  made->graph = graph;
  for (int i = 0, count = 0; i < FM_GRAPH_KERNELS; i++) {
    if (functions[i] && !add_node(driver, functions[i], count++, made)) return false;
  }
  if (driver->cuGraphInstantiateWithFlags(&executable, graph, 0)) return false;
  made->executable = executable;
  return true;
}

static bool is_worth_a_graph(const fm_driver *driver, int arch, void *const *functions) {
  const char *refused = getenv("FLASHMOD_NO_GRAPHS");
  int count = 0;
  for (int i = 0; i < FM_GRAPH_KERNELS; i++) count += functions[i] != NULL;
  return count > 1 && fm_arch_overlaps(arch) && driver->can_launch_graphs &&
         !(refused && refused[0]);
}

fm_launch_graph *fm_launch_graph_create(const fm_driver *driver, int arch,
                                        void *const functions[FM_GRAPH_KERNELS]) {
  fm_launch_graph *graphs =
      is_worth_a_graph(driver, arch, functions) ? calloc(1, sizeof *graphs) : NULL;
  if (!graphs) return NULL;
  graphs->driver = driver;
  for (int i = 0; i < FM_GRAPH_STREAMS; i++) {
    if (make_graph(driver, functions, &graphs->streams[i])) continue;
    fm_launch_graph_free(graphs, true);
    return NULL;
  }
  return graphs;
}

void fm_launch_graph_free(fm_launch_graph *graphs, bool in_its_context) {
  for (int i = 0; graphs && in_its_context && i < FM_GRAPH_STREAMS; i++) {
    const stream_graph *made = &graphs->streams[i];
    if (made->executable) (void)graphs->driver->cuGraphExecDestroy(made->executable);
    if (made->graph) (void)graphs->driver->cuGraphDestroy(made->graph);
  }
  free(graphs);
}

/* A graph would run outside the multiprocessors that a green context keeps its streams to. */
static bool may_own_graph(const fm_driver *driver, void *stream) {
  void *green_context = NULL;
  return !driver->cuStreamGetGreenCtx(stream, &green_context) && !green_context;
}

static stream_graph *graph_of_stream(fm_launch_graph *graphs, void *stream) {
  const fm_driver *driver = graphs->driver;
  unsigned long long id = 0;
  /* A capture takes kernels but no graph, and asking for the id would spoil it. */
  if (fm_may_be_capturing(driver, stream)) return NULL;
  if (driver->cuStreamGetId(stream, &id)) return NULL;
  for (int i = 0; i < FM_GRAPH_STREAMS; i++) {
    stream_graph *graph = &graphs->streams[i];
    unsigned long long owner = atomic_load(&graph->owner);
    if (!owner && !may_own_graph(driver, stream)) return NULL;
    if (!owner && atomic_compare_exchange_strong(&graph->owner, &owner, id + 1)) return graph;
    if (owner == id + 1) return graph;
  }
  return NULL;
}

/* Launches that are already enqueued keep their arguments. */
static fm_status launch_graph(const fm_driver *driver, const stream_graph *graph,
                              const fm_kernel_launch *launches, int count, void *stream,
                              fm_fault *fault) {
  for (int i = 0; i < count; i++) {
    fm_cu_kernel_node node = node_of(&launches[i]);
    FM_TRY(FM_CU(driver, fault, cuGraphExecKernelNodeSetParams_v2, graph->executable,
                 graph->nodes[i], &node));
  }
  return FM_CU(driver, fault, cuGraphLaunch, graph->executable, stream);
}

fm_status fm_enqueue_kernels(const fm_driver *driver, int arch, fm_launch_graph *graphs,
                             const fm_kernel_launch *launches, int count, void *stream,
                             fm_fault *fault) {
  stream_graph *graph = graphs ? graph_of_stream(graphs, stream) : NULL;
  if (graph && !atomic_exchange(&graph->in_use, true)) {
    fm_status status = launch_graph(driver, graph, launches, count, stream, fault);
    atomic_store_explicit(&graph->in_use, false, memory_order_release);
    return status;
  }
  for (int i = 0; i < count; i++)
    FM_TRY(fm_enqueue_kernel(driver, arch, &launches[i], stream, fault));
  return FM_OK;
}
