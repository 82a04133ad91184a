/* Kernels that follow each other, launched as one CUDA graph with new arguments each time. That
 * costs the host less than one kernel's own launch. */
#ifndef FM_RUNTIME_LAUNCH_LAUNCH_GRAPH_H
#define FM_RUNTIME_LAUNCH_LAUNCH_GRAPH_H

#include "runtime/launch/kernel_launch.h"

enum {
  FM_GRAPH_KERNELS = 3,
  /* A launch may not allocate, so a launch graph's graphs are all made with it. */
  FM_GRAPH_STREAMS = 4
};

typedef struct fm_launch_graph fm_launch_graph;

/* Makes a graph of the functions that are not NULL, in the current context. A launch graph only
 * saves time, so this gives NULL where there would be no saving or the driver refuses. */
fm_launch_graph *fm_launch_graph_create(const fm_driver *driver, int arch,
                                        void *const functions[FM_GRAPH_KERNELS]);

/* The graphs of a context that is not current go with that context. */
void fm_launch_graph_free(fm_launch_graph *graphs, bool in_its_context);

/* The launches are those of the launch graph's functions. They are launched one by one where the
 * launch graph is NULL, or has no graph for the stream. */
fm_status fm_enqueue_kernels(const fm_driver *driver, int arch, fm_launch_graph *graphs,
                             const fm_kernel_launch *launches, int count, void *stream,
                             fm_fault *fault);

#endif
