/* From a checked call to kernels on a stream, in the order of the steps. */
#ifndef FM_RUNTIME_LAUNCH_LAUNCH_H
#define FM_RUNTIME_LAUNCH_LAUNCH_H

#include "runtime/args/job.h"
#include "runtime/launch/launch_graph.h"

/* A kernel loaded into the current context, with its shared-memory limit raised. */
typedef struct fm_loaded {
  const fm_driver *driver;
  fm_device device;
  void *main; /* a CUfunction */
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define FM_HELPER_FIELD(field, name, is_present) void *field;
  FM_HELPER_KERNELS(FM_HELPER_FIELD, )       /* likewise; NULL where the configuration has none */
  fm_launch_graph *with_plan, *without_plan; /* a forward pass's kernels; either may be NULL */
} fm_loaded;

/* A planner that starts early fills the first multiprocessors to fall idle, several blocks to each.
 * Asking for this much shared memory, which it never uses, keeps its blocks apart. */
static inline int fm_plan_spacer_bytes(int arch, const fm_device *device) {
  return fm_arch_overlaps(arch) ? device->block_shared_bytes / 2 : 0;
}

/* Whether the mask may keep an element of the box. */
typedef bool fm_may_keep(void *user, fm_box box);

/* cost_model.c: the multiprocessor cycles that a shape is expected to take. may_keep is NULL
 * without a mask. */
typedef double fm_cost_model(const fm_launch_config *config, const fm_shape *shape,
                             int multiprocessors, fm_may_keep *may_keep, void *user);
double fm_estimate_cycles(const fm_launch_config *config, const fm_shape *shape,
                          int multiprocessors, fm_may_keep *may_keep, void *user);

/* What a kernel for short sequences must save, or it is not worth a compile of its own. */
enum { FM_SHORT_MARGIN_CYCLES = 10000 };
fm_cost_model fm_estimate_short_cycles;
fm_cost_model fm_estimate_decode_cycles;
fm_cost_model fm_estimate_backward_cycles; /* backward_cost.c */

/* layout.c: the queries in one tile. Heads that share their keys fill the rest of its rows. */
int fm_launch_tile_queries(const fm_launch_config *config, const fm_shape *shape);

/* The heads in a tile with pack_gqa, whose plans serve no other packing; else 0. */
int fm_launch_planned_heads(const fm_launch_config *config, const fm_shape *shape);

size_t fm_launch_plan_size(const fm_launch_config *config, const fm_shape *shape);

static inline fm_status fm_refuse_plan(fm_fault *fault) {
  return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                 "a tolerance takes no plan, since its tiles depend on q and k");
}

/* forward.c: enqueues the mask analysis into fm_launch_plan_size() bytes. A plan serves any
 * configuration with the same mask and tile_kv that packs its tiles alike. */
fm_status fm_launch_plan(const fm_loaded *loaded, const fm_launch_config *config, const fm_job *job,
                         void *plan, fm_fault *fault);

size_t fm_forward_workspace_size(const fm_launch_config *config, const fm_job *job, bool has_plan);

/* Checks the workspace, and enqueues the forward pass. Without a plan, the analysis goes first. */
fm_status fm_launch_forward(const fm_loaded *loaded, const fm_launch_config *config,
                            const fm_job *job, const void *plan, fm_fault *fault);

/* backward.c: these ignore the call's plan, whose tiles are the forward pass's. */
size_t fm_backward_workspace_size(const fm_launch_config *config, const fm_job *job, bool has_plan);
fm_status fm_launch_backward(const fm_loaded *loaded, const fm_launch_config *config,
                             const fm_job *job, const void *plan, fm_fault *fault);

#endif
