/* The bundles that a runtime has loaded, and the search of them by signature. */
#ifndef FM_RUNTIME_KERNELS_BUNDLE_LOOKUP_H
#define FM_RUNTIME_KERNELS_BUNDLE_LOOKUP_H

#include "runtime/dispatch/prebuilt.h"
#include "runtime/kernels/mod.h"

/* The head of a list, which never changes once a runtime has it. NULL is the empty list. */
typedef struct fm_bundle fm_bundle;

void fm_bundles_free(fm_bundle *bundles);

/* Walks the kernels that bundles hold for a mod and a spec, newest bundle first. */
typedef struct fm_bundle_search {
  const fm_bundle *bundle;
  size_t next;
  const fm_mod *mod;
  const fm_kernel_spec *spec;
} fm_bundle_search;

/* The next one that this release can launch on an architecture, and its code; or NULL. */
const fm_prebuilt *fm_bundles_next(fm_bundle_search *at, int arch, fm_binary **binary);

/* The latest architecture whose kernels for the spec run on the device; else 0. */
int fm_bundles_nearest_arch(const fm_bundle *bundles, const fm_mod *mod, const fm_kernel_spec *spec,
                            const fm_device *device);

/* The utility that was built nearest to the key's architecture, and its own; or NULL. */
fm_binary *fm_bundles_find_utility(const fm_bundle *bundles, fm_utility_key key, int *arch);

/* Fails with FM_ERROR_NO_COMPILER, and says why the bundles have no kernel for the spec. */
fm_status fm_bundles_explain_miss(const fm_bundle *bundles, const fm_mod *mod,
                                  const fm_kernel_spec *spec, fm_fault *fault);

#endif
