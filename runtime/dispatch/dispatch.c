#include "runtime/dispatch/dispatch.h"

#include <string.h>

#include "runtime/args/validate.h"

static bool is_miss(fm_status status) {
  return status == FM_ERROR_UNSUPPORTED || status == FM_ERROR_NO_COMPILER;
}

/* Where two back ends fail, the reason that matters most is that of the device's own. */
static fm_status join_reasons(fm_fault *fault, const fm_fault *later) {
  if (later->status == FM_ERROR_UNSUPPORTED && fault->status == FM_ERROR_UNSUPPORTED &&
      strcmp(fault->message, later->message) != 0) {
    fm_fault first = *fault;
    return FM_FAIL(fault, first.status, "%s; %s", first.message, later->message);
  }
  if (later->status != FM_ERROR_UNSUPPORTED && later->status != fault->status) *fault = *later;
  return fault->status;
}

static fm_status try_backends(fm_kernel_spec spec, fm_spec_attempt *attempt, void *user,
                              fm_fault *fault) {
  if (spec.backend != FM_BACKEND_GPU) return attempt(user, spec, fault);
  spec.backend = fm_next_backend(FM_BACKEND_GPU, spec.arch);
  fm_status status = attempt(user, spec, fault);
  while (is_miss(status) &&
         (spec.backend = fm_next_backend(spec.backend, spec.arch)) != FM_BACKEND_GPU) {
    fm_fault later;
    status = attempt(user, spec, &later) == FM_OK ? FM_OK : join_reasons(fault, &later);
  }
  return status;
}

fm_status fm_dispatch(fm_kernel_spec spec, bool can_compile, fm_spec_attempt *attempt, void *user,
                      fm_fault *fault) {
  fm_status status = try_backends(spec, attempt, user, fault);
  if (can_compile || !is_miss(status) || (spec.features & FM_FEATURE_RAGGED)) return status;
  fm_fault ignored;
  spec.features |= FM_FEATURE_RAGGED;
  return try_backends(spec, attempt, user, &ignored) == FM_OK ? FM_OK : status;
}

static unsigned row_bit(const fm_launch_config *config) {
  return 1U << (fm_target_of(config) - fm_target_at(1));
}

const fm_launch_config *fm_candidate(const fm_candidates *candidates, int index) {
  const fm_launch_config *config = candidates->config_at(candidates->list, index);
  if (!config || !candidates->job) return config;
  bool is_refused = candidates->refused_rows & row_bit(config);
  return !is_refused && fm_target_takes(config, candidates->job) ? config : NULL;
}

fm_status fm_candidates_admit(fm_candidates *candidates, const fm_job *job, bool has_layout,
                              fm_fault *fault) {
  candidates->job = job;
  candidates->refused_rows = 0;
  bool checks = job && has_layout && !fm_shape_is_empty(&job->shape), has_any = false;
  unsigned checked_rows = 0;
  for (int i = 0; i < candidates->count; i++) {
    const fm_launch_config *config = fm_candidate(candidates, i);
    if (!config || (checked_rows & row_bit(config))) continue;
    checked_rows |= row_bit(config);
    const fm_target *target = fm_target_of(config);
    if (checks && target->check_layout && target->check_layout(job->call, fault) != FM_OK) {
      candidates->refused_rows |= row_bit(config);
    } else {
      has_any = true;
    }
  }
  if (has_any) return FM_OK;
  return candidates->refused_rows ? fault->status : fm_refuse_job(fault);
}
