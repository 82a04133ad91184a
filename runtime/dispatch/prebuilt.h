/* A kernel that was compiled ahead of time, and the devices that it runs on. */
#ifndef FM_RUNTIME_DISPATCH_PREBUILT_H
#define FM_RUNTIME_DISPATCH_PREBUILT_H

#include <string.h>

#include "runtime/dispatch/utilities.h"
#include "runtime/launch/targets.h"

/* A NUL follows the bytes. A size of zero means that there is none. */
typedef struct fm_image {
  const void *bytes;
  size_t size;
} fm_image;

/* In place of a back end. A utility's spec has only an architecture and a dtype. */
enum { FM_PREBUILT_UTILITY = 0 };

typedef struct fm_prebuilt {
  fm_launch_config launch; /* with the mod, its spec and `config` are its signature */
  int config;              /* from 1; or a utility's kind */
  int compiler_version;    /* NVRTC's: 12040 for 12.4; 0 for LLVM */
  fm_image cubin, ptx;
  const uint64_t *wins; /* the fm_choice_key of each call that fm_tune gave it */
  size_t win_count;
} fm_prebuilt;

static inline bool fm_prebuilt_is_utility(const fm_prebuilt *kernel) {
  return kernel->launch.spec.backend == FM_PREBUILT_UTILITY;
}

/* What to load on an architecture, or NULL. PTX runs on any later GPU, unless it uses one
 * architecture's own instructions. */
const fm_image *fm_prebuilt_image(const fm_prebuilt *kernel, int arch);

/* A later GPU may have less shared memory. */
static inline bool fm_config_fits_device(const fm_launch_config *config, const fm_device *device) {
  return config->shared_bytes <= device->block_shared_bytes;
}

/* Whether the kernel has the spec's key: all of it but the architecture. */
bool fm_prebuilt_has_key(const fm_prebuilt *kernel, const fm_kernel_spec *spec);

/* The latest architecture among the kernels that have the key and run on the device, or 0. */
int fm_prebuilt_nearest_arch(const fm_prebuilt *kernels, size_t count, const fm_kernel_spec *spec,
                             const fm_device *device);

/* The utility that runs on the key's architecture and was built nearest to it, or NULL. */
const fm_prebuilt *fm_prebuilt_find_utility(const fm_prebuilt *kernels, size_t count,
                                            fm_utility_key key);

/* Such as "bf16 at head dim 128, with features ragged+dropout", in the spelling of the command. */
typedef struct fm_key_text {
  char text[240];
} fm_key_text;

fm_key_text fm_describe_key(const fm_kernel_spec *spec);

#endif
