/* fm_merge on the host. */
#include <math.h>

#include "runtime/cpu/cpu.h"
#include "runtime/cpu/vector.h"

static void merge_row(const fm_merge_desc *desc, int64_t b, int64_t h, int64_t q) {
  double lses[FM_MAX_MERGED], weights[FM_MAX_MERGED], top = -INFINITY, total = 0;
  for (size_t i = 0; i < desc->count; i++) {
    lses[i] = fm_cpu_load(&desc->lses[i], fm_cpu_offset(&desc->lses[i], b, h, q));
    top = fmax(top, lses[i]);
  }
  for (size_t i = 0; i < desc->count; i++) {
    weights[i] = lses[i] == -INFINITY ? 0 : exp(lses[i] - top);
    total += weights[i];
  }
  const fm_tensor *out = &desc->out;
  for (int64_t d = 0; d < out->sizes[3]; d++) {
    double sum = 0;
    for (size_t i = 0; i < desc->count; i++) {
      const fm_tensor *part = &desc->outs[i];
      if (lses[i] == -INFINITY) continue;
      sum += weights[i] * fm_cpu_load(part, fm_cpu_offset(part, b, h, q) + d * part->strides[3]);
    }
    fm_cpu_store(out, fm_cpu_offset(out, b, h, q) + d * out->strides[3],
                 total == 0 ? 0 : sum / total);
  }
  if (desc->lse.rank)
    fm_cpu_store(&desc->lse, fm_cpu_offset(&desc->lse, b, h, q), top + log(total));
}

void fm_cpu_merge(const fm_merge_desc *desc) {
  const int64_t *sizes = desc->out.sizes;
  for (int64_t b = 0; b < sizes[0]; b++) {
    for (int64_t h = 0; h < sizes[1]; h++) {
      for (int64_t q = 0; q < sizes[2]; q++) merge_row(desc, b, h, q);
    }
  }
}
