/* A kernel that was compiled ahead of time, and the devices that it runs on. */
#ifndef FM_RUNTIME_LAUNCH_PREBUILT_H
#define FM_RUNTIME_LAUNCH_PREBUILT_H

#include <string.h>

#include "runtime/launch/launch.h"

/* What a call asks of a kernel. Only ints, as in a launch config. */
typedef struct fm_demand {
  int dtype, head_dim, value_dim;
  int features; /* FM_FEATURE_* */
  fm_learned learned;
} fm_demand;

static inline bool fm_demands_equal(const fm_demand *a, const fm_demand *b) {
  return memcmp(a, b, sizeof *a) == 0;
}

/* A NUL follows the bytes. A size of zero means that there is none. */
typedef struct fm_image {
  const void *bytes;
  size_t size;
} fm_image;

/* In place of a back end: the kernel of fm_merge, which has only an architecture and a dtype. */
enum { FM_PREBUILT_MERGE = 0 };

typedef struct fm_prebuilt {
  /* With the mod, these are its signature. */
  fm_demand demand;
  int backend, arch, math;
  int config; /* from 1 */

  fm_launch_config launch;
  int compiler_version; /* NVRTC's: 12040 for 12.4; 0 for LLVM */
  fm_image cubin, ptx;
} fm_prebuilt;

/* What to load on an architecture, or NULL. PTX runs on any later GPU, unless it uses Hopper's own
 * instructions. */
static inline const fm_image *fm_prebuilt_image(const fm_prebuilt *kernel, int arch) {
  if (arch < kernel->arch || (kernel->backend == FM_BACKEND_HOPPER && arch != kernel->arch)) {
    return NULL;
  }
  if (kernel->cubin.size && fm_cubin_runs_on(kernel->arch, arch)) return &kernel->cubin;
  return kernel->ptx.size ? &kernel->ptx : NULL;
}

/* A later GPU may have less shared memory. */
static inline bool fm_config_fits_device(const fm_launch_config *config, const fm_device *device) {
  return config->shared_bytes <= device->block_shared_bytes;
}

static inline bool fm_prebuilt_runs_on(const fm_prebuilt *kernel, const fm_device *device) {
  return fm_prebuilt_image(kernel, device->arch) && fm_config_fits_device(&kernel->launch, device);
}

/* The merge into this dtype that runs on the architecture and was built nearest to it, or NULL. */
const fm_prebuilt *fm_prebuilt_find_merge(const fm_prebuilt *kernels, size_t count, int dtype,
                                          int arch);

/* Such as "bf16 at head dim 128, with features ragged+dropout", in the spelling of the command. */
typedef struct fm_demand_text {
  char text[160];
} fm_demand_text;

fm_demand_text fm_demand_describe(const fm_demand *demand);

#endif
