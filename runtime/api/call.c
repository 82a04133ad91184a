/* The calls that run a kernel or its mask analysis, and the sizes that they need. */
#include "runtime/args/error.h"
#include "runtime/args/short_tensors.h"
#include "runtime/args/validate.h"
#include "runtime/cpu/cpu.h"
#include "runtime/dispatch/plan.h"
#include "runtime/kernels/kernel.h"
#include "runtime/launch/enqueue.h"

static fm_status check_fit(const fm_kernel *kernel, const fm_job *job, fm_fault *fault) {
  return fm_kernel_is_cpu(kernel) ? FM_OK : fm_validate_fit(&kernel->launch.spec, job, fault);
}

static size_t workspace_bytes(const fm_kernel *kernel, const fm_job *job) {
  if (fm_kernel_is_cpu(kernel)) return 0;
  return fm_enqueue_workspace_size(&kernel->launch, job, fm_plan_memory(job->call));
}

static fm_status run_on_cpu(const fm_kernel *kernel, const fm_checked *checked, fm_fault *fault) {
  if (checked->job.call->plan)
    FM_TRY(fm_plan_check(&kernel->mod->interface, &kernel->launch, &checked->job, NULL, fault));
  if (fm_job_has_no_output(&checked->job)) return FM_OK;
  fm_bound bound[FM_MAX_WORDS];
  fm_mod_bound(kernel->mod, &checked->arguments, bound);
  const fm_interface *interface = &kernel->mod->interface;
  fm_warn_of_short_tensors(interface, &checked->job, &checked->arguments);
  for (int i = 0; i < interface->count; i++) {
    bound[i].is_known_short =
        fm_tensor_is_short(interface, &checked->job, &checked->arguments, i, fault);
  }
  return fm_cpu_attention(&kernel->mod->program, &checked->job, bound, fault);
}

static fm_status run_on_gpu(fm_kernel *kernel, fm_context *context, const fm_checked *checked,
                            bool may_borrow, fm_fault *fault) {
  const fm_call *call = checked->job.call;
  if (call->plan)
    FM_TRY(fm_plan_check(&kernel->mod->interface, &kernel->launch, &checked->job, context, fault));
  if (fm_job_has_no_output(&checked->job)) return FM_OK;
  fm_found_order found;
  FM_TRY(fm_kernel_order(kernel, checked, &found, fault));
  fm_job ordered = checked->job;
  ordered.order = &found.order;
  const fm_job *job = &ordered;
  fm_warn_of_short_tensors(&kernel->mod->interface, job, &checked->arguments);
  FM_TRY(fm_check_call_reach(context, call, fault));
  FM_TRY(fm_check_mask_reach(context, &kernel->mod->interface, job, &checked->arguments, fault));
  const fm_loaded *loaded = NULL;
  FM_TRY(fm_kernel_load(kernel, context, &loaded, fault));
  if (!may_borrow) return fm_enqueue(loaded, &kernel->launch, job, fm_plan_memory(call), fault);
  return fm_enqueue_borrowing(context, loaded, &kernel->launch, job, fm_plan_memory(call), fault);
}

static fm_status check_whole_call(const fm_mod *mod, const fm_call *call, bool on_cpu,
                                  fm_checked *checked, fm_fault *fault) {
  FM_TRY(fm_check_call(mod, call, (fm_needs){0}, checked, fault));
  FM_TRY(fm_validate_tensors(&checked->job, on_cpu, fault));
  return fm_check_bound_apart(&mod->interface, &checked->job, &checked->arguments, fault);
}

static fm_status launch(fm_kernel *kernel, const fm_call *call, fm_fault *fault) {
  FM_REQUIRE(fault, kernel);
  fm_checked checked;
  FM_TRY(check_whole_call(kernel->mod, call, fm_kernel_is_cpu(kernel), &checked, fault));
  if (fm_kernel_is_cpu(kernel)) return run_on_cpu(kernel, &checked, fault);
  FM_TRY(check_fit(kernel, &checked.job, fault));
  fm_context *context = NULL;
  FM_TRY(fm_context_get(checked.job.call->q.data, &context, fault));
  return run_on_gpu(kernel, context, &checked, false, fault);
}

fm_status fm_launch(fm_kernel *kernel, const fm_call *call) {
  fm_fault fault;
  return fm_finish(launch(kernel, call, &fault), &fault);
}

static fm_status attention(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call,
                           fm_fault *fault) {
  FM_REQUIRE(fault, mod);
  fm_checked checked;
  fm_request request = {.checked = &checked, .has_layout = true};
  FM_TRY(fm_kernel_desc_read(desc, &request.desc, fault));
  bool on_cpu = request.desc.backend == FM_BACKEND_CPU;
  FM_TRY(check_whole_call(mod, call, on_cpu, &checked, fault));
  if (on_cpu) return run_on_cpu(&mod->cpu_kernel, &checked, fault);
  fm_context *context = NULL;
  FM_TRY(fm_context_get(checked.job.call->q.data, &context, fault));
  request.device = &context->device;
  fm_kernel *kernel = NULL;
  FM_TRY(fm_kernel_build(mod, &request, &kernel, fault));
  FM_TRY(check_fit(kernel, &checked.job, fault));
  return run_on_gpu(kernel, context, &checked, true, fault);
}

fm_status fm_attention(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call) {
  fm_fault fault;
  return fm_finish(attention(mod, desc, call, &fault), &fault);
}

static fm_status check_reads(const fm_mod *mod, const fm_call *call, fm_fault *fault) {
  FM_REQUIRE(fault, mod);
  fm_checked checked;
  FM_TRY(fm_check_call(mod, call, (fm_needs){0}, &checked, fault));
  for (int i = 0; !fm_shape_is_empty(&checked.job.shape) && i < mod->interface.count; i++) {
    if (fm_tensor_is_short(&mod->interface, &checked.job, &checked.arguments, i, fault)) {
      return FM_ERROR_ARGUMENT;
    }
  }
  return FM_OK;
}

fm_status fm_mod_check_reads(const fm_mod *mod, const fm_call *call) {
  fm_fault fault;
  return fm_finish(check_reads(mod, call, &fault), &fault);
}

static fm_status size_of(const fm_kernel *kernel, const fm_call *call, bool of_plan, size_t *bytes,
                         fm_fault *fault) {
  FM_REQUIRE(fault, kernel);
  FM_REQUIRE(fault, bytes);
  fm_checked checked;
  const fm_job *job = &checked.job;
  FM_TRY(fm_validate_shape(call, &checked.storage, &checked.job, fault));
  if (of_plan) FM_TRY(fm_plan_check_pass(job, fault));
  if (job->call->gradients) FM_TRY(fm_check_sizes(kernel->mod, call, &checked, fault));
  FM_TRY(check_fit(kernel, job, fault));
  *bytes = of_plan ? fm_plan_bytes(&kernel->launch, &job->shape) : workspace_bytes(kernel, job);
  return FM_OK;
}

fm_status fm_workspace_size(const fm_kernel *kernel, const fm_call *call, size_t *bytes) {
  fm_fault fault;
  return fm_finish(size_of(kernel, call, false, bytes, &fault), &fault);
}

fm_status fm_plan_size(const fm_kernel *kernel, const fm_call *call, size_t *bytes) {
  fm_fault fault;
  return fm_finish(size_of(kernel, call, true, bytes, &fault), &fault);
}

static fm_status load_planner(void *kernel, const fm_context *context, const fm_loaded **loaded,
                              fm_fault *fault) {
  return fm_kernel_load(kernel, context, loaded, fault);
}

static fm_status create_plan(fm_kernel *kernel, const fm_call *call, void *memory, size_t bytes,
                             fm_plan **plan, fm_fault *fault) {
  FM_REQUIRE(fault, plan);
  *plan = NULL;
  FM_REQUIRE(fault, kernel);
  fm_checked checked;
  FM_TRY(fm_check_call(kernel->mod, call, (fm_needs){.tensors = kernel->mod->mask_reads}, &checked,
                       fault));
  FM_TRY(check_fit(kernel, &checked.job, fault));
  fm_found_order found;
  FM_TRY(fm_kernel_order(kernel, &checked, &found, fault));
  checked.job.order = &found.order;
  fm_plan_request request = {&kernel->mod->interface, &kernel->launch, &checked.job,
                             &checked.arguments,      load_planner,    kernel};
  return fm_plan_make(&request, memory, bytes, plan, fault);
}

fm_status fm_plan_create(fm_kernel *kernel, const fm_call *call, void *memory, size_t bytes,
                         fm_plan **plan) {
  fm_fault fault;
  return fm_finish(create_plan(kernel, call, memory, bytes, plan, &fault), &fault);
}
