/* A runtime: the memory cache of compiled kernels, in front of the disk cache and the compiler. */
#ifndef FM_RUNTIME_KERNELS_RUNTIME_H
#define FM_RUNTIME_KERNELS_RUNTIME_H

#include <pthread.h>

#include "runtime/dispatch/utilities.h"
#include "runtime/jit/disk_cache.h"
#include "runtime/launch/module.h"

/* A compiled kernel. It belongs to the runtime, so that it outlives the mods that share it. */
typedef struct fm_binary {
  struct fm_binary *next;
  fm_hash signature;
  pthread_mutex_t lock; /* held while it is fetched or compiled */
  fm_origin origin;     /* FM_ORIGIN_NONE until then */
  float seconds;
  fm_compiled compiled;
  fm_modules modules;
} fm_binary;

/* How a runtime comes by kernels that it lacks. */
typedef struct fm_kernel_sources {
  fm_compiler compiler;
  bool has_jit;
  _Atomic(struct fm_bundle *) bundles; /* newest first; the runtime frees them */
} fm_kernel_sources;

fm_kernel_sources *fm_runtime_sources(fm_runtime *runtime);

const fm_disk_cache *fm_runtime_disk(const fm_runtime *runtime);

/* Replaces NULL by the default runtime. */
fm_status fm_runtime_resolve(fm_runtime **runtime, fm_fault *fault);

/* The signature is the source's hash. That is a function of the mod's graph, the spec and the
 * configuration, and cannot leave out anything that shapes the code. */
fm_status fm_runtime_binary(fm_runtime *runtime, const fm_jit_source *source, const char *label,
                            fm_binary **binary, fm_fault *fault);

/* From the disk cache or the compiler, whether or not the JIT is on. The caller frees the code. */
fm_status fm_runtime_compile(fm_runtime *runtime, const fm_jit_source *source, const char *label,
                             fm_format format, fm_compiled *compiled, fm_fault *fault);

fm_images fm_binary_images(const fm_binary *binary);

/* Where the runtime remembers a utility, so that a warm call hashes no source. NULL for an
 * architecture beyond its table. */
_Atomic(fm_binary *) *fm_runtime_utility_slot(fm_runtime *runtime, fm_utility_key key);

#endif
