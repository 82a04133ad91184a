/* Loads one copy of NVRTC with dlopen, and runs it. */
#include "runtime/jit/nvrtc.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/stack.h"
#include "runtime/cuda/driver.h"

enum {
  OLDEST_NVRTC = 12000,
  FIRST_WITH_MINIMAL = 12040,
  FIRST_WITH_OWN_CACHE = 12090,
  NVRTC_OUT_OF_MEMORY = 1
};
enum { OLDEST_ARCH_OF_NVRTC_13 = 75, NVRTC_STACK_BYTES = 128 << 20 };

typedef struct option_list {
  int count;
  const char *items[8];
  char arch[48];
} option_list;

static void list_options(int version, const fm_jit_source *source, fm_format format,
                         option_list *list) {
  (void)snprintf(list->arch, sizeof list->arch, "--gpu-architecture=%s_%d%s",
                 format == FM_FORMAT_PTX ? "compute" : "sm", source->arch,
                 source->arch_specific ? "a" : "");
  const char **next = list->items;
  *next++ = list->arch;
  *next++ = "--std=c++17";
  *next++ = "--ptxas-options=-v";
  /* A missing header would be read from the working folder. */
  *next++ = "--no-source-include";
  /* NVRTC would change the whole process's limit, which racing compiles fail to restore. */
  *next++ = "--modify-stack-limit=false";
  /* NVRTC's own cache would drop the log, and it would start the driver. */
  if (version >= FIRST_WITH_OWN_CACHE) *next++ = "--no-cache";
  /* Leaves out declarations that no template uses. The code is the same, and comes sooner. */
  if (version >= FIRST_WITH_MINIMAL) *next++ = "--minimal";
  if (source->helper_file) *next++ = "-DFM_HELPERS_APART";
  list->count = (int)(next - list->items);
}

fm_hash fm_nvrtc_key(const fm_nvrtc_file *file, const fm_jit_source *source) {
  fm_hash key = fm_source_hash(source);
  fm_hash_add(&key, &file->identity, sizeof file->identity);
  option_list options;
  list_options(file->version, source, FM_FORMAT_CUBIN, &options);
  for (int i = 0; i < options.count; i++) fm_hash_add_string(&key, options.items[i]);
  return key;
}

typedef int size_getter(void *program, size_t *size);
typedef int text_getter(void *program, char *text);

typedef struct nvrtc {
  void *library;
  int version;
  int (*nvrtcVersion)(int *major, int *minor);
  const char *(*nvrtcGetErrorString)(int result);
  int (*nvrtcGetNumSupportedArchs)(int *count);
  int (*nvrtcGetSupportedArchs)(int *archs);
  int (*nvrtcCreateProgram)(void **program, const char *source, const char *name, int header_count,
                            const char *const *headers, const char *const *names);
  int (*nvrtcDestroyProgram)(void **program);
  int (*nvrtcCompileProgram)(void *program, int option_count, const char *const *options);
  size_getter *nvrtcGetProgramLogSize, *nvrtcGetCUBINSize, *nvrtcGetPTXSize;
  text_getter *nvrtcGetProgramLog, *nvrtcGetCUBIN, *nvrtcGetPTX;
} nvrtc;

static bool find_symbol(void *library, const char *name, void *function) {
  void *symbol = dlsym(library, name);
  memcpy(function, (const void *)&symbol, sizeof symbol);
  return symbol != NULL;
}

#define FIND(api, name) find_symbol((api)->library, #name, (void *)&(api)->name)

/* The libraries stay loaded, so only the first call for a file is slow. */
static fm_status load(const fm_nvrtc_file *file, nvrtc *api, fm_fault *fault) {
  /* NVRTC opens its builtins by name alone, which fails outside the loader's path unless they are
   * loaded already. */
  bool has_builtins = !file->builtins || dlopen(file->builtins, RTLD_LAZY | RTLD_LOCAL);
  api->library = has_builtins ? dlopen(file->path, RTLD_LAZY | RTLD_LOCAL) : NULL;
  if (!api->library) {
    return FM_FAIL(fault, FM_ERROR_NO_COMPILER, "NVRTC cannot be loaded: %s", dlerror());
  }
  int major = 0, minor = 0;
  bool complete = FIND(api, nvrtcVersion) && api->nvrtcVersion(&major, &minor) == 0 &&
                  FIND(api, nvrtcGetErrorString) && FIND(api, nvrtcGetNumSupportedArchs) &&
                  FIND(api, nvrtcGetSupportedArchs) && FIND(api, nvrtcCreateProgram) &&
                  FIND(api, nvrtcDestroyProgram) && FIND(api, nvrtcCompileProgram) &&
                  FIND(api, nvrtcGetProgramLogSize) && FIND(api, nvrtcGetProgramLog) &&
                  FIND(api, nvrtcGetCUBINSize) && FIND(api, nvrtcGetCUBIN) &&
                  FIND(api, nvrtcGetPTXSize) && FIND(api, nvrtcGetPTX);
  api->version = 1000 * major + 10 * minor;
  if (complete && api->version >= OLDEST_NVRTC) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_NO_COMPILER, "%s is not NVRTC 12.0 or later", file->path);
}

static fm_status check(const nvrtc *api, int result, fm_fault *fault) {
  if (!result) return FM_OK;
  if (result == NVRTC_OUT_OF_MEMORY) return FM_FAIL_MEMORY(fault);
  return FM_FAIL(fault, FM_ERROR_COMPILE, "NVRTC failed: %s", api->nvrtcGetErrorString(result));
}

/* For a GPU that it does not know, NVRTC compiles for the latest one whose cubins run there. */
static fm_status settle_arch(const nvrtc *api, const fm_nvrtc_file *file, fm_jit_source *source,
                             fm_fault *fault) {
  int arch = source->arch, nearest = 0;
  int count = 0;
  FM_TRY(check(api, api->nvrtcGetNumSupportedArchs(&count), fault));
  int *archs = calloc((size_t)count + 1, sizeof *archs);
  if (!archs) return FM_FAIL_MEMORY(fault);
  fm_status status = check(api, api->nvrtcGetSupportedArchs(archs), fault);
  for (int i = 0; i < count; i++) {
    bool runs = source->arch_specific ? archs[i] == arch : fm_cubin_runs_on(archs[i], arch);
    if (runs && archs[i] > nearest) nearest = archs[i];
  }
  free(archs);
  if (nearest) source->arch = nearest;
  if (status != FM_OK || nearest) return status;
  const char *wanted = arch < OLDEST_ARCH_OF_NVRTC_13
                           ? "NVRTC 12 (pip install nvidia-cuda-nvrtc-cu12)"
                           : "a later NVRTC";
  return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                 "NVRTC %d.%d (%s) cannot compile for sm_%d; install %s and, if need be, name it "
                 "in FLASHMOD_NVRTC",
                 api->version / 1000, api->version % 1000 / 10, file->path, arch, wanted);
}

static fm_status create_program(const nvrtc *api, const fm_jit_source *source, void **program,
                                fm_fault *fault) {
  const char *main_text = NULL;
  FM_TRY(fm_source_main_text(source, &main_text, fault));
  const char **texts = (const char **)calloc(2 * (source->file_count + 1), sizeof *texts);
  if (!texts) return FM_FAIL_MEMORY(fault);
  const char **names = texts + source->file_count + 1;
  texts[0] = source->variant;
  names[0] = FM_VARIANT_FILE;
  int count = 1;
  for (size_t i = 0; i < source->file_count; i++) {
    if (source->files[i].text == main_text) continue;
    texts[count] = source->files[i].text;
    names[count++] = source->files[i].name;
  }
  int result = api->nvrtcCreateProgram(program, main_text, source->main_file, count, texts, names);
  free((void *)texts);
  return check(api, result, fault);
}

/* The size that NVRTC gives for a string counts its NUL. */
static fm_status fetch(const nvrtc *api, void *program, size_getter *get_size, text_getter *get,
                       bool is_string, fm_text *text, fm_fault *fault) {
  size_t size = 0;
  FM_TRY(check(api, get_size(program, &size), fault));
  char *bytes = calloc(size + 1, 1);
  if (!bytes) return FM_FAIL_MEMORY(fault);
  *text = (fm_text){.bytes = bytes, .capacity = size + 1};
  FM_TRY(check(api, get(program, text->bytes), fault));
  text->size = is_string ? strlen(text->bytes) : size;
  return FM_OK;
}

static fm_status build(const nvrtc *api, void *program, const fm_jit_source *source,
                       fm_format format, fm_compiled *compiled, fm_fault *fault) {
  bool ptx = format == FM_FORMAT_PTX;
  option_list options;
  list_options(api->version, source, format, &options);
  int result = api->nvrtcCompileProgram(program, options.count, options.items);
  FM_TRY(fetch(api, program, api->nvrtcGetProgramLogSize, api->nvrtcGetProgramLog, true,
               &compiled->log, fault));
  if (result && result != NVRTC_OUT_OF_MEMORY) {
    const char *log = fm_text_string(&compiled->log);
    /* Warnings may come first, and the message has room for only part of the log. */
    const char *first_error = strstr(log, "error");
    while (first_error && first_error > log && first_error[-1] != '\n') first_error--;
    fm_status status = strstr(log, "nvrtc-builtins") ? FM_ERROR_NO_COMPILER : FM_ERROR_COMPILE;
    return FM_FAIL(fault, status, "NVRTC failed (%s):\n%s", api->nvrtcGetErrorString(result),
                   first_error ? first_error : log);
  }
  FM_TRY(check(api, result, fault));
  compiled->compiler_version = api->version;
  if (compiled->wants_ptx) {
    FM_TRY(
        fetch(api, program, api->nvrtcGetPTXSize, api->nvrtcGetPTX, true, &compiled->ptx, fault));
  }
  return fetch(api, program, ptx ? api->nvrtcGetPTXSize : api->nvrtcGetCUBINSize,
               ptx ? api->nvrtcGetPTX : api->nvrtcGetCUBIN, ptx, &compiled->code, fault);
}

typedef struct compile_job {
  const fm_nvrtc_file *file;
  const fm_jit_source *source;
  fm_compiled *compiled;
  fm_fault *fault;
  fm_format format;
  bool is_helpers;
} compile_job;

static fm_status compile(void *user);

/* NVRTC's front end takes one program at a time. The helpers' thread starts at the last moment, so
 * that the longer compile goes first. */
static fm_status build_beside_helpers(const nvrtc *api, void *program, const compile_job *whole) {
  fm_jit_source source = *whole->source;
  source.main_file = source.helper_file;
  fm_compiled helpers = {0}, *compiled = whole->compiled;
  fm_fault fault;
  compile_job beside = {whole->file, &source, &helpers, &fault, whole->format, true};
  fm_task task;
  fm_task_start(&task, NVRTC_STACK_BYTES, compile, &beside);
  fm_status status = build(api, program, whole->source, whole->format, compiled, whole->fault);
  fm_status helpers_status = fm_task_wait(&task);
  if (status == FM_OK && helpers_status != FM_OK) {
    status = helpers_status;
    *whole->fault = fault;
  }
  compiled->helpers = helpers.code;
  fm_text_append(&compiled->log, helpers.log.bytes, helpers.log.size);
  fm_text_free(&helpers.log);
  return status == FM_OK && compiled->log.failed ? FM_FAIL_MEMORY(whole->fault) : status;
}

static fm_status compile(void *user) {
  compile_job job = *(const compile_job *)user, *self = &job;
  fm_jit_source source = *job.source;
  job.source = &source;
  fm_fault *fault = self->fault;
  nvrtc api;
  void *program = NULL;
  FM_TRY(load(self->file, &api, fault));
  FM_TRY(settle_arch(&api, self->file, &source, fault));
  FM_TRY(create_program(&api, self->source, &program, fault));
  fm_status status = self->source->helper_file && !self->is_helpers
                         ? build_beside_helpers(&api, program, self)
                         : build(&api, program, self->source, self->format, self->compiled, fault);
  (void)api.nvrtcDestroyProgram(&program);
  if (status != FM_OK) fm_compiled_free(self->compiled);
  return status;
}

/* NVRTC recurses deeply and the caller's stack may be small, so it gets a thread if one starts. */
fm_status fm_nvrtc_run(const fm_nvrtc_file *file, const fm_jit_source *source, fm_format format,
                       fm_compiled *compiled, fm_fault *fault) {
  compile_job asked = {file, source, compiled, fault, format, false};
  return fm_run_with_stack(NVRTC_STACK_BYTES, compile, &asked);
}

fm_status fm_nvrtc_describe(const fm_nvrtc_file *file, fm_compiler_info *info, fm_fault *fault) {
  nvrtc api;
  FM_TRY(load(file, &api, fault));
  /* The loader's copy of the path lasts as long as the process. */
  struct link_map *map = NULL;
  const char *path = dlinfo(api.library, RTLD_DI_LINKMAP, (void *)&map) == 0 ? map->l_name : "";
  *info = (fm_compiler_info){sizeof *info, path, api.version / 1000, api.version % 1000 / 10};
  return FM_OK;
}
