/* A utility's way to the device. */
#ifndef FM_RUNTIME_KERNELS_UTILITIES_H
#define FM_RUNTIME_KERNELS_UTILITIES_H

#include "runtime/kernels/runtime.h"

/* `label` gets FM_LABEL_SIZE bytes. */
void fm_utility_label(fm_utility_key key, char *label);

/* From a cache or the compiler. */
fm_status fm_utility_binary(fm_runtime *runtime, fm_utility_key key, fm_binary **binary,
                            fm_fault *fault);

/* The same, unless a bundle's serves the key's device. The key then gets that one's architecture.
 */
fm_status fm_utility_find(fm_runtime *runtime, fm_utility_key *key, fm_binary **binary,
                          fm_fault *fault);

/* An fm_utility_loader whose `user` is a runtime, or NULL. */
fm_status fm_utility_load(const void *user, const fm_context *context, fm_utility_key *key,
                          const fm_loaded **loaded, fm_fault *fault);

/* As fm_runtime_compile. */
fm_status fm_utility_compile(fm_runtime *runtime, fm_utility_key key, fm_format format,
                             fm_compiled *compiled, fm_fault *fault);

#endif
