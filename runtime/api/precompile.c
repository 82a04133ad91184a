/* Gets every kernel that later calls can need, so that none of them waits for a compile. */
#include <stdlib.h>

#include "runtime/args/error.h"
#include "runtime/kernels/compile_pool.h"
#include "runtime/kernels/kernel.h"
#include "runtime/kernels/kernel_list.h"
#include "runtime/kernels/utilities.h"

typedef struct precompile_job {
  fm_runtime *runtime;
  fm_kernel_list list;
} precompile_job;

/* With the JIT off, a bundle may lack a utility that the program never calls. */
static fm_status unless_unused(const precompile_job *job, fm_status status) {
  bool is_absent = status == FM_ERROR_NO_COMPILER && !fm_runtime_sources(job->runtime)->has_jit;
  return is_absent ? FM_OK : status;
}

static fm_status compile_item(void *user, size_t index, const char **label, fm_fault *fault) {
  const precompile_job *job = user;
  const fm_listed_kernel *item = &job->list.items[index];
  *label = item->label;
  if (item->kernel) return fm_kernel_attach_binary(item->set, item->kernel, fault);
  fm_utility_key key = item->utility;
  fm_binary *binary = NULL;
  return unless_unused(job, fm_utility_find(job->runtime, &key, &binary, fault));
}

/* On the caller's thread, whose context is the one that matters. */
static fm_status load_item(const precompile_job *job, const fm_listed_kernel *item,
                           const fm_context *context, fm_fault *fault) {
  const fm_loaded *loaded = NULL;
  if (item->kernel) return fm_kernel_load(item->kernel, context, &loaded, fault);
  fm_utility_key key = item->utility;
  return unless_unused(job, fm_utility_load(job->runtime, context, &key, &loaded, fault));
}

static fm_status precompile(fm_mod *mod, const fm_precompile_desc *given, precompile_job *job,
                            fm_fault *fault) {
  FM_REQUIRE(fault, mod);
  fm_precompile_desc desc;
  FM_TRY(fm_descriptor_read(&desc, sizeof desc, given, "fm_precompile_desc", fault));
  if (desc.jobs < 0) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "jobs is negative");
  if (desc.reserved) return FM_FAIL(fault, FM_ERROR_ARGUMENT, "reserved is not zero");
  fm_context *context = NULL;
  FM_TRY(fm_context_get(NULL, &context, fault));
  job->runtime = mod->runtime;
  FM_TRY(
      fm_list_kernels(mod, desc.kernels, desc.kernel_count, &context->device, &job->list, fault));
  fm_compile_pool pool = {job->list.count, compile_item,  job,
                          desc.jobs,       desc.progress, desc.progress_user};
  FM_TRY(fm_compile_pool_run(&pool, fault));
  for (size_t i = 0; i < job->list.count; i++)
    FM_TRY(load_item(job, &job->list.items[i], context, fault));
  return FM_OK;
}

fm_status fm_mod_precompile(fm_mod *mod, const fm_precompile_desc *desc) {
  fm_fault fault;
  precompile_job job = {0};
  fm_status status = precompile(mod, desc, &job, &fault);
  free(job.list.items);
  return fm_finish(status, &fault);
}
