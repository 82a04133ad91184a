/* flashmod info: what was found on this machine. Finding nothing is an answer, not a failure. */
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/report.h"

static bool info(const options *given) {
  (void)given;
  printf("flashmod: %s\n", fm_version());

  fm_device_info device = {.struct_size = sizeof device};
  if (fm_device_get_info(&device) == FM_OK) {
    printf("GPU:      %s, sm_%d, %d multiprocessors, %.1f GiB (%d found)\n", device.name,
           device.arch, device.multiprocessors, (double)device.memory_bytes / (1 << 30),
           device.device_count);
    printf("driver:   CUDA %d.%d\n", device.driver_version / 1000,
           device.driver_version % 1000 / 10);
  } else {
    printf("GPU:      none: %s\n", fm_last_error()->message);
  }

  fm_compiler_info compiler = {.struct_size = sizeof compiler};
  if (fm_compiler_get_info(&compiler) == FM_OK) {
    printf("NVRTC:    %d.%d, %s\n", compiler.major, compiler.minor, compiler.path);
  } else {
    printf("NVRTC:    none: %s\n", fm_last_error()->message);
  }

  fm_runtime_stats stats = {.struct_size = sizeof stats};
  if (!succeeded(fm_runtime_get_stats(NULL, &stats))) return false;
  if (!stats.cache_problem) {
    printf("cache:    %s\n", stats.cache_dir);
  } else {
    printf("cache:    %s: %s\n", stats.cache_dir ? "read-only" : "none on disk",
           stats.cache_problem);
  }
  return true;
}

const command info_command = {
    .name = "info",
    .summary = "Say which GPU, compiler and cache were found",
    .run = info,
};
