/* One kernel's copies in the contexts that have used it. */
#ifndef FM_RUNTIME_LAUNCH_MODULE_H
#define FM_RUNTIME_LAUNCH_MODULE_H

#include "runtime/cuda/context.h"
#include "runtime/launch/launch.h"

/* A zeroed list is empty and ready. */
typedef struct fm_modules {
  _Atomic(struct fm_module *) newest;
} fm_modules;

typedef struct fm_images {
  const void *main;
  const void *helpers; /* the kernels that run before and after it; NULL if `main` has them */
  int compiler_version;
  const char *utility_name; /* of its kernel, if it is a utility */
} fm_images;

/* Gives the kernel in the current context, and loads it there the first time. A utility
 * has no launch config. */
fm_status fm_modules_get(fm_modules *modules, const fm_context *context, fm_images images,
                         const fm_launch_config *config, const fm_loaded **loaded, fm_fault *fault);

/* Unloads the current context's copy. Any other goes with its context. */
void fm_modules_free(fm_modules *modules);

#endif
