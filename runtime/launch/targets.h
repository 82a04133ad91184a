/* The table of targets. A target is a template, and all that the host knows about it. The JIT,
 * bundles and standalone C learn of one from its row alone. */
#ifndef FM_RUNTIME_LAUNCH_TARGETS_H
#define FM_RUNTIME_LAUNCH_TARGETS_H

#include "codegen/targets/targets.h"
#include "runtime/launch/launch.h"
#include "templates/abi/arguments.h"

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): a few rows, grouped by meaning */
typedef struct fm_target {
  /* What it accepts. A spec's configurations are those of all the rows for its back end and pass,
   * and the cheapest one for a call wins. */
  int backend; /* fm_backend */
  bool is_backward, reads_lists;
  int only_arch; /* where its instructions are one architecture's own; else 0 */
  fm_config_lister *list_configs;
  /* Optional. Fails with FM_ERROR_UNSUPPORTED, and names the tensor, where it cannot address one.
   */
  fm_status (*check_layout)(const fm_call *call, fm_fault *fault);
  /* Optional. False where a kernel, such as one from an older bundle, lacks something that the job
   * needs. A kernel must take every batch size, head count and length. */
  bool (*takes)(const fm_launch_config *config, const fm_job *job);
  fm_cost_model *estimate_cycles;

  /* Its code. */
  const char *main_file, *kernel_name;
  const char *config_prefix; /* optional: starts the names of its configurations, as in "decode_" */

  /* Its arguments. A kernel keeps the version and the size that it was built with. */
  int version;
  size_t args_bytes; /* of its struct, less any array at the end that a kernel cuts short */
  bool uses_tma;

  /* Its grid and its launch. */
  bool is_persistent; /* a block for each multiprocessor, and not for each work tile */
  size_t (*workspace_size)(const fm_launch_config *config, const fm_job *job, bool has_plan);
  fm_status (*launch)(const fm_loaded *loaded, const fm_launch_config *config, const fm_job *job,
                      const void *plan, fm_fault *fault);
} fm_target;

/* Rows count from 1. NULL past the last. */
const fm_target *fm_target_at(int row);

/* The row of a kernel's target, or 0 if this release has none that can launch it. */
int fm_target_row(const fm_launch_config *config);

static inline const fm_target *fm_target_of(const fm_launch_config *config) {
  return fm_target_at(config->target ? config->target : fm_target_row(config));
}

static inline bool fm_target_serves(const fm_target *target, const fm_kernel_spec *spec) {
  return target->backend == spec->backend && target->reads_lists == fm_spec_has_lists(spec) &&
         target->is_backward == !!(spec->features & FM_FEATURE_BACKWARD);
}

/* Whether its persistent blocks share multiprocessors. They spread out before they pair up, so a
 * call that spares some can launch only one for each of the others. */
static inline bool fm_config_pairs_blocks(const fm_launch_config *config) {
  return config->resident_blocks > 1 && fm_target_of(config)->is_persistent &&
         fm_config_plans_patterns(config);
}

/* An ordered kernel holds the bytes from row to row in 32 bits. */
static inline bool fm_call_has_near_rows(const fm_call *call) {
  const int64_t farthest = INT32_MAX / 2;
  return call->q.strides[2] < farthest && call->k.strides[2] < farthest &&
         call->v.strides[2] < farthest;
}

static inline bool fm_target_takes(const fm_launch_config *config, const fm_job *job) {
  const fm_target *target = fm_target_of(config);
  bool can_fill_gaps = (size_t)config->forward_args_bytes > offsetof(fm_forward_args, fills_gaps);
  if (fm_call_fills_gaps(job->call) && !can_fill_gaps) return false;
  if (config->ordered && !fm_call_has_near_rows(job->call)) return false;
  return !target->takes || target->takes(config, job);
}

/* The failure where it does not. */
fm_status fm_refuse_job(fm_fault *fault);

/* Records in a new configuration which row builds it, and that row's version and sizes. */
void fm_target_stamp(int row, fm_launch_config *config);

/* The back end to try on an architecture after `backend`, or first after FM_BACKEND_GPU. Gives
 * FM_BACKEND_GPU after the last. */
int fm_next_backend(int backend, int arch);

/* Whether a back end's code runs on one architecture alone. */
bool fm_backend_is_arch_specific(int backend);

/* As in a kernel's label, and as in a sentence. */
const char *fm_backend_label(int backend);
const char *fm_backend_title(int backend);

/* The grid of a main kernel with so many work tiles. */
fm_grid fm_main_grid(const fm_launch_config *config, const fm_device *device, int64_t work_tiles);

/* For `size` bytes of arguments that start with an fm_forward_args: gives them as the kernel was
 * built to read them. That is `args`, unless fields have been appended since; then it is `room`,
 * which has as many bytes, with those fields left out. */
void *fm_args_as_built(const fm_launch_config *config, void *args, size_t size, void *room);

#endif
