/* What a job asks of a kernel, and whether a kernel has it. */
#include "runtime/args/job.h"

#include "runtime/args/validate.h"

fm_kernel_spec fm_spec_of_job(const fm_job *job) {
  fm_kernel_spec spec = {.dtype = job->call->q.dtype,
                         .head_dim = (int)job->call->q.sizes[3],
                         .value_dim = (int)job->call->v.sizes[3],
                         .features = job->features};
  for (int i = 0; job->learned && i < job->declaration_count; i++) {
    if (job->learned[i]) FM_LEARNED_ADD(spec.learned, i);
  }
  return spec;
}

static fm_status check_features_fit(const fm_kernel_spec *spec, const fm_job *job,
                                    fm_fault *fault) {
  static const char *const names[] = {"RAGGED", "DROPOUT", "BACKWARD", "DETERMINISTIC",
                                      "MAX_SCORES"};
  int lacking = job->features & ~spec->features;
  if (lacking) {
    return FM_FAIL(
        fault, FM_ERROR_ARGUMENT,
        "the call needs FM_FEATURE_%s, which the kernel lacks; get a kernel for this call",
        names[__builtin_ctz((unsigned)lacking)]);
  }
  if (spec->features & ~job->features & FM_FEATURE_BACKWARD) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "the kernel is a backward pass, but gradients is NULL");
  }
  for (int i = 0; job->learned && i < job->declaration_count; i++) {
    if (FM_LEARNED_HAS(spec->learned, i) == (job->learned[i] != NULL)) continue;
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "gradients.learned must name just the tensors that the kernel differentiates");
  }
  return FM_OK;
}

fm_status fm_validate_fit(const fm_kernel_spec *spec, const fm_job *job, fm_fault *fault) {
  const fm_call *call = job->call;
  int head_dim = (int)call->q.sizes[3], value_dim = (int)call->v.sizes[3];
  if (call->q.dtype == spec->dtype && head_dim == spec->head_dim && value_dim == spec->value_dim) {
    return check_features_fit(spec, job, fault);
  }
  return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                 "q and v are %s with head dims %d and %d, but the kernel takes %s with %d and %d",
                 fm_dtype_label(call->q.dtype), head_dim, value_dim, fm_dtype_label(spec->dtype),
                 spec->head_dim, spec->value_dim);
}
