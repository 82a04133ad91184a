#include "runtime/launch/prebuilt.h"

#include <stdio.h>

#include "runtime/args/validate.h"

const fm_prebuilt *fm_prebuilt_find_merge(const fm_prebuilt *kernels, size_t count, int dtype,
                                          int arch) {
  const fm_prebuilt *nearest = NULL;
  for (const fm_prebuilt *kernel = kernels; kernel < kernels + count; kernel++) {
    if (kernel->backend == FM_PREBUILT_MERGE && kernel->demand.dtype == dtype &&
        fm_prebuilt_image(kernel, arch) && (!nearest || kernel->arch > nearest->arch)) {
      nearest = kernel;
    }
  }
  return nearest;
}

fm_demand_text fm_demand_describe(const fm_demand *demand) {
  static const fm_learned no_learned;
  char value_dim[16] = "", features[64];
  if (demand->value_dim != demand->head_dim) {
    (void)snprintf(value_dim, sizeof value_dim, "/%d", demand->value_dim);
  }
  (void)snprintf(features, sizeof features, "%s%s%s%s%s", demand->features ? "" : "+plain",
                 demand->features & FM_FEATURE_RAGGED ? "+ragged" : "",
                 demand->features & FM_FEATURE_DROPOUT ? "+dropout" : "",
                 demand->features & FM_FEATURE_BACKWARD ? "+backward" : "",
                 demand->features & FM_FEATURE_DETERMINISTIC ? "+deterministic" : "");
  bool learns = memcmp(&demand->learned, &no_learned, sizeof no_learned) != 0;
  fm_demand_text described;
  (void)snprintf(described.text, sizeof described.text, "%s at head dim %d%s, with features %s%s",
                 fm_dtype_label(demand->dtype), demand->head_dim, value_dim, features + 1,
                 learns ? " and these learned tensors" : "");
  return described;
}
