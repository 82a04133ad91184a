/* Finds clang, and gives it the templates behind a prelude. */
#include "runtime/jit/llvm.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/jit/subprocess.h"

#define PRELUDE_FILE "templates/core/llvm_prelude.cuh"
#define ADVICE "install clang-22, or name it in FLASHMOD_CLANG"

/* Earlier releases ignore __grid_constant__. */
enum { OLDEST_CLANG = 20, LATEST_SOUGHT = 40 };

static const char *const clang_options[] = {
    "-xcuda", "-std=c++17", "-O3", "-S", "--cuda-device-only", "--cuda-path=/nonexistent",
    "-nocudainc", "-nocudalib", "-nostdinc", "--no-default-config", "-fuse-cuid=none",
    "-fno-strict-aliasing",
    /* Fragments stay in registers only if all is inlined and unrolled. */
    "-mllvm=-inline-threshold=1000000", "-mllvm=-inlinehint-threshold=1000000",
    "-mllvm=-locally-hot-callsite-threshold=1000000",
    "-mllvm=-inline-cold-callsite-threshold=1000000", "-mllvm=-pragma-unroll-threshold=10000000",
    "-Werror=unknown-attributes", "-o-", "-"};
enum { CLANG_OPTION_COUNT = sizeof clang_options / sizeof *clang_options };

static fm_status identify(const char *program, fm_clang *clang, fm_fault *fault) {
  fm_outcome outcome = {0};
  fm_status status =
      fm_subprocess_run((const char *[]){program, "--version", NULL}, NULL, &outcome, fault);
  const char *said = fm_text_string(&outcome.output), *version = strstr(said, "clang version ");
  long major = version ? strtol(version + strlen("clang version "), NULL, 10) : 0;
  clang->identity = fm_hash_of(said, strlen(said));
  (void)snprintf(clang->path, sizeof clang->path, "%s", program);
  fm_outcome_free(&outcome);
  FM_TRY(status);
  if (major >= OLDEST_CLANG) return FM_OK;
  if (!major) return FM_FAIL(fault, FM_ERROR_NO_COMPILER, "%s is not clang; " ADVICE, program);
  return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                 "%s is clang %ld, and the LLVM compiler needs %d or later; " ADVICE, program,
                 major, OLDEST_CLANG);
}

fm_status fm_clang_find(fm_clang *clang, fm_fault *fault) {
  char path[PATH_MAX];
  const char *named = secure_getenv("FLASHMOD_CLANG");
  if (named && *named) {
    if (fm_subprocess_find(named, path)) return identify(path, clang, fault);
    return FM_FAIL(fault, FM_ERROR_NO_COMPILER, "FLASHMOD_CLANG is %s, which is no program", named);
  }
  for (int major = LATEST_SOUGHT; major >= OLDEST_CLANG; major--) {
    char name[32];
    (void)snprintf(name, sizeof name, "clang-%d", major);
    if (fm_subprocess_find(name, path)) return identify(path, clang, fault);
  }
  if (fm_subprocess_find("clang", path)) return identify(path, clang, fault);
  return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                 "the LLVM compiler needs clang %d or later, and the PATH has none; " ADVICE,
                 OLDEST_CLANG);
}

fm_hash fm_clang_key(const fm_clang *clang, const fm_jit_source *source) {
  fm_hash key = fm_source_hash(source);
  fm_hash_add(&key, &clang->identity, sizeof clang->identity);
  for (int i = 0; i < CLANG_OPTION_COUNT; i++) fm_hash_add_string(&key, clang_options[i]);
  return key;
}

/* The earliest that knows the architecture, so that the most drivers take it. 80 is CUDA 12.0's. */
static int ptx_version(int arch) {
  if (arch <= 90) return 80;
  if (arch <= 101) return 86;
  if (arch == 120) return 87;
  return arch == 103 || arch == 121 ? 88 : 90;
}

static fm_status write_input(const fm_jit_source *source, fm_text *input, fm_fault *fault) {
  fm_jit_source prelude = *source;
  prelude.main_file = PRELUDE_FILE;
  FM_TRY(fm_source_flatten(&prelude, input, fault));
  return fm_source_flatten(source, input, fault);
}

fm_status fm_clang_run(const fm_clang *clang, const fm_jit_source *source, fm_compiled *compiled,
                       fm_fault *fault) {
  char arch[48], ptx[48];
  (void)snprintf(arch, sizeof arch, "--cuda-gpu-arch=sm_%d%s", source->arch,
                 source->arch_specific ? "a" : "");
  (void)snprintf(ptx, sizeof ptx, "--cuda-feature=+ptx%d", ptx_version(source->arch));
  const char *arguments[3 + CLANG_OPTION_COUNT + 1] = {clang->path, arch, ptx};
  for (int i = 0; i < CLANG_OPTION_COUNT; i++) arguments[3 + i] = clang_options[i];

  fm_text input = {0};
  fm_outcome outcome = {0};
  fm_status status = write_input(source, &input, fault);
  if (status == FM_OK) status = fm_subprocess_run(arguments, &input, &outcome, fault);
  fm_text_free(&input);
  if (status == FM_OK && (outcome.failed || !outcome.output.size)) {
    status = FM_FAIL(fault, FM_ERROR_COMPILE, "%s failed:\n%s", clang->path,
                     fm_text_string(&outcome.errors));
  }
  if (status == FM_OK) {
    *compiled = (fm_compiled){.code = outcome.output, .log = outcome.errors};
  } else {
    fm_outcome_free(&outcome);
  }
  return status;
}
