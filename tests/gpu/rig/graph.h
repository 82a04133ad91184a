/* A launch captured in a CUDA graph. These fail the running test. */
#ifndef FM_TESTS_GPU_RIG_GRAPH_H
#define FM_TESTS_GPU_RIG_GRAPH_H

#include "tests/gpu/rig/rig.h"

/* Captures once. Then, a few times over: has `change` alter the host's inputs, writes them to the
 * same addresses, replays and checks. A back end without graphs launches the call again. */
void graph_check_replays(rig *ready, fm_kernel *kernel,
                         void (*change)(rig *ready, uint64_t *state));

/* Captures a call whose kernel the library has yet to load, and checks a replay. */
void graph_check_first_use(rig *ready, fm_kernel *kernel);

/* A change of all that can change: valid lengths, positions, pages, dropout and declared floats. */
void graph_change_everything(rig *ready, uint64_t *state);

/* A case's `check`: replays across that change. */
void graph_check_changes(rig *ready, fm_kernel *kernel);

/* Launches both calls in one graph, where the second's blocks may start while the first's run. */
void graph_launch_pair(const rig *ready, fm_kernel *kernel, fm_call first, fm_call second);

#endif
