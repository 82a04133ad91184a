/* Times a call's candidates on the device, and keeps the winner. */
#include <math.h>
#include <stdlib.h>

#include "runtime/api/measure.h"
#include "runtime/args/error.h"
#include "runtime/args/validate.h"
#include "runtime/kernels/compile_pool.h"
#include "runtime/kernels/kernel.h"
#include "runtime/kernels/tuning.h"

/* A kernel must take less than this share of the best time so far. Noise then seldom changes the
 * winner from one run to the next. */
static const double WINNING_SHARE = 0.97;

typedef struct contest {
  fm_selection selection;
  fm_kernel **entrants; /* the default choice first */
  size_t count;
} contest;

static fm_status list_entrants(contest *self, fm_fault *fault) {
  const fm_selection *selection = &self->selection;
  const fm_job *job = selection->candidates.job;
  int multiprocessors = fm_job_multiprocessors(job, selection->request->device->multiprocessors);
  self->entrants = (fm_kernel **)calloc((size_t)selection->candidates.count, sizeof(fm_kernel *));
  if (!self->entrants) return FM_FAIL_MEMORY(fault);
  self->entrants[self->count++] = selection->kernel;
  for (int i = 0; i < selection->candidates.count; i++) {
    const fm_launch_config *config = fm_candidate(&selection->candidates, i);
    if (!config || &selection->set->kernels[i] == selection->kernel) continue;
    /* One that is not meant for the shape at all could take minutes. */
    if (isinf(fm_target_of(config)->estimate_cycles(config, &job->shape, multiprocessors, NULL,
                                                    NULL)))
      continue;
    self->entrants[self->count++] = &selection->set->kernels[i];
  }
  return FM_OK;
}

static fm_status compile_entrant(void *user, size_t index, const char **label, fm_fault *fault) {
  const contest *self = user;
  *label = self->entrants[index]->label;
  return fm_kernel_attach_binary(self->selection.set, self->entrants[index], fault);
}

static fm_status run_contest(contest *self, const fm_tune_desc *how, fm_fault *fault) {
  fm_selection *selection = &self->selection;
  FM_TRY(list_entrants(self, fault));
  FM_TRY(fm_compile_pool_run(
      &(fm_compile_pool){self->count, compile_entrant, self, .jobs = how->jobs}, fault));
  /* Each kernel needs a workspace of its own size. */
  fm_call call = *selection->candidates.job->call;
  call.struct_size = sizeof call;
  call.workspace = NULL;
  call.warn = NULL;
  double least = INFINITY;
  for (size_t i = 0; i < self->count; i++) {
    fm_timing timing = {0};
    FM_TRY(fm_time_kernel(self->entrants[i], &call, false, &timing, fault));
    if (how->trial)
      how->trial(how->trial_user, &self->entrants[i]->info, timing.device_microseconds);
    if (timing.device_microseconds >= WINNING_SHARE * least) continue;
    least = timing.device_microseconds;
    selection->kernel = self->entrants[i];
  }
  return fm_tuning_keep(selection->set, selection->key, selection->kernel, fault);
}

static fm_status check_tunable(const fm_kernel_desc *desc, const fm_job *job, fm_fault *fault) {
  const char *reason = NULL;
  if (fm_shape_is_empty(&job->shape) || !job->shape.kv_len) reason = "the call is empty";
  if (job->shape.split_keys) reason = "split_keys fixes the configuration, whatever the sizes";
  if (job->call->plan && !job->call->gradients) reason = "the call's plan fixes its tiles";
  if (fm_desc_pins_config(desc)) reason = "the configuration is pinned";
  if (desc->backend == FM_BACKEND_CPU) reason = "the CPU back end has no configurations";
  return reason ? FM_FAIL(fault, FM_ERROR_ARGUMENT, "there is nothing to tune: %s", reason) : FM_OK;
}

static fm_status read_tune_desc(const fm_tune_desc *given, fm_tune_desc *how, fm_fault *fault) {
  FM_TRY(fm_descriptor_read(how, sizeof *how, given, "fm_tune_desc", fault));
  if (how->flags & ~(uint32_t)FM_TUNE_AGAIN)
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "flags is not made of FM_TUNE_* flags");
  return how->jobs < 0 ? FM_FAIL(fault, FM_ERROR_ARGUMENT, "jobs is negative") : FM_OK;
}

static fm_status tune(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call,
                      const fm_tune_desc *given, fm_kernel **winner, fm_fault *fault) {
  FM_REQUIRE(fault, mod);
  fm_tune_desc how;
  fm_checked checked;
  fm_context *context = NULL;
  fm_request request = {.checked = &checked, .has_layout = true};
  FM_TRY(read_tune_desc(given, &how, fault));
  FM_TRY(fm_kernel_desc_read(desc, &request.desc, fault));
  FM_TRY(fm_check_call(mod, call, (fm_needs){0}, &checked, fault));
  FM_TRY(check_tunable(&request.desc, &checked.job, fault));
  FM_TRY(fm_validate_tensors(&checked.job, false, fault));
  FM_TRY(fm_context_get(checked.job.call->q.data, &context, fault));
  if (fm_may_be_capturing(context->driver, checked.job.call->stream)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "fm_tune waits for its stream, which is being captured");
  }
  request.device = &context->device;
  request.ignores_tuning = how.flags & FM_TUNE_AGAIN;

  contest self = {0};
  FM_TRY(fm_select_among(mod, &request, &self.selection, fault));
  fm_status status = self.selection.is_tuned ? FM_OK : run_contest(&self, &how, fault);
  free((void *)self.entrants);
  FM_TRY(status);
  const fm_loaded *loaded = NULL;
  FM_TRY(fm_kernel_attach_binary(self.selection.set, self.selection.kernel, fault));
  FM_TRY(fm_kernel_load(self.selection.kernel, context, &loaded, fault));
  if (winner) *winner = self.selection.kernel;
  return FM_OK;
}

fm_status fm_tune(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call,
                  const fm_tune_desc *how, fm_kernel **winner) {
  fm_fault fault;
  if (winner) *winner = NULL;
  return fm_finish(tune(mod, desc, call, how, winner, &fault), &fault);
}
