#include "runtime/dispatch/utilities.h"

#include "runtime/args/validate.h"
#include "runtime/args/validate_merge.h"
#include "runtime/launch/append.h"
#include "runtime/launch/splits/merge.h"

const fm_utility *fm_utility_of(fm_utility_kind kind) {
  static const fm_utility all[FM_UTILITY_COUNT] = {
      [FM_UTILITY_MERGE] = {"merge", "templates/forward/merge_parts.cuh", "fm_merge_parts"},
      [FM_UTILITY_APPEND] = {"append", "templates/append.cuh", "fm_append_rows"}};
  return &all[kind];
}

fm_status fm_merge_on_gpu(const fm_merge_desc *desc, fm_utility_loader *load, const void *user,
                          fm_fault *fault) {
  fm_context *context = NULL;
  FM_TRY(fm_context_get(desc->out.data, &context, fault));
  FM_TRY(fm_validate_merge(desc, context, fault));
  if (fm_tensor_is_empty(&desc->out)) return FM_OK;
  fm_utility_key key = {FM_UTILITY_MERGE, context->device.arch, desc->out.dtype};
  const fm_loaded *loaded = NULL;
  FM_TRY(load(user, context, &key, &loaded, fault));
  return fm_launch_merge_parts(loaded, key.arch, desc, fault);
}

fm_status fm_append_on_gpu(const fm_append_job *job, fm_utility_loader *load, const void *user,
                           fm_fault *fault) {
  fm_context *context = NULL;
  FM_TRY(fm_context_get(job->desc.k_cache.data, &context, fault));
  if (fm_append_is_empty(job)) return FM_OK;
  FM_TRY(fm_check_append_reach(context, &job->desc, fault));
  fm_utility_key key = {FM_UTILITY_APPEND, context->device.arch, job->desc.k.dtype};
  const fm_loaded *loaded = NULL;
  FM_TRY(load(user, context, &key, &loaded, fault));
  return fm_launch_append(loaded, key.arch, job, fault);
}
