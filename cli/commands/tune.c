/* flashmod tune: times a call's configurations on the GPU, and keeps the winner. */
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/data/staging.h"
#include "cli/report.h"

static void print_trial(void *user, const fm_kernel_info *kernel, double microseconds) {
  int *count = user;
  printf("%3d  %-28s %10.1f us%s\n", kernel->config, kernel->config_name, microseconds,
         (*count)++ ? "" : "  (the default)");
  fflush(stdout);
}

static bool tune_pass(const options *given, fm_mod *mod, const fm_call *call) {
  int trials = 0;
  fm_tune_desc how = {sizeof how, GIVEN(given, AGAIN) ? FM_TUNE_AGAIN : 0, given->jobs, print_trial,
                      &trials};
  fm_kernel *winner = NULL;
  if (!succeeded(fm_tune(mod, &given->kernel, call, &how, &winner))) return false;
  const fm_kernel_info *info = fm_kernel_get_info(winner);
  printf("%s: %s, %s%s\n", call->gradients ? "backward" : "forward", info->config_name, info->label,
         trials ? "" : " (tuned before; --again times it anew)");
  return true;
}

static bool tune(const options *given) {
  fm_device_info gpu = {.struct_size = sizeof gpu};
  if (fm_device_get_info(&gpu) != FM_OK)
    return FAIL("tune needs a GPU: %s", fm_last_error()->message);
  fm_runtime_stats stats = {.struct_size = sizeof stats};
  if (!succeeded(fm_runtime_get_stats(given->runtime, &stats))) return false;
  if (stats.cache_problem)
    return FAIL("tune has nowhere to keep the winner: %s", stats.cache_problem);
  problem timed = {0};
  staging device = {0};
  bool ok = problem_load_to_time(given, &timed) &&
            staging_create(&timed, &given->kernel, &device) && staging_launch(&device) &&
            tune_pass(given, timed.mod, &device.call) &&
            (!device.backward_kernel || tune_pass(given, timed.mod, &device.backward_call));
  staging_free(&device);
  problem_free(&timed);
  return ok;
}

const command tune_command = {
    .name = "tune",
    .operand = "F.mod",
    .summary = "Time each configuration on the GPU, and keep the fastest for this shape",
    .accepted = (PROBLEM_OPTIONS & ~OPTION(CONFIG)) | TRAINING_OPTIONS | SUPPLY_OPTIONS |
                OPTION(AGAIN) | OPTION(JOBS),
    .misuse = problem_misuse,
    .run = tune,
};
