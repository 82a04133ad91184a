/* Loads bundles into a runtime, and finds their kernels. */
#include "runtime/kernels/bundle_lookup.h"

#include <stdlib.h>

#include "runtime/args/error.h"
#include "runtime/args/validate.h"
#include "runtime/kernels/bundle.h"

struct fm_bundle {
  fm_bundle *older;
  fm_arena arena;
  fm_bundle_contents contents;
  fm_hash mod_hash;    /* worked out on loading, since it may differ between releases */
  fm_binary *binaries; /* for each kernel, its cubin and then its PTX; the arena owns their code */
};

void fm_bundles_free(fm_bundle *bundles) {
  while (bundles) {
    fm_bundle *older = bundles->older;
    for (size_t i = 0; bundles->binaries && i < 2 * bundles->contents.kernel_count; i++) {
      fm_modules_free(&bundles->binaries[i].modules);
    }
    fm_arena_free(&bundles->arena);
    free(bundles);
    bundles = older;
  }
}

static fm_status unpack(const void *bytes, size_t size, fm_bundle *bundle, fm_fault *fault) {
  const fm_bundle_contents *contents = &bundle->contents;
  FM_TRY(fm_bundle_decode(bytes, size, &bundle->arena, &bundle->contents, fault));
  fm_program program;
  FM_TRY(fm_program_parse(&contents->mod, &program, fault));
  bundle->mod_hash = program.hash;
  fm_program_free(&program);

  bundle->binaries = FM_ARENA_NEW(&bundle->arena, fm_binary, 2 * contents->kernel_count + 1);
  if (!bundle->binaries) return FM_FAIL_MEMORY(fault);
  for (size_t i = 0; i < 2 * contents->kernel_count; i++) {
    const fm_prebuilt *kernel = &contents->kernels[i / 2];
    fm_image image = i % 2 ? kernel->ptx : kernel->cubin;
    bundle->binaries[i].origin = FM_ORIGIN_BUNDLE;
    bundle->binaries[i].compiled =
        (fm_compiled){.code = {(char *)image.bytes, image.size, 0, false},
                      .compiler_version = kernel->compiler_version};
  }
  return FM_OK;
}

static fm_status open_bundle(fm_runtime *runtime, const void *bytes, size_t size,
                             fm_bundle **bundle, fm_fault *fault) {
  FM_REQUIRE(fault, bytes);
  *bundle = calloc(1, sizeof **bundle);
  if (!*bundle) return FM_FAIL_MEMORY(fault);
  FM_TRY(unpack(bytes, size, *bundle, fault));
  FM_TRY(fm_runtime_resolve(&runtime, fault));
  (*bundle)->contents.mod.runtime = runtime;
  return FM_OK;
}

fm_status fm_bundle_load(fm_runtime *runtime, const void *bytes, size_t size, fm_mod **mod) {
  fm_fault fault;
  fm_bundle *bundle = NULL;
  if (mod) *mod = NULL;
  fm_status status = fm_finish(open_bundle(runtime, bytes, size, &bundle, &fault), &fault);
  if (status == FM_OK && mod) status = fm_mod_parse(&bundle->contents.mod, mod);
  if (status != FM_OK) {
    fm_bundles_free(bundle);
    return status;
  }
  fm_kernel_sources *sources = fm_runtime_sources(bundle->contents.mod.runtime);
  while (!atomic_compare_exchange_weak(&sources->bundles, &bundle->older, bundle)) continue;
  return FM_OK;
}

static bool is_of_mod(const fm_bundle *bundle, const fm_mod *mod) {
  return fm_hash_equal(bundle->mod_hash, mod->program.hash);
}

/* Whatever its architecture, and whether or not it can be launched. */
static const fm_prebuilt *next_with_key(fm_bundle_search *at) {
  for (; at->bundle; at->bundle = at->bundle->older, at->next = 0) {
    const fm_bundle_contents *contents = &at->bundle->contents;
    while (is_of_mod(at->bundle, at->mod) && at->next < contents->kernel_count) {
      const fm_prebuilt *kernel = &contents->kernels[at->next++];
      if (fm_prebuilt_has_key(kernel, at->spec)) return kernel;
    }
  }
  return NULL;
}

static fm_binary *binary_of(const fm_bundle *bundle, const fm_prebuilt *kernel, int arch) {
  bool is_ptx = fm_prebuilt_image(kernel, arch) == &kernel->ptx;
  return &bundle->binaries[2 * (kernel - bundle->contents.kernels) + is_ptx];
}

fm_binary *fm_bundles_find_utility(const fm_bundle *bundles, fm_utility_key key, int *arch) {
  fm_binary *nearest = NULL;
  for (const fm_bundle *bundle = bundles; bundle; bundle = bundle->older) {
    const fm_bundle_contents *contents = &bundle->contents;
    const fm_prebuilt *kernel =
        fm_prebuilt_find_utility(contents->kernels, contents->kernel_count, key);
    if (!contents->is_current || !kernel || (nearest && kernel->launch.spec.arch <= *arch))
      continue;
    nearest = binary_of(bundle, kernel, key.arch);
    *arch = kernel->launch.spec.arch;
    if (*arch == key.arch) break;
  }
  return nearest;
}

const fm_prebuilt *fm_bundles_next(fm_bundle_search *at, int arch, fm_binary **binary) {
  for (const fm_prebuilt *kernel; (kernel = next_with_key(at));) {
    if (at->bundle->contents.is_current && kernel->launch.spec.arch == at->spec->arch &&
        fm_prebuilt_image(kernel, arch)) {
      *binary = binary_of(at->bundle, kernel, arch);
      return kernel;
    }
  }
  return NULL;
}

int fm_bundles_nearest_arch(const fm_bundle *bundles, const fm_mod *mod, const fm_kernel_spec *spec,
                            const fm_device *device) {
  int nearest = 0;
  for (const fm_bundle *bundle = bundles; bundle; bundle = bundle->older) {
    const fm_bundle_contents *contents = &bundle->contents;
    if (!contents->is_current || !is_of_mod(bundle, mod)) continue;
    int arch = fm_prebuilt_nearest_arch(contents->kernels, contents->kernel_count, spec, device);
    if (arch > nearest) nearest = arch;
  }
  return nearest;
}

fm_status fm_bundles_explain_miss(const fm_bundle *bundles, const fm_mod *mod,
                                  const fm_kernel_spec *spec, fm_fault *fault) {
  fm_bundle_search at = {bundles, 0, mod, spec};
  while (next_with_key(&at)) {
    if (at.bundle->contents.is_current) continue;
    return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                   "the JIT is off, and flashmod " FM_VERSION
                   " cannot launch the kernels that flashmod %.32s put in the bundle of %.64s; "
                   "build it again, or turn the JIT on to compile its source",
                   at.bundle->contents.release, at.bundle->contents.mod.file_name);
  }
  const fm_bundle *of_mod = bundles;
  while (of_mod && !is_of_mod(of_mod, mod)) of_mod = of_mod->older;
  if (!of_mod) {
    return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                   "the JIT is off, and no bundle was built from this mod with these defines");
  }

  return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                 "the JIT is off, and no bundle holds this mod's %s kernel for sm_%d and %s%s",
                 fm_backend_title(spec->backend), spec->arch, fm_describe_key(spec).text,
                 spec->math == FM_MATH_PRECISE ? ", in precise math" : "");
}
