#include "runtime/launch/enqueue.h"

#include "runtime/args/validate.h"
#include "runtime/launch/order/ordered.h"
#include "runtime/launch/targets.h"

fm_status fm_check_reach(const fm_context *context, const fm_call *call, const void *address,
                         const char *name, fm_fault *fault) {
  return fm_context_check_reach(context, address, call->stream, name, fault);
}

static const void *address_of(const fm_tensor *tensor) {
  return tensor && tensor->rank && !fm_tensor_is_empty(tensor) ? tensor->data : NULL;
}

static fm_status check_bound_reach(const fm_context *context, const fm_interface *interface,
                                   const fm_job *job, const fm_arguments *arguments,
                                   fm_fault *fault) {
  for (int i = 0; i < interface->count; i++) {
    const char *name = interface->declarations[i].name;
    FM_TRY(fm_check_reach(context, job->call, address_of(arguments->tensors[i]), name, fault));
    const void *gradient = job->learned ? address_of(job->learned[i]) : NULL;
    fm_status status = gradient ? fm_check_reach(context, job->call, gradient, name, fault) : FM_OK;
    if (status == FM_ERROR_ARGUMENT) {
      fm_fault cause = *fault;
      return FM_FAIL(fault, status, "the gradient of %s", cause.message);
    }
    FM_TRY(status);
  }
  return FM_OK;
}

static fm_status check_feature_reach(const fm_context *context, const fm_call *call,
                                     fm_fault *fault) {
  static const fm_gradients none;
  const fm_gradients *gradients = call->gradients ? call->gradients : &none;
  const struct {
    const char *name;
    const void *address;
  } all[] = {{"queries.starts", call->queries.starts},
             {"queries.lengths", call->queries.lengths},
             {"queries.positions", call->queries.positions},
             {"queries.global_lengths", call->queries.global_lengths},
             {"keys.starts", call->keys.starts},
             {"keys.lengths", call->keys.lengths},
             {"keys.positions", call->keys.positions},
             {"keys.global_lengths", call->keys.global_lengths},
             {"page_table", address_of(&call->page_table)},
             {"key_lists.indices", address_of(&call->key_lists.indices)},
             {"dropout.device_seed", call->dropout.device_seed},
             {"dropout.device_offset", call->dropout.device_offset},
             {"dout", address_of(&gradients->dout)},
             {"dlse", address_of(&gradients->dlse)},
             {"dq", address_of(&gradients->dq)},
             {"dk", address_of(&gradients->dk)},
             {"dv", address_of(&gradients->dv)}};
  for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
    if (all[i].address) FM_TRY(fm_check_reach(context, call, all[i].address, all[i].name, fault));
  }
  return FM_OK;
}

fm_status fm_check_mask_reach(const fm_context *context, const fm_interface *interface,
                              const fm_job *job, const fm_arguments *arguments, fm_fault *fault) {
  if (job->features) FM_TRY(check_feature_reach(context, job->call, fault));
  return check_bound_reach(context, interface, job, arguments, fault);
}

fm_status fm_check_call_reach(const fm_context *context, const fm_call *call, fm_fault *fault) {
  FM_TRY(fm_check_reach(context, call, address_of(&call->q), "q", fault));
  FM_TRY(fm_check_reach(context, call, address_of(&call->k), "k", fault));
  FM_TRY(fm_check_reach(context, call, address_of(&call->v), "v", fault));
  FM_TRY(fm_check_reach(context, call, address_of(&call->q_scale), "q_scale", fault));
  FM_TRY(fm_check_reach(context, call, address_of(&call->k_scale), "k_scale", fault));
  FM_TRY(fm_check_reach(context, call, address_of(&call->v_scale), "v_scale", fault));
  FM_TRY(fm_check_reach(context, call, address_of(&call->out), "out", fault));
  FM_TRY(fm_check_reach(context, call, address_of(&call->lse), "lse", fault));
  FM_TRY(fm_check_reach(context, call, address_of(&call->max_scores), "max_scores", fault));
  return fm_check_reach(context, call, call->workspace_size ? call->workspace : NULL, "workspace",
                        fault);
}

bool fm_job_has_no_output(const fm_job *job) {
  return fm_shape_is_empty(&job->shape) && !job->call->gradients;
}

size_t fm_enqueue_workspace_size(const fm_launch_config *config, const fm_job *job,
                                 const void *plan) {
  if (fm_job_has_no_output(job)) return 0;
  if (config->ordered) return fm_ordered_workspace_size(config, job, plan != NULL);
  return fm_target_of(config)->workspace_size(config, job, plan != NULL);
}

static fm_status launch_pass(const fm_loaded *loaded, const fm_launch_config *config,
                             const fm_job *job, const void *plan, fm_fault *fault) {
  if (config->ordered) return fm_launch_ordered(loaded, config, job, plan, fault);
  return fm_target_of(config)->launch(loaded, config, job, plan, fault);
}

fm_status fm_enqueue(const fm_loaded *loaded, const fm_launch_config *config, const fm_job *job,
                     const void *plan, fm_fault *fault) {
  const fm_target *target = fm_target_of(config);
  if (target->check_layout) FM_TRY(target->check_layout(job->call, fault));
  if (!fm_target_takes(config, job)) return fm_refuse_job(fault);
  int spare = job->call->spare_multiprocessors;
  if (!spare) return launch_pass(loaded, config, job, plan, fault);
  if (spare >= loaded->device.multiprocessors) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "spare_multiprocessors is %d, but the device has only %d", spare,
                   loaded->device.multiprocessors);
  }
  fm_loaded on_fewer = *loaded;
  on_fewer.device.multiprocessors -= spare;
  if (fm_config_pairs_blocks(config) && on_fewer.device.multiprocessors > 1)
    on_fewer.device.multiprocessors /= config->resident_blocks;
  return launch_pass(&on_fewer, config, job, plan, fault);
}

fm_status fm_enqueue_borrowing(fm_context *context, const fm_loaded *loaded,
                               const fm_launch_config *config, const fm_job *job, const void *plan,
                               fm_fault *fault) {
  const fm_call *call = job->call;
  size_t borrowed = call->workspace ? 0 : fm_enqueue_workspace_size(config, job, plan);
  if (!borrowed) return fm_enqueue(loaded, config, job, plan, fault);

  fm_call completed = *call;
  fm_job with_workspace = *job;
  with_workspace.call = &completed;
  completed.workspace_size = borrowed;
  FM_TRY(fm_context_borrow(context, borrowed, call->stream, &completed.workspace, fault));
  fm_status status = fm_enqueue(loaded, config, &with_workspace, plan, fault);
  fm_context_return(context, completed.workspace, call->stream);
  return status;
}
