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

fm_demand fm_demand_of(const fm_kernel_spec *spec) {
  return (fm_demand){.dtype = (int)spec->dtype,
                     .head_dim = spec->head_dim,
                     .value_dim = spec->value_dim,
                     .features = spec->features,
                     .learned = spec->learned};
}

/* Walks the kernels that have a signature, whatever their architecture and configuration. */
typedef struct search {
  const fm_bundle *bundle;
  size_t next;
  const fm_mod *mod;
  const fm_kernel_spec *spec;
} search;

static const fm_prebuilt *next_match(search *at) {
  for (; at->bundle; at->bundle = at->bundle->older, at->next = 0) {
    const fm_bundle_contents *contents = &at->bundle->contents;
    if (!fm_hash_equal(at->bundle->mod_hash, at->mod->program.hash)) continue;
    fm_demand demand = fm_demand_of(at->spec);
    while (at->next < contents->kernel_count) {
      const fm_prebuilt *kernel = &contents->kernels[at->next++];
      if (kernel->backend == (int)at->spec->backend && kernel->math == (int)at->spec->math &&
          fm_demands_equal(&kernel->demand, &demand)) {
        return kernel;
      }
    }
  }
  return NULL;
}

static fm_binary *binary_of(const fm_bundle *bundle, const fm_prebuilt *kernel, int arch) {
  bool is_ptx = fm_prebuilt_image(kernel, arch) == &kernel->ptx;
  return &bundle->binaries[2 * (kernel - bundle->contents.kernels) + is_ptx];
}

fm_binary *fm_bundles_find_merge(const fm_bundle *bundles, fm_dtype dtype, int device_arch,
                                 int *arch) {
  fm_binary *nearest = NULL;
  for (const fm_bundle *bundle = bundles; bundle; bundle = bundle->older) {
    const fm_bundle_contents *contents = &bundle->contents;
    const fm_prebuilt *kernel =
        fm_prebuilt_find_merge(contents->kernels, contents->kernel_count, (int)dtype, device_arch);
    if (!contents->is_current || !kernel || (nearest && kernel->arch <= *arch)) continue;
    nearest = binary_of(bundle, kernel, device_arch);
    *arch = kernel->arch;
    if (*arch == device_arch) break;
  }
  return nearest;
}

void fm_bundles_attach(const fm_mod *mod, fm_kernel_set *set) {
  search at = {set->bundles, 0, mod, &set->spec};
  for (const fm_prebuilt *kernel; !set->refusal && (kernel = next_match(&at));) {
    const fm_image *image = fm_prebuilt_image(kernel, set->code_arch);
    if (!at.bundle->contents.is_current || !image || kernel->arch != set->spec.arch) continue;
    /* Another release's set may be longer than this one's. */
    int index = kernel->config - 1;
    if (index > set->configs.count || set->bundled[index]) continue;
    if (index == set->configs.count) set->configs.count++;
    set->configs.items[index].launch = kernel->launch;
    set->bundled[index] = binary_of(at.bundle, kernel, set->code_arch);
  }
}

int fm_bundles_nearest_arch(const fm_bundle *bundles, const fm_mod *mod, const fm_kernel_spec *spec,
                            const fm_device *device) {
  int nearest = 0;
  search at = {bundles, 0, mod, spec};
  for (const fm_prebuilt *kernel; (kernel = next_match(&at));) {
    if (at.bundle->contents.is_current && kernel->arch > nearest &&
        fm_prebuilt_runs_on(kernel, device)) {
      nearest = kernel->arch;
    }
  }
  return nearest ? nearest : spec->arch;
}

static bool is_ready(const fm_kernel_set *set, int index, const fm_device *device) {
  /* A kernel set for another architecture than the device's is not about to run. */
  return set->bundled[index] && (!device || device->arch != set->code_arch ||
                                 fm_config_fits_device(&set->kernels[index].launch, device));
}

fm_candidates fm_bundles_candidates(const fm_kernel_set *set, const fm_device *device) {
  fm_candidates ready = {0}, all = {0};
  for (int i = 0; i < set->configs.count; i++) {
    all.indices[all.count++] = i;
    if (is_ready(set, i, device)) ready.indices[ready.count++] = i;
  }
  return ready.count ? ready : all;
}

fm_status fm_bundles_require(const fm_mod *mod, const fm_kernel_set *set, const fm_device *device,
                             fm_fault *fault) {
  const fm_kernel_spec *spec = &set->spec;
  if (is_ready(set, fm_bundles_candidates(set, device).indices[0], device)) return FM_OK;
  search at = {set->bundles, 0, mod, spec};
  while (next_match(&at)) {
    if (at.bundle->contents.is_current) continue;
    return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                   "the JIT is off, and flashmod " FM_VERSION
                   " cannot launch the kernels that flashmod %.32s put in the bundle of %.64s; "
                   "build it again, or turn the JIT on to compile its source",
                   at.bundle->contents.release, at.bundle->contents.mod.file_name);
  }
  const fm_bundle *of_mod = set->bundles;
  while (of_mod && !fm_hash_equal(of_mod->mod_hash, mod->program.hash)) of_mod = of_mod->older;
  if (!of_mod) {
    return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                   "the JIT is off, and no bundle was built from this mod with these defines");
  }
  fm_demand demand = fm_demand_of(spec);
  return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                 "the JIT is off, and no bundle holds this mod's %s kernel for sm_%d and %s%s",
                 spec->backend == FM_BACKEND_HOPPER ? "Hopper" : "portable", spec->arch,
                 fm_demand_describe(&demand).text,
                 spec->math == FM_MATH_PRECISE ? ", in precise math" : "");
}
