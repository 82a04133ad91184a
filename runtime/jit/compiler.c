/* Chooses among the copies of NVRTC. */
#include "runtime/jit/compiler.h"

#include "runtime/args/descriptor.h"
#include "runtime/args/error.h"
#include "runtime/cuda/driver.h"

#include "runtime/jit/nvrtc.h"

void fm_compiled_free(fm_compiled *compiled) {
  fm_text_free(&compiled->code);
  fm_text_free(&compiled->helpers);
  fm_text_free(&compiled->log);
  fm_text_free(&compiled->ptx);
}

fm_status fm_compiler_try_each(int arch, fm_compiler_attempt *attempt, void *user,
                               fm_fault *fault) {
  fm_nvrtc_files found;
  fm_status status = fm_nvrtc_search(arch, fm_driver_version(), &found, fault);
  if (status == FM_OK) status = attempt(user, &found.files[0], fault);
  for (int i = 1; i < found.count && status == FM_ERROR_NO_COMPILER; i++) {
    fm_fault later;
    status = attempt(user, &found.files[i], &later);
    if (status != FM_OK && status != FM_ERROR_NO_COMPILER) *fault = later;
  }
  fm_arena_free(&found.arena);
  return status;
}

static fm_status describe(void *info, const fm_nvrtc_file *file, fm_fault *fault) {
  FM_REQUIRE(fault, info);
  fm_compiler_info ours;
  FM_TRY(fm_nvrtc_describe(file, &ours, fault));
  return fm_descriptor_write(info, &ours, sizeof ours, "fm_compiler_info", fault);
}

fm_status fm_compiler_get_info(fm_compiler_info *info) {
  fm_fault fault;
  return fm_finish(fm_compiler_try_each(0, describe, info, &fault), &fault);
}
