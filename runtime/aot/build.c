/* An ahead-of-time build: lists the kernels, has them compiled, and gathers the files. */
#include <stdlib.h>

#include "runtime/aot/aot.h"
#include "runtime/args/error.h"
#include "runtime/args/validate.h"
#include "runtime/kernels/bundle.h"
#include "runtime/kernels/bundle_lookup.h"
#include "runtime/kernels/merge.h"
#include "runtime/kernels/select.h"

enum { BUNDLE, HEADER, SOURCE, JOINED_FILES };
enum { MOST_KERNEL_DESCS = 1 << 16 };

struct fm_build {
  fm_arena arena;
  fm_aot_task *tasks;
  size_t task_count;
  bool lacks_memory; /* for a task; sticky */
  fm_text joined[JOINED_FILES];
  fm_build_file *files;
  size_t file_count;
};

static void add_task(fm_build *build, fm_aot_task task) {
  fm_aot_task *tasks = realloc(build->tasks, (build->task_count + 1) * sizeof *tasks);
  build->lacks_memory |= !tasks;
  if (!tasks) return;
  task.compiled.wants_ptx = task.format == FM_FORMAT_CUBIN &&
                            !fm_backend_is_arch_specific(task.prebuilt.launch.spec.backend);
  build->tasks = tasks;
  tasks[build->task_count++] = task;
}

static void add_kernel(fm_build *build, const fm_kernel_set *set, const fm_kernel *kernel,
                       fm_format format) {
  for (size_t i = 0; i < build->task_count; i++) {
    if (build->tasks[i].kernel == kernel) return;
  }
  fm_aot_task task = {
      set, kernel, {.launch = kernel->launch, .config = kernel->info.config}, .format = format};
  memcpy(task.label, kernel->label, sizeof task.label);
  add_task(build, task);
}

static void add_merge(fm_build *build, int arch, int dtype, fm_format format) {
  fm_kernel_spec spec = {.backend = FM_PREBUILT_MERGE, .arch = arch, .dtype = dtype};
  for (size_t i = 0; i < build->task_count; i++) {
    if (memcmp(&build->tasks[i].prebuilt.launch.spec, &spec, sizeof spec) == 0) return;
  }
  fm_aot_task task = {.prebuilt.launch.spec = spec, .format = format};
  fm_merge_label(arch, (fm_dtype)dtype, task.label);
  add_task(build, task);
}

/* Results are merged into their own dtype, or gathered in f32. */
static void add_merges(fm_build *build, fm_format format) {
  for (size_t i = 0, count = build->task_count; i < count; i++) {
    fm_kernel_spec spec = build->tasks[i].prebuilt.launch.spec;
    if (spec.features & FM_FEATURE_BACKWARD) continue;
    add_merge(build, spec.arch, spec.dtype, format);
    add_merge(build, spec.arch, FM_F32, format);
  }
}

/* Adds one back end's kernels, and says which back end that was. */
static fm_status add_kernel_set(fm_build *build, fm_mod *mod, const fm_request *request,
                                fm_format format, int *backend, fm_fault *fault) {
  fm_kernel_set *set = NULL;
  fm_kernel *pinned = NULL;
  FM_TRY(fm_select(mod, request, &set, &pinned, fault));
  for (int i = 0; i < set->kernel_count; i++) {
    const fm_kernel *kernel = &set->kernels[i];
    if (!fm_desc_pins_config(&request->desc) || kernel == pinned)
      add_kernel(build, set, kernel, format);
  }
  *backend = set->spec.backend;
  return FM_OK;
}

static fm_status add_kernels(fm_build *build, fm_mod *mod, const fm_kernel_desc *given,
                             fm_format format, fm_fault *fault) {
  fm_request request = {.ignores_bundles = true};
  fm_kernel_desc *desc = &request.desc;
  FM_TRY(fm_kernel_desc_read(given, desc, fault));
  if (!desc->arch || desc->backend == FM_BACKEND_CPU) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "each kernel of a build must name a GPU architecture");
  }
  int backend = FM_BACKEND_GPU;
  FM_TRY(add_kernel_set(build, mod, &request, format, &backend, fault));
  if (desc->backend != FM_BACKEND_GPU || fm_desc_pins_config(desc)) return FM_OK;
  /* A call whose layout one back end cannot address falls back to the next. */
  while ((backend = fm_next_backend(backend, desc->arch)) != FM_BACKEND_GPU) {
    desc->backend = backend;
    fm_status status = add_kernel_set(build, mod, &request, format, &backend, fault);
    if (status != FM_ERROR_UNSUPPORTED) FM_TRY(status);
  }
  return FM_OK;
}

static fm_status list_tasks(fm_build *build, fm_mod *mod, const fm_build_desc *desc,
                            fm_fault *fault) {
  bool ptx_only = (desc->flags & FM_BUILD_PTX_ONLY) ||
                  fm_runtime_sources(mod->runtime)->compiler == FM_COMPILER_LLVM;
  fm_format format = ptx_only ? FM_FORMAT_PTX : FM_FORMAT_CUBIN;

  for (size_t i = 0; i < desc->kernel_count; i++) {
    /* The caller's descriptors may be those of another release. */
    const void *kernel = (const char *)desc->kernels + i * desc->kernels->struct_size;
    FM_TRY(add_kernels(build, mod, kernel, format, fault));
  }
  /* A caller of standalone C has no way to choose between modes. f32 is always precise. */
  unsigned modes = 0;
  for (size_t i = 0; i < build->task_count; i++) {
    const fm_kernel_spec *spec = &build->tasks[i].set->spec;
    if (spec->dtype != FM_F32) modes |= 1U << spec->math;
  }
  if (modes & (modes - 1)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "the kernels of a build must have the same math mode");
  }
  add_merges(build, format);
  return build->lacks_memory ? FM_FAIL_MEMORY(fault) : FM_OK;
}

static fm_image image_of(const fm_text *code) { return (fm_image){code->bytes, code->size}; }

static fm_prebuilt prebuilt_of(const fm_aot_task *task) {
  const fm_compiled *compiled = &task->compiled;
  bool has_cubin = task->format == FM_FORMAT_CUBIN;
  fm_prebuilt prebuilt = task->prebuilt;
  prebuilt.compiler_version = compiled->compiler_version;
  if (has_cubin) prebuilt.cubin = image_of(&compiled->code);
  prebuilt.ptx = image_of(has_cubin ? &compiled->ptx : &compiled->code);
  return prebuilt;
}

static bool add_file(fm_build *build, const char *stem, const char *suffix, fm_image image) {
  if (!image.size) return true;
  fm_text name = {0};
  fm_text_format(&name, "%s.%s", stem, suffix);
  const char *kept = name.failed ? NULL : fm_arena_string(&build->arena, name.bytes, name.size);
  fm_text_free(&name);
  build->files[build->file_count++] = (fm_build_file){kept, image.bytes, image.size};
  return kept != NULL;
}

/* Such as "causal-03-hopper-sm_90-bf16-d128-128x128.cubin". */
static bool add_images(fm_build *build, const char *name, size_t index, const fm_prebuilt *kernel) {
  fm_text stem = {0};
  fm_text_format(&stem, "%s-%02zu-%s", name, index + 1, build->tasks[index].label);
  for (size_t i = 0; i < stem.size; i++) {
    if (strchr(" /,", stem.bytes[i])) stem.bytes[i] = '-';
  }
  bool added = !stem.failed && add_file(build, stem.bytes, "cubin", kernel->cubin) &&
               add_file(build, stem.bytes, "ptx", kernel->ptx);
  fm_text_free(&stem);
  return added;
}

static fm_status gather_files(fm_build *build, const fm_mod *mod, const fm_build_desc *desc,
                              fm_fault *fault) {
  size_t count = build->task_count;
  const char *name = fm_aot_safe_name(desc->name, &build->arena);
  fm_prebuilt *kernels = FM_ARENA_NEW(&build->arena, fm_prebuilt, count);
  build->files = FM_ARENA_NEW(&build->arena, fm_build_file, JOINED_FILES + 2 * count);
  if (!name || !kernels || !build->files) return FM_FAIL_MEMORY(fault);
  for (size_t i = 0; i < count; i++) kernels[i] = prebuilt_of(&build->tasks[i]);

  fm_bundle_contents contents = {.kernels = kernels, .kernel_count = count};
  FM_TRY(fm_descriptor_read(&contents.mod, sizeof contents.mod, desc->mod, "fm_mod_desc", fault));
  if (!contents.mod.source_size) contents.mod.source_size = strlen(contents.mod.source);
  contents.mod.file_name = name; /* a path would differ from one checkout to another */
  fm_bundle_encode(&contents, &build->joined[BUNDLE]);
  fm_standalone_desc built = {mod, build->tasks[0].set->variant, name, kernels, count};
  fm_aot_write_standalone(&built, &build->joined[HEADER], &build->joined[SOURCE]);

  static const char *const suffixes[] = {[BUNDLE] = "fmb", [HEADER] = "h", [SOURCE] = "c"};
  bool whole = true;
  for (int i = 0; whole && i < JOINED_FILES; i++) {
    const fm_text *text = &build->joined[i];
    whole = !text->failed && add_file(build, name, suffixes[i], image_of(text));
  }
  for (size_t i = 0; whole && i < count; i++) whole = add_images(build, name, i, &kernels[i]);
  return whole ? FM_OK : FM_FAIL_MEMORY(fault);
}

static fm_status read_desc(const fm_build_desc *given, fm_build_desc *desc, fm_fault *fault) {
  FM_TRY(fm_descriptor_read(desc, sizeof *desc, given, "fm_build_desc", fault));
  FM_REQUIRE(fault, desc->mod);
  FM_REQUIRE(fault, desc->kernels);
  if (!desc->kernel_count || desc->kernel_count > MOST_KERNEL_DESCS) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "kernel_count is %zu; expected 1 to %d",
                   desc->kernel_count, MOST_KERNEL_DESCS);
  }
  if (desc->flags & ~(uint32_t)FM_BUILD_PTX_ONLY) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "flags is not made of FM_BUILD_* flags");
  }
  return desc->jobs < 0 ? FM_FAIL(fault, FM_ERROR_ARGUMENT, "jobs is negative") : FM_OK;
}

static fm_status run_build(const fm_build_desc *desc, fm_mod *mod, fm_build **build,
                           fm_fault *fault) {
  *build = calloc(1, sizeof **build);
  if (!*build) return FM_FAIL_MEMORY(fault);
  FM_TRY(list_tasks(*build, mod, desc, fault));
  FM_TRY(fm_aot_compile(desc, mod->runtime, (*build)->tasks, (*build)->task_count, fault));
  return gather_files(*build, mod, desc, fault);
}

fm_status fm_build_create(const fm_build_desc *desc, fm_build **build) {
  fm_fault fault;
  if (!build) return fm_finish(FM_FAIL(&fault, FM_ERROR_ARGUMENT, "build is NULL"), &fault);
  *build = NULL;
  fm_build_desc resolved;
  fm_mod *mod = NULL;
  FM_TRY(fm_finish(read_desc(desc, &resolved, &fault), &fault));
  FM_TRY(fm_mod_parse(resolved.mod, &mod));
  fm_status status = run_build(&resolved, mod, build, &fault);
  fm_mod_free(mod);
  if (status != FM_OK) {
    fm_build_free(*build);
    *build = NULL;
  }
  return fm_finish(status, &fault);
}

const fm_build_file *fm_build_get_file(const fm_build *build, size_t index) {
  return build && index < build->file_count ? &build->files[index] : NULL;
}

void fm_build_free(fm_build *build) {
  if (!build) return;
  for (size_t i = 0; i < build->task_count; i++) fm_compiled_free(&build->tasks[i].compiled);
  for (int i = 0; i < JOINED_FILES; i++) fm_text_free(&build->joined[i]);
  free(build->tasks);
  fm_arena_free(&build->arena);
  free(build);
}
