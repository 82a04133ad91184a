/* The bundles that a runtime has loaded, and the search of them by signature. */
#ifndef FM_RUNTIME_KERNELS_BUNDLE_LOOKUP_H
#define FM_RUNTIME_KERNELS_BUNDLE_LOOKUP_H

#include "runtime/kernels/mod.h"
#include "runtime/launch/prebuilt.h"

/* The head of a list, which never changes once a runtime has it. NULL is the empty list. */
typedef struct fm_bundle fm_bundle;

void fm_bundles_free(fm_bundle *bundles);

fm_demand fm_demand_of(const fm_kernel_spec *spec);

/* Gives a new kernel set the launch configs and binaries that its bundles hold for it. */
void fm_bundles_attach(const fm_mod *mod, fm_kernel_set *set);

/* The latest architecture whose kernels for the spec run on the device; else the spec's. */
int fm_bundles_nearest_arch(const fm_bundle *bundles, const fm_mod *mod, const fm_kernel_spec *spec,
                            const fm_device *device);

/* The kernel of fm_merge that was built nearest to the device, and its architecture; or NULL. */
fm_binary *fm_bundles_find_merge(const fm_bundle *bundles, fm_dtype dtype, int device_arch,
                                 int *arch);

/* The configurations to choose among: those that need no compile, or else all. */
typedef struct fm_candidates {
  int count;
  int indices[FM_MAX_CONFIGS];
} fm_candidates;

/* Here and below, the device may be NULL. */
fm_candidates fm_bundles_candidates(const fm_kernel_set *set, const fm_device *device);

/* Fails with FM_ERROR_NO_COMPILER, and says why, unless some configuration needs no compile. */
fm_status fm_bundles_require(const fm_mod *mod, const fm_kernel_set *set, const fm_device *device,
                             fm_fault *fault);

#endif
