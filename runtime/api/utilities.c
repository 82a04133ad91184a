/* The calls that need no mod. */
#include "runtime/kernels/utilities.h"

#include "runtime/args/error.h"
#include "runtime/args/validate.h"
#include "runtime/args/validate_merge.h"
#include "runtime/cpu/cpu.h"

static fm_status merge(const fm_merge_desc *given, fm_fault *fault) {
  fm_merge_desc desc;
  FM_TRY(fm_merge_desc_read(given, &desc, fault));
  if (desc.backend != FM_BACKEND_CPU)
    return fm_merge_on_gpu(&desc, fm_utility_load, desc.runtime, fault);
  FM_TRY(fm_validate_merge(&desc, NULL, fault));
  if (!fm_tensor_is_empty(&desc.out)) fm_cpu_merge(&desc);
  return FM_OK;
}

fm_status fm_merge(const fm_merge_desc *desc) {
  fm_fault fault;
  return fm_finish(merge(desc, &fault), &fault);
}

static fm_status append(const fm_append_desc *given, fm_fault *fault) {
  fm_append_job job;
  FM_TRY(fm_validate_append(given, &job, fault));
  if (job.desc.backend != FM_BACKEND_CPU)
    return fm_append_on_gpu(&job, fm_utility_load, job.desc.runtime, fault);
  if (!fm_append_is_empty(&job)) fm_cpu_append(&job);
  return FM_OK;
}

fm_status fm_append(const fm_append_desc *desc) {
  fm_fault fault;
  return fm_finish(append(desc, &fault), &fault);
}
