/* Stands in for NVRTC and the caches: a kernel's "cubin" is the path of a shared object, built from
 * the real templates by the host's compiler, with sanitizers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/jit/subprocess.h"
#include "runtime/kernels/runtime.h"

/* emulation.mk sets this. */
#ifndef HOST_COMPILER
#define HOST_COMPILER "cc"
#endif

static fm_binary *binaries;
static pthread_mutex_t binaries_lock = PTHREAD_MUTEX_INITIALIZER;

static fm_status flatten_for_host(fm_jit_source source, fm_text *text, fm_fault *fault) {
  fm_embedded_file *files = calloc(source.file_count, sizeof *files);
  if (!files) return FM_FAIL_MEMORY(fault);
  for (size_t i = 0; i < source.file_count; i++) {
    files[i] = source.files[i];
    if (strstr(files[i].name, "sm90/primitives.cuh") || strstr(files[i].name, "sm90/wgmma.cuh")) {
      files[i].text =
          "#include \"templates/core/fragment.cuh\"\n#include <tests/emulation/host_hopper.cuh>\n";
    } else if (strstr(files[i].name, "primitives.cuh")) {
      files[i].text = "#include \"variant.cuh\"\n#include <tests/emulation/host_primitives.cuh>\n";
    }
  }
  source.files = files;
  fm_status status = fm_source_flatten(&source, text, fault);
  free(files);
  fm_text_add(text, "#include <tests/emulation/host_entries.cuh>\n");
  return status;
}

/* The script prints the path of the shared object. */
static fm_status compile_text(const fm_text *text, fm_binary *binary, fm_fault *fault) {
  const char *arguments[] = {"tests/emulation/compile.sh", HOST_COMPILER, NULL};
  fm_outcome outcome = {0};
  fm_status status = fm_subprocess_run(arguments, text, &outcome, fault);
  if (status == FM_OK && outcome.failed) {
    fputs(fm_text_string(&outcome.errors), stderr);
    status = FM_FAIL(fault, FM_ERROR_COMPILE, "the host's compiler failed; its errors are above");
  }
  if (status == FM_OK) {
    binary->compiled.code = outcome.output;
    binary->origin = FM_ORIGIN_COMPILED;
    outcome.output = (fm_text){0};
  }
  fm_outcome_free(&outcome);
  return status;
}

static fm_binary *find_or_add(fm_hash signature) {
  pthread_mutex_lock(&binaries_lock);
  fm_binary *binary = binaries;
  while (binary && !fm_hash_equal(binary->signature, signature)) binary = binary->next;
  if (!binary) {
    binary = malloc(sizeof *binary);
    if (binary) {
      *binary = (fm_binary){binaries, signature, .lock = PTHREAD_MUTEX_INITIALIZER};
      binaries = binary;
    }
  }
  pthread_mutex_unlock(&binaries_lock);
  return binary;
}

__typeof__(fm_runtime_binary) __wrap_fm_runtime_binary;

fm_status __wrap_fm_runtime_binary(fm_runtime *runtime, const fm_jit_source *source,
                                   const char *label, fm_binary **binary, fm_fault *fault) {
  (void)runtime;
  (void)label;
  *binary = find_or_add(fm_source_hash(source));
  if (!*binary) return FM_FAIL_MEMORY(fault);
  fm_status status = FM_OK;
  pthread_mutex_lock(&(*binary)->lock);
  if ((*binary)->origin == FM_ORIGIN_NONE) {
    fm_text text = {0};
    status = flatten_for_host(*source, &text, fault);
    if (status == FM_OK) status = compile_text(&text, *binary, fault);
    fm_text_free(&text);
  }
  pthread_mutex_unlock(&(*binary)->lock);
  return status;
}
