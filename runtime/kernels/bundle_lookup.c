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
  fm_supply *supply = fm_runtime_supply(bundle->contents.mod.runtime);
  while (!atomic_compare_exchange_weak(&supply->bundles, &bundle->older, bundle)) continue;
  return FM_OK;
}

fm_demand fm_demand_of(const fm_target *target) {
  return (fm_demand){.dtype = (int)target->dtype,
                     .head_dim = target->head_dim,
                     .value_dim = target->value_dim,
                     .features = target->features,
                     .learned = target->learned};
}

/* Walks the kernels that have a signature, whatever their architecture and configuration. */
typedef struct search {
  const fm_bundle *bundle;
  size_t next;
  const fm_mod *mod;
  const fm_target *target;
} search;

static const fm_prebuilt *next_match(search *at) {
  for (; at->bundle; at->bundle = at->bundle->older, at->next = 0) {
    const fm_bundle_contents *contents = &at->bundle->contents;
    if (!fm_hash_equal(at->bundle->mod_hash, at->mod->program.hash)) continue;
    fm_demand demand = fm_demand_of(at->target);
    while (at->next < contents->kernel_count) {
      const fm_prebuilt *kernel = &contents->kernels[at->next++];
      if (kernel->backend == (int)at->target->backend && kernel->math == (int)at->target->math &&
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

void fm_bundles_supply(const fm_mod *mod, fm_family *family) {
  search at = {family->bundles, 0, mod, &family->target};
  for (const fm_prebuilt *kernel; !family->refusal && (kernel = next_match(&at));) {
    const fm_image *image = fm_prebuilt_image(kernel, family->code_arch);
    if (!at.bundle->contents.is_current || !image || kernel->arch != family->target.arch) continue;
    /* Another release's set may be longer than this one's. */
    int index = kernel->config - 1;
    if (index > family->set.count || family->bundled[index]) continue;
    if (index == family->set.count) family->set.count++;
    family->set.configs[index].recipe = kernel->recipe;
    family->bundled[index] = binary_of(at.bundle, kernel, family->code_arch);
  }
}

int fm_bundles_nearest_arch(const fm_bundle *bundles, const fm_mod *mod, const fm_target *target,
                            const fm_device *device) {
  int nearest = 0;
  search at = {bundles, 0, mod, target};
  for (const fm_prebuilt *kernel; (kernel = next_match(&at));) {
    if (at.bundle->contents.is_current && kernel->arch > nearest &&
        fm_prebuilt_runs_on(kernel, device)) {
      nearest = kernel->arch;
    }
  }
  return nearest ? nearest : target->arch;
}

static bool is_ready(const fm_family *family, int index, const fm_device *device) {
  /* A family for another architecture than the device's is not about to run. */
  return family->bundled[index] && (!device || device->arch != family->code_arch ||
                                    fm_recipe_fits(&family->kernels[index].recipe, device));
}

fm_offer fm_bundles_offer(const fm_family *family, const fm_device *device) {
  fm_offer ready = {0}, all = {0};
  for (int i = 0; i < family->set.count; i++) {
    all.indices[all.count++] = i;
    if (is_ready(family, i, device)) ready.indices[ready.count++] = i;
  }
  return ready.count ? ready : all;
}

fm_status fm_bundles_require(const fm_mod *mod, const fm_family *family, const fm_device *device,
                             fm_fault *fault) {
  const fm_target *target = &family->target;
  if (is_ready(family, fm_bundles_offer(family, device).indices[0], device)) return FM_OK;
  search at = {family->bundles, 0, mod, target};
  while (next_match(&at)) {
    if (at.bundle->contents.is_current) continue;
    return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                   "the JIT is off, and flashmod " FM_VERSION
                   " cannot launch the kernels that flashmod %.32s put in the bundle of %.64s; "
                   "build it again, or turn the JIT on to compile its source",
                   at.bundle->contents.release, at.bundle->contents.mod.file_name);
  }
  const fm_bundle *of_mod = family->bundles;
  while (of_mod && !fm_hash_equal(of_mod->mod_hash, mod->program.hash)) of_mod = of_mod->older;
  if (!of_mod) {
    return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                   "the JIT is off, and no bundle was built from this mod with these defines");
  }
  fm_demand demand = fm_demand_of(target);
  return FM_FAIL(fault, FM_ERROR_NO_COMPILER,
                 "the JIT is off, and no bundle holds this mod's %s kernel for sm_%d and %s%s",
                 target->backend == FM_BACKEND_HOPPER ? "Hopper" : "portable", target->arch,
                 fm_demand_describe(&demand).text,
                 target->math == FM_MATH_PRECISE ? ", in precise math" : "");
}
