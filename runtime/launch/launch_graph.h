/* Kernels that follow each other, launched as one CUDA graph with new arguments each time. That
 * costs the host less than one kernel's own launch. */
#ifndef FM_RUNTIME_LAUNCH_LAUNCH_GRAPH_H
#define FM_RUNTIME_LAUNCH_LAUNCH_GRAPH_H

#include "runtime/launch/kernel_launch.h"

enum {
  FM_CHAIN_STEPS = 3,
  /* A launch may not allocate, so a chain's graphs are all made with it. */
  FM_CHAIN_STREAMS = 4
};

typedef struct fm_chain fm_chain;

/* Chains the functions that are not NULL, in the current context. A chain only saves time, so this
 * gives NULL where there would be no saving or the driver refuses. */
fm_chain *fm_chain_create(const fm_driver *driver, int arch, void *const functions[FM_CHAIN_STEPS]);

/* The graphs of a context that is not current go with that context. */
void fm_chain_free(fm_chain *chain, bool in_its_context);

/* The steps are those of the chain's functions. They are launched one by one where the chain is
 * NULL, or has no graph for the stream. */
fm_status fm_enqueue_steps(const fm_driver *driver, int arch, fm_chain *chain, const fm_step *steps,
                           int count, void *stream, fm_fault *fault);

#endif
