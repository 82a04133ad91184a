#include "runtime/launch/targets.h"

#include <string.h>

#include "runtime/launch/key_lists.h"
#include "runtime/launch/latent.h"
#include "runtime/launch/tensor_maps.h"
#include "templates/abi/backward_arguments.h"

/* Standalone C carries this table, but no code generator. */
#ifdef FM_STANDALONE
#define LISTER(function) NULL
#else
#define LISTER(function) function
#endif

/* The portable template with small tiles, which also competes with Hopper's. */
#define SHORT_FORWARD                                                                            \
  .list_configs = LISTER(fm_configs_short_forward), .estimate_cycles = fm_estimate_short_cycles, \
  .main_file = "templates/portable/forward.cuh", .kernel_name = "fm_forward",                    \
  .config_prefix = "short_", .args_bytes = sizeof(fm_forward_args),                              \
  .workspace_size = fm_forward_workspace_size, .launch = fm_launch_forward
#define SHORT_BACKWARD                                                                             \
  .is_backward = true, .list_configs = LISTER(fm_configs_short_backward),                          \
  .estimate_cycles = fm_estimate_backward_cycles, .main_file = "templates/portable/backward.cuh",  \
  .kernel_name = "fm_backward", .config_prefix = "short_",                                         \
  .args_bytes = offsetof(fm_backward_args, learned), .workspace_size = fm_backward_workspace_size, \
  .launch = fm_launch_backward

#define LISTS_FORWARD(lister, file)                                                                \
  .reads_lists = true, .list_configs = LISTER(lister), .estimate_cycles = fm_estimate_list_cycles, \
  .main_file = (file), .kernel_name = "fm_forward", .args_bytes = sizeof(fm_forward_args),         \
  .workspace_size = fm_lists_workspace_size, .launch = fm_launch_lists
#define LISTS_BACKWARD                                                                         \
  .is_backward = true, .reads_lists = true, .list_configs = LISTER(fm_configs_lists_backward), \
  .estimate_cycles = fm_estimate_list_cycles, .main_file = "templates/lists/backward.cuh",     \
  .kernel_name = "fm_backward", .args_bytes = offsetof(fm_backward_args, learned),             \
  .workspace_size = fm_backward_workspace_size, .launch = fm_launch_backward

/* Bundles store a row's number, so a new row goes last. */
static const fm_target TARGETS[] = {
    {.backend = FM_BACKEND_HOPPER,
     .only_arch = 90,
     .list_configs = LISTER(fm_configs_sm90_forward),
     .check_layout = fm_check_mappable,
     .estimate_cycles = fm_estimate_cycles,
     .main_file = "templates/sm90/forward.cuh",
     .kernel_name = "fm_forward",
     .version = 0,
     .args_bytes = sizeof(fm_forward_args),
     .uses_tma = true,
     .is_persistent = true,
     .workspace_size = fm_forward_workspace_size,
     .launch = fm_launch_forward},
    {.backend = FM_BACKEND_HOPPER,
     .is_backward = true,
     .only_arch = 90,
     .list_configs = LISTER(fm_configs_sm90_backward),
     .check_layout = fm_check_mappable,
     .estimate_cycles = fm_estimate_backward_cycles,
     .main_file = "templates/sm90/backward.cuh",
     .kernel_name = "fm_backward",
     .version = 0,
     .args_bytes = offsetof(fm_backward_args, learned),
     .uses_tma = true,
     .is_persistent = true,
     .workspace_size = fm_backward_workspace_size,
     .launch = fm_launch_backward},
    {.backend = FM_BACKEND_PORTABLE,
     .list_configs = LISTER(fm_configs_portable_forward),
     .estimate_cycles = fm_estimate_cycles,
     .main_file = "templates/portable/forward.cuh",
     .kernel_name = "fm_forward",
     .version = 0,
     .args_bytes = sizeof(fm_forward_args),
     .workspace_size = fm_forward_workspace_size,
     .launch = fm_launch_forward},
    {.backend = FM_BACKEND_PORTABLE,
     .is_backward = true,
     .list_configs = LISTER(fm_configs_portable_backward),
     .estimate_cycles = fm_estimate_backward_cycles,
     .main_file = "templates/portable/backward.cuh",
     .kernel_name = "fm_backward",
     .version = 0,
     .args_bytes = offsetof(fm_backward_args, learned),
     .workspace_size = fm_backward_workspace_size,
     .launch = fm_launch_backward},
    {.backend = FM_BACKEND_HOPPER,
     .only_arch = 90,
     .check_layout = fm_check_mappable,
     SHORT_FORWARD},
    {.backend = FM_BACKEND_HOPPER,
     .only_arch = 90,
     .check_layout = fm_check_mappable,
     SHORT_BACKWARD},
    {.backend = FM_BACKEND_PORTABLE, SHORT_FORWARD},
    {.backend = FM_BACKEND_PORTABLE, SHORT_BACKWARD},
    {.backend = FM_BACKEND_HOPPER,
     .only_arch = 90,
     .list_configs = LISTER(fm_configs_sm90_latent),
     .check_layout = fm_check_mappable_latent,
     .takes = fm_latent_takes,
     .estimate_cycles = fm_estimate_cycles,
     .main_file = "templates/sm90/latent.cuh",
     .kernel_name = "fm_forward",
     .config_prefix = "latent_",
     .args_bytes = sizeof(fm_forward_args),
     .uses_tma = true,
     .is_persistent = true,
     .workspace_size = fm_forward_workspace_size,
     .launch = fm_launch_forward},
    {.backend = FM_BACKEND_PORTABLE,
     .list_configs = LISTER(fm_configs_portable_latent),
     .check_layout = fm_check_latent,
     .takes = fm_latent_takes,
     .estimate_cycles = fm_estimate_cycles,
     .main_file = "templates/portable/latent.cuh",
     .kernel_name = "fm_forward",
     .config_prefix = "latent_",
     .args_bytes = sizeof(fm_forward_args),
     .workspace_size = fm_forward_workspace_size,
     .launch = fm_launch_forward},
    {.backend = FM_BACKEND_HOPPER,
     .only_arch = 90,
     .check_layout = fm_check_mappable,
     .uses_tma = true,
     .is_persistent = true,
     LISTS_FORWARD(fm_configs_sm90_lists, "templates/sm90/forward.cuh")},
    {.backend = FM_BACKEND_HOPPER,
     .only_arch = 90,
     .check_layout = fm_check_mappable,
     .config_prefix = "warp_",
     LISTS_FORWARD(fm_configs_warp_lists, "templates/portable/forward.cuh")},
    {.backend = FM_BACKEND_HOPPER,
     .only_arch = 90,
     .check_layout = fm_check_mappable_latent,
     .takes = fm_latent_takes,
     .config_prefix = "latent_",
     .uses_tma = true,
     .is_persistent = true,
     LISTS_FORWARD(fm_configs_sm90_latent, "templates/sm90/latent.cuh")},
    {.backend = FM_BACKEND_PORTABLE,
     LISTS_FORWARD(fm_configs_portable_lists, "templates/portable/forward.cuh")},
    {.backend = FM_BACKEND_PORTABLE,
     .config_prefix = "warp_",
     LISTS_FORWARD(fm_configs_warp_lists, "templates/portable/forward.cuh")},
    {.backend = FM_BACKEND_PORTABLE,
     .check_layout = fm_check_latent,
     .takes = fm_latent_takes,
     .config_prefix = "latent_",
     LISTS_FORWARD(fm_configs_portable_latent, "templates/portable/latent.cuh")},
    {.backend = FM_BACKEND_HOPPER, .only_arch = 90, LISTS_BACKWARD},
    {.backend = FM_BACKEND_PORTABLE, LISTS_BACKWARD},
    {.backend = FM_BACKEND_HOPPER,
     .only_arch = 90,
     .list_configs = LISTER(fm_configs_sm90_decode),
     .check_layout = fm_check_mappable,
     .estimate_cycles = fm_estimate_decode_cycles,
     .main_file = "templates/sm90/decode.cuh",
     .kernel_name = "fm_forward",
     .config_prefix = "decode_",
     .args_bytes = sizeof(fm_forward_args),
     .uses_tma = true,
     .is_persistent = true,
     .workspace_size = fm_forward_workspace_size,
     .launch = fm_launch_forward},
};

/* Fastest first. */
static const struct {
  int backend;
  const char *label, *title;
} BACKENDS[] = {{FM_BACKEND_HOPPER, "hopper", "Hopper"},
                {FM_BACKEND_PORTABLE, "portable", "portable"}};

enum {
  TARGET_COUNT = sizeof TARGETS / sizeof *TARGETS,
  BACKEND_COUNT = sizeof BACKENDS / sizeof *BACKENDS,
  /* In 0.1.0, whose kernels do not record them. */
  FIRST_FORWARD_ARGS_BYTES = 600,
  FIRST_BACKWARD_ARGS_BYTES = 968,
};

_Static_assert(TARGET_COUNT < 32, "fm_candidates has a bit for each row");

const fm_target *fm_target_at(int row) {
  return row >= 1 && row <= TARGET_COUNT ? &TARGETS[row - 1] : NULL;
}

static bool is_known(const fm_target *target, const fm_launch_config *config) {
  size_t forward = (size_t)config->forward_args_bytes, whole = (size_t)config->args_bytes;
  if (!fm_target_serves(target, &config->spec) || config->version > target->version) return false;
  if (!forward && !whole) return true;
  return forward && whole && forward <= sizeof(fm_forward_args) && whole <= target->args_bytes &&
         whole + sizeof(fm_forward_args) <= target->args_bytes + forward;
}

int fm_target_row(const fm_launch_config *config) {
  for (int row = 1; row <= TARGET_COUNT; row++) {
    if ((!config->target || config->target == row) && is_known(&TARGETS[row - 1], config))
      return row;
  }
  return 0;
}

void fm_target_stamp(int row, fm_launch_config *config) {
  config->target = row;
  config->version = TARGETS[row - 1].version;
  config->forward_args_bytes = sizeof(fm_forward_args);
  config->args_bytes = (int)TARGETS[row - 1].args_bytes;
}

/* BACKEND_COUNT - 1 for any that is not listed. */
static int place_of(int backend) {
  int place = 0;
  while (place < BACKEND_COUNT - 1 && BACKENDS[place].backend != backend) place++;
  return place;
}

int fm_next_backend(int backend, int arch) {
  for (int i = backend == FM_BACKEND_GPU ? 0 : place_of(backend) + 1; i < BACKEND_COUNT; i++) {
    for (const fm_target *target = TARGETS; target < TARGETS + TARGET_COUNT; target++) {
      bool runs = !target->only_arch || target->only_arch == arch;
      if (runs && target->backend == BACKENDS[i].backend) return target->backend;
    }
  }
  return FM_BACKEND_GPU;
}

bool fm_backend_is_arch_specific(int backend) {
  for (int i = 0; i < TARGET_COUNT; i++) {
    if (TARGETS[i].backend == backend && TARGETS[i].only_arch) return true;
  }
  return false;
}

const char *fm_backend_label(int backend) { return BACKENDS[place_of(backend)].label; }
const char *fm_backend_title(int backend) { return BACKENDS[place_of(backend)].title; }

fm_grid fm_main_grid(const fm_launch_config *config, const fm_device *device, int64_t work_tiles) {
  int64_t most = (int64_t)device->multiprocessors * config->resident_blocks;
  bool is_capped = fm_target_of(config)->is_persistent && work_tiles > most;
  return (fm_grid){is_capped ? most : work_tiles, config->threads, config->shared_bytes};
}

void *fm_args_as_built(const fm_launch_config *config, void *args, size_t size, void *room) {
  size_t today = fm_target_of(config)->args_bytes;
  size_t forward =
      config->args_bytes ? (size_t)config->forward_args_bytes : FIRST_FORWARD_ARGS_BYTES;
  size_t whole = config->args_bytes ? (size_t)config->args_bytes : FIRST_BACKWARD_ARGS_BYTES;
  if (whole == today || whole < forward) return args;
  const char *from = args;
  char *to = room;
  memcpy(to, from, forward);
  memcpy(to + forward, from + sizeof(fm_forward_args), whole - forward);
  memcpy(to + whole, from + today, size - today);
  return room;
}

fm_status fm_refuse_job(fm_fault *fault) {
  return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                 "the kernel lacks something that this call needs; get a kernel for this call, or "
                 "build it again if it comes from an older bundle");
}
