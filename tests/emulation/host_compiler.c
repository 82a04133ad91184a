/* Stands in for NVRTC and the caches: a kernel's "cubin" is the path of a shared object, built from
 * the real templates by the host's compiler, with sanitizers. */
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/kernels/runtime.h"

/* emulation.mk sets these. */
#ifndef HOST_COMPILER
#define HOST_COMPILER "cc"
#define KERNEL_FOLDER "build/emulated"
#endif

static fm_binary *binaries;
static pthread_mutex_t binaries_lock = PTHREAD_MUTEX_INITIALIZER;

static fm_status flatten_for_host(fm_source source, fm_text *text, fm_fault *fault) {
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

static bool run_compiler(char *source_path, char *object_path) {
  static char script[] = HOST_COMPILER
      " -x c++ -std=c++17 -shared -fPIC -fno-exceptions -fno-rtti -fno-strict-aliasing"
      " -ffp-contract=off -w -Wno-psabi -I. \"$0\" -o \"$1\" -lm";
  char *arguments[] = {"sh", "-c", script, source_path, object_path, NULL};
  pid_t child = 0;
  int status = 0;
  return posix_spawnp(&child, "sh", NULL, NULL, arguments, environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

static fm_status compile_text(const fm_text *text, fm_binary *binary, fm_fault *fault) {
  char source_path[PATH_MAX];
  snprintf(source_path, sizeof source_path, KERNEL_FOLDER "/%d-%016llx.cpp", (int)getpid(),
           (unsigned long long)binary->signature.low);
  fm_text *object = &binary->compiled.code;
  fm_text_free(object);
  fm_text_format(object, "%s.so", source_path);
  FILE *file = fopen(source_path, "w");
  if (!file) return FM_FAIL(fault, FM_ERROR_IO, "cannot write %s", source_path);
  bool written = fputs(fm_text_string(text), file) >= 0;
  if (fclose(file) || !written || object->failed || !run_compiler(source_path, object->bytes)) {
    return FM_FAIL(fault, FM_ERROR_COMPILE, "cannot compile %s", source_path);
  }
  unlink(source_path);
  binary->origin = FM_ORIGIN_COMPILED;
  return FM_OK;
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

__attribute__((destructor)) static void remove_objects(void) {
  for (fm_binary *binary = binaries; binary; binary = binary->next) {
    unlink(fm_text_string(&binary->compiled.code));
  }
}

__typeof__(fm_runtime_binary) __wrap_fm_runtime_binary;

fm_status __wrap_fm_runtime_binary(fm_runtime *runtime, const fm_source *source, const char *label,
                                   fm_binary **binary, fm_fault *fault) {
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
