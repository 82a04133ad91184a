/* A utility is a kernel that has no mod. There is one of each kind for each architecture and
 * dtype. The library and standalone C differ only in where they find it. */
#ifndef FM_RUNTIME_DISPATCH_UTILITIES_H
#define FM_RUNTIME_DISPATCH_UTILITIES_H

#include "runtime/args/validate_append.h"
#include "runtime/launch/launch.h"

/* Bundles store these numbers. */
typedef enum fm_utility_kind {
  FM_UTILITY_MERGE,
  FM_UTILITY_APPEND,
  FM_UTILITY_COUNT
} fm_utility_kind;

typedef struct fm_utility {
  const char *name, *main_file, *kernel_name;
} fm_utility;

const fm_utility *fm_utility_of(fm_utility_kind kind);

typedef struct fm_utility_key {
  fm_utility_kind kind;
  int arch, dtype;
} fm_utility_key;

/* Loads the utility that suits the context's device, and sets the key's architecture to its own. */
typedef fm_status fm_utility_loader(const void *user, const fm_context *context,
                                    fm_utility_key *key, const fm_loaded **loaded, fm_fault *fault);

/* The rest of each call on a GPU, once its descriptor has been read. */
fm_status fm_merge_on_gpu(const fm_merge_desc *desc, fm_utility_loader *load, const void *user,
                          fm_fault *fault);
fm_status fm_append_on_gpu(const fm_append_job *job, fm_utility_loader *load, const void *user,
                           fm_fault *fault);

#endif
