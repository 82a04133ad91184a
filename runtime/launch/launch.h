/* From a checked call to kernels on a stream. */
#ifndef FM_RUNTIME_LAUNCH_LAUNCH_H
#define FM_RUNTIME_LAUNCH_LAUNCH_H

#include <stdbool.h>

#include "runtime/launch/launch_graph.h"
#include "templates/abi/launch_config.h"
#include "templates/abi/scope.h"

/* Where sequences differ, the lengths are the longest that the call allows. */
typedef struct fm_shape {
  int batch, heads, kv_heads, q_len, kv_len;
  int packed_queries, packed_keys; /* rows of a packed tensor; else 0 */
  int split_keys;
} fm_shape;

/* A call that has passed validation, with its defaults and bindings resolved. */
typedef struct fm_job {
  const fm_call *call; /* for its tensors, flags, stream and workspace */
  fm_shape shape;
  float scale;
  const fm_word *words; /* FM_MAX_WORDS of them, of which the kernel reads its own count */
  int features;         /* the FM_FEATURE_* that the call needs */
  /* The Q_LEN and KV_LEN that the mod sees, or FM_DIM_ANY where arrays on the device decide. */
  int global_q_len, global_kv_len;
  /* For a backward pass, by declaration: a learned tensor's gradient, contiguous and in FM_F32, or
   * else NULL. A kernel takes a call only if these are exactly its launch config's learned tensors.
   */
  const fm_tensor *const *learned;
  int declaration_count;
} fm_job;

/* A kernel loaded into the current context, with its shared-memory limit raised. */
typedef struct fm_loaded {
  const fm_driver *driver;
  fm_device device;
  void *main, *plan, *merge; /* CUfunctions; NULL where the launch config has no use for one */
  void *prepare, *sinks, *convert;
  fm_launch_graph *with_plan, *without_plan; /* a forward pass's kernels; either may be NULL */
} fm_loaded;

/* Whether a plan, which says what tiles to visit, may go before the kernel. */
static inline bool fm_config_has_plan(const fm_launch_config *config) {
  return (config->has_mask && !config->scans_mask) || (config->features & FM_FEATURE_RAGGED);
}

/* A planner that starts early fills the first multiprocessors to fall idle, several blocks to each.
 * Asking for this much shared memory, which it never uses, keeps its blocks apart. */
static inline int fm_plan_spacer_bytes(int arch, const fm_device *device) {
  return fm_arch_overlaps(arch) ? device->block_shared_bytes / 2 : 0;
}

/* Whether the template can address q, k, v and out as they lie in memory. If not, fails with
 * FM_ERROR_UNSUPPORTED and names the tensor. */
fm_status fm_launch_check_layout(fm_backend backend, const fm_call *call, fm_fault *fault);

/* Whether the mask may keep a pair in the box. */
typedef bool fm_may_keep(void *user, fm_box box);

/* The index of the launch config expected to be fastest. may_keep is NULL without a mask. */
int fm_cost_model_best(const fm_launch_config *configs, int count, const fm_shape *shape,
                       int multiprocessors, fm_may_keep *may_keep, void *user);

/* The queries in one tile. Heads that share their keys fill the rest of its rows. */
int fm_launch_tile_queries(const fm_launch_config *config, const fm_shape *shape);

size_t fm_launch_plan_size(const fm_launch_config *config, const fm_shape *shape);
size_t fm_launch_workspace_size(const fm_launch_config *config, const fm_shape *shape,
                                bool has_plan);

/* Enqueues the mask analysis into fm_launch_plan_size() bytes. A plan serves any launch config with
 * the same mask, tile_kv and fm_launch_tile_queries(). */
fm_status fm_launch_plan(const fm_loaded *loaded, const fm_launch_config *config, const fm_job *job,
                         void *plan, fm_fault *fault);

/* Checks the layout and the workspace, and enqueues the forward pass. Without a plan, the analysis
 * goes first. */
fm_status fm_launch_forward(const fm_loaded *loaded, const fm_launch_config *config,
                            const fm_job *job, const void *plan, fm_fault *fault);

#endif
