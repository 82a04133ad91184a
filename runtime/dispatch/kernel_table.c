#include "runtime/dispatch/kernel_table.h"

#include "runtime/args/error.h"
#include "runtime/args/short_tensors.h"
#include "runtime/args/validate.h"
#include "runtime/args/validate_merge.h"
#include "runtime/dispatch/heuristic.h"
#include "runtime/dispatch/plan.h"

/* A call on its way to a kernel. It is large, so it is never zeroed or copied. */
typedef struct table_call {
  const fm_kernel_table *table;
  fm_call call;
  fm_call_copy storage;
  fm_job job;
  fm_arguments arguments;
  fm_context *context;
  fm_kernel_spec spec; /* of the candidates */
  fm_candidates candidates;
  const fm_prebuilt *kernel;
  const fm_loaded *loaded;
} table_call;

static fm_status accept_call(const fm_call *call, const fm_binding *bindings, fm_needs needs,
                             table_call *self, fm_fault *fault) {
  FM_REQUIRE(fault, call);
  FM_TRY(fm_descriptor_read(&self->call, sizeof self->call, call, "fm_call", fault));
  if (self->call.binding_count) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "an ahead-of-time function takes the mod's bindings as its own arguments; leave "
                   "them out of the call");
  }
  const fm_interface *interface = &self->table->interface;
  self->call.struct_size = sizeof self->call;
  self->call.bindings = bindings;
  self->call.binding_count = (size_t)interface->count;
  FM_TRY(fm_validate_shape(&self->call, &self->storage, &self->job, fault));
  return fm_bind_call(interface, needs, &self->job, &self->arguments, fault);
}

static const fm_launch_config *config_with_spec(const void *list, int index) {
  const table_call *self = list;
  const fm_launch_config *config = &self->table->kernels[index].launch;
  bool has_spec = memcmp(&config->spec, &self->spec, sizeof self->spec) == 0;
  return has_spec && fm_config_fits_device(config, &self->context->device) ? config : NULL;
}

/* The candidates are those of the latest architecture that runs on the device. */
static fm_status find_candidates(void *user, fm_kernel_spec wanted, fm_fault *fault) {
  table_call *self = user;
  const fm_kernel_table *table = self->table;
  const fm_device *device = &self->context->device;
  fm_kernel_spec *spec = &self->spec;
  *spec = wanted;
  spec->arch = fm_prebuilt_nearest_arch(table->kernels, (size_t)table->kernel_count, spec, device);
  if (!spec->arch) {
    return FM_FAIL(
        fault, FM_ERROR_UNSUPPORTED,
        "no kernel was built that runs on sm_%d and takes %s; the header lists those that were",
        device->arch, fm_describe_key(spec).text);
  }
  self->candidates =
      (fm_candidates){.count = table->kernel_count, .config_at = config_with_spec, .list = self};
  bool has_layout = self->call.out.rank == self->call.q.rank;
  return fm_candidates_admit(&self->candidates, &self->job, has_layout, fault);
}

static bool table_may_keep(void *user, const fm_scope *scope, fm_box box) {
  const table_call *self = user;
  return self->table->may_keep(scope, box.q_first, box.q_last, box.kv_first, box.kv_last);
}

static fm_status load_prebuilt(const fm_kernel_table *table, const fm_prebuilt *kernel,
                               const fm_context *context, const fm_loaded **loaded,
                               fm_fault *fault) {
  fm_images images = {.main = fm_prebuilt_image(kernel, context->device.arch)->bytes,
                      .compiler_version = kernel->compiler_version};
  bool is_utility = fm_prebuilt_is_utility(kernel);
  if (is_utility) images.utility_name = fm_utility_of((fm_utility_kind)kernel->config)->kernel_name;
  return fm_modules_get(&table->modules[kernel - table->kernels], context, images,
                        is_utility ? NULL : &kernel->launch, loaded, fault);
}

static int best_candidate(table_call *self) {
  const fm_kernel_table *table = self->table;
  int multiprocessors = fm_job_multiprocessors(&self->job, self->context->device.multiprocessors);
  uint64_t key = fm_choice_key(&table->interface, &self->job, multiprocessors);
  for (int i = 0; i < table->kernel_count; i++) {
    for (size_t j = 0; j < table->kernels[i].win_count; j++) {
      if (table->kernels[i].wins[j] == key && fm_candidate(&self->candidates, i)) return i;
    }
  }
  return fm_heuristic_pick(&self->candidates, multiprocessors,
                           table->may_keep ? table_may_keep : NULL, self);
}

static fm_status ready_kernel(table_call *self, fm_fault *fault) {
  FM_TRY(fm_context_get(self->call.q.data, &self->context, fault));
  fm_kernel_spec spec = fm_spec_of_job(&self->job);
  spec.arch = self->context->device.arch;
  spec.math = fm_math_for(spec.dtype, self->table->math);
  FM_TRY(fm_dispatch(spec, false, find_candidates, self, fault));
  int best = best_candidate(self), for_plan = fm_plan_candidate(&self->candidates, best);
  const fm_prebuilt *kernel = self->kernel = &self->table->kernels[for_plan < 0 ? best : for_plan];
  FM_TRY(fm_validate_fit(&kernel->launch.spec, &self->job, fault));
  return load_prebuilt(self->table, kernel, self->context, &self->loaded, fault);
}

static fm_status launch_prebuilt(const fm_call *call, const fm_binding *bindings, table_call *self,
                                 fm_fault *fault) {
  const fm_job *job = &self->job;
  FM_TRY(accept_call(call, bindings, (fm_needs){0}, self, fault));
  FM_TRY(fm_validate_tensors(job, false, fault));
  FM_TRY(fm_check_bound_apart(&self->table->interface, job, &self->arguments, fault));
  FM_TRY(ready_kernel(self, fault));
  const fm_launch_config *config = &self->kernel->launch;
  if (job->call->plan)
    FM_TRY(fm_plan_check(&self->table->interface, config, job, self->context, fault));
  if (fm_job_has_no_output(job)) return FM_OK;
  fm_warn_of_short_tensors(&self->table->interface, job, &self->arguments);
  FM_TRY(fm_check_call_reach(self->context, job->call, fault));
  FM_TRY(fm_check_mask_reach(self->context, &self->table->interface, job, &self->arguments, fault));
  return fm_enqueue_borrowing(self->context, self->loaded, config, job, fm_plan_memory(job->call),
                              fault);
}

fm_status fm_kernel_table_launch(const fm_kernel_table *table, const fm_call *call,
                                 const fm_binding *bindings) {
  fm_fault fault;
  table_call self;
  self.table = table;
  return fm_finish(launch_prebuilt(call, bindings, &self, &fault), &fault);
}

static fm_status measure_prebuilt(const fm_call *call, const fm_binding *bindings, bool of_plan,
                                  size_t *bytes, table_call *self, fm_fault *fault) {
  static const bool no_tensors[FM_MAX_WORDS];
  FM_REQUIRE(fault, bytes);
  FM_TRY(accept_call(call, bindings, (fm_needs){.tensors = no_tensors}, self, fault));
  FM_TRY(ready_kernel(self, fault));
  const fm_launch_config *config = &self->kernel->launch;
  const fm_job *job = &self->job;
  if (of_plan) FM_TRY(fm_plan_check_pass(job, fault));
  *bytes = of_plan ? fm_plan_bytes(config, &job->shape)
                   : fm_enqueue_workspace_size(config, job, fm_plan_memory(job->call));
  return FM_OK;
}

fm_status fm_kernel_table_workspace_size(const fm_kernel_table *table, const fm_call *call,
                                         const fm_binding *bindings, size_t *bytes) {
  fm_fault fault;
  table_call self;
  self.table = table;
  return fm_finish(measure_prebuilt(call, bindings, false, bytes, &self, &fault), &fault);
}

fm_status fm_kernel_table_plan_size(const fm_kernel_table *table, const fm_call *call,
                                    const fm_binding *bindings, size_t *bytes) {
  fm_fault fault;
  table_call self;
  self.table = table;
  return fm_finish(measure_prebuilt(call, bindings, true, bytes, &self, &fault), &fault);
}

static fm_status load_planner(void *user, const fm_context *context, const fm_loaded **loaded,
                              fm_fault *fault) {
  const table_call *self = user;
  return load_prebuilt(self->table, self->kernel, context, loaded, fault);
}

static fm_status plan_prebuilt(const fm_call *call, const fm_binding *bindings, void *memory,
                               size_t bytes, fm_plan **plan, table_call *self, fm_fault *fault) {
  const fm_interface *interface = &self->table->interface;
  FM_REQUIRE(fault, plan);
  *plan = NULL;
  FM_TRY(accept_call(call, bindings, (fm_needs){.tensors = interface->mask_reads}, self, fault));
  FM_TRY(ready_kernel(self, fault));
  fm_plan_request request = {interface,        &self->kernel->launch, &self->job,
                             &self->arguments, load_planner,          self};
  return fm_plan_make(&request, memory, bytes, plan, fault);
}

fm_status fm_kernel_table_plan_create(const fm_kernel_table *table, const fm_call *call,
                                      const fm_binding *bindings, void *memory, size_t bytes,
                                      fm_plan **plan) {
  fm_fault fault;
  table_call self;
  self.table = table;
  return fm_finish(plan_prebuilt(call, bindings, memory, bytes, plan, &self, &fault), &fault);
}

static fm_status load_utility(const void *user, const fm_context *context, fm_utility_key *key,
                              const fm_loaded **loaded, fm_fault *fault) {
  const fm_kernel_table *table = user;
  const fm_prebuilt *kernel =
      fm_prebuilt_find_utility(table->kernels, (size_t)table->kernel_count, *key);
  if (!kernel) {
    return FM_FAIL(
        fault, FM_ERROR_UNSUPPORTED,
        "no %s was built that runs on sm_%d and writes %s; the header lists those that were",
        fm_utility_of(key->kind)->name, key->arch, fm_dtype_label(key->dtype));
  }
  key->arch = kernel->launch.spec.arch;
  return load_prebuilt(table, kernel, context, loaded, fault);
}

static fm_status check_on_gpu(int backend, fm_fault *fault) {
  if (backend != FM_BACKEND_CPU) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "an ahead-of-time function has no CPU back end");
}

static fm_status merge_prebuilt(const fm_kernel_table *table, const fm_merge_desc *given,
                                fm_fault *fault) {
  fm_merge_desc desc;
  FM_TRY(fm_merge_desc_read(given, &desc, fault));
  FM_TRY(check_on_gpu(desc.backend, fault));
  return fm_merge_on_gpu(&desc, load_utility, table, fault);
}

fm_status fm_kernel_table_merge(const fm_kernel_table *table, const fm_merge_desc *desc) {
  fm_fault fault;
  return fm_finish(merge_prebuilt(table, desc, &fault), &fault);
}

static fm_status append_prebuilt(const fm_kernel_table *table, const fm_append_desc *given,
                                 fm_fault *fault) {
  fm_append_job job;
  FM_TRY(fm_validate_append(given, &job, fault));
  FM_TRY(check_on_gpu(job.desc.backend, fault));
  return fm_append_on_gpu(&job, load_utility, table, fault);
}

fm_status fm_kernel_table_append(const fm_kernel_table *table, const fm_append_desc *desc) {
  fm_fault fault;
  return fm_finish(append_prebuilt(table, desc, &fault), &fault);
}
