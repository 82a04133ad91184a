/* flashmod run: computes attention on files or on seeded inputs. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/accuracy.h"
#include "cli/array.h"
#include "cli/commands.h"
#include "cli/files.h"
#include "cli/inputs.h"
#include "cli/npy.h"
#include "cli/report.h"
#include "cli/staging.h"
#include "cli/supply.h"

#define GPU_OPTIONS (OPTION(ARCH) | OPTION(TEMPLATE) | OPTION(CONFIG) | SUPPLY_OPTIONS)

static bool run_on_gpu(const options *given, problem *host) {
  if (!outputs_create(&host->call, given->kernel.dtype)) return false;
  staging device;
  bool ok = staging_create(host, &given->kernel, &device) &&
            succeeded(fm_launch(device.kernel, &device.call)) && staging_fetch(&device, host);
  if (ok) {
    const fm_kernel_info *info = fm_kernel_get_info(device.kernel);
    printf("template: %s (configuration %d of %d, %s in %.3f s)\n", info->label, info->config,
           info->config_count, origin_phrase(info), info->seconds);
  }
  staging_free(&device);
  return ok;
}

/* Asking for a particular kernel asks for the GPU, so only a plain run may settle for the CPU. */
static bool uses_cpu(const options *given) {
  if (given->given & (OPTION(DEVICE) | GPU_OPTIONS)) return given->device == FM_BACKEND_CPU;
  fm_device_info device = {.struct_size = sizeof device};
  if (fm_device_get_info(&device) != FM_ERROR_NO_DEVICE) return false;
  NOTE("no GPU, so this runs on the CPU: %s", fm_last_error()->message);
  return true;
}

static bool judge(const fm_call *got, const fm_call *reference) {
  accuracy found = accuracy_measure(got, reference, false);
  printf(
      "verify: %s: largest error against the CPU back end is %.3g for a row of out (relative; "
      "tolerance %.3g) and %.3g for lse\n",
      found.wrong_rows ? "FAILED" : "ok", found.row_error, found.row_tolerance, found.lse_error);
  return !found.wrong_rows || FAIL("%zu rows are NaN or past the tolerance; the first is %s",
                                   found.wrong_rows, sizes_describe(3, found.first_wrong).text);
}

static bool verify(const problem *ran, bool on_cpu) {
  if (on_cpu) {
    NOTE("the CPU back end is its own reference, so only a NaN can fail --verify here");
    return judge(&ran->call, &ran->call);
  }
  fm_call reference = ran->call;
  bool ok = compute_on_cpu(ran->mod, &reference) && judge(&ran->call, &reference);
  outputs_free(&reference);
  return ok;
}

static bool save(const char *folder, const fm_call *call) {
  size_t out_size = 0, lse_size = 0;
  char *out_path = npy_path(folder, "out"), *lse_path = npy_path(folder, "lse");
  void *out = npy_encode(&call->out, &out_size), *lse = npy_encode(&call->lse, &lse_size);
  file_contents files[] = {{out_path, out, out_size}, {lse_path, lse, lse_size}};
  bool ok = out_path && lse_path && ((out && lse) || FAIL("out of memory")) &&
            folder_create(folder) && files_write(files, 2);
  if (ok) printf("wrote %s and %s\n", out_path, lse_path);
  free(out_path);
  free(lse_path);
  free(out);
  free(lse);
  return ok;
}

static bool compute(const options *given, problem *loaded) {
  bool on_cpu = uses_cpu(given);
  if (on_cpu ? !compute_on_cpu(loaded->mod, &loaded->call) : !run_on_gpu(given, loaded))
    return false;
  if (on_cpu) printf("template: cpu\n");
  return (!given->outputs || save(given->outputs, &loaded->call)) &&
         (!GIVEN(given, VERIFY) || verify(loaded, on_cpu));
}

static bool run(const options *given) {
  problem loaded = {0};
  bool ok = mod_load(given, &loaded.mod) && problem_load(given, &loaded) && compute(given, &loaded);
  problem_free(&loaded);
  return ok;
}

static const char *misuse(const options *given) {
  if (given->device == FM_BACKEND_CPU && (given->given & GPU_OPTIONS)) {
    return "--arch, --template, --config, --compiler, --bundle and --no-jit choose a GPU kernel, "
           "and do not go with --device cpu";
  }
  if (given->inputs && !(given->given & (OPTION(SHAPE) | OPTION(OUTPUTS) | OPTION(VERIFY)))) {
    return "give --outputs or --verify, or the result would be lost";
  }
  return problem_misuse(given);
}

const command run_command = {
    .name = "run",
    .operand = "F.mod",
    .summary = "Compute attention on .npy files or on seeded inputs",
    .accepted =
        PROBLEM_OPTIONS | SUPPLY_OPTIONS | OPTION(OUTPUTS) | OPTION(DEVICE) | OPTION(VERIFY),
    .misuse = misuse,
    .run = run,
};
