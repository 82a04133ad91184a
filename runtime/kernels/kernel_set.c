/* The sets of kernels that a mod gathers, one for each spec that it is asked for. */

#include <string.h>

#include "runtime/kernels/bundle_lookup.h"
#include "runtime/kernels/tuning.h"

static fm_kernel_set *find_kernel_set(fm_mod *mod, const fm_kernel_spec *spec, int code_arch,
                                      const fm_bundle *bundles) {
  for (fm_kernel_set *set = atomic_load(&mod->kernel_sets); set; set = set->older) {
    if (set->code_arch == code_arch && set->bundles == bundles &&
        memcmp(&set->spec, spec, sizeof *spec) == 0) {
      return set;
    }
  }
  return NULL;
}

static fm_kernel *add_kernel(fm_mod *mod, fm_kernel_set *set, const fm_launch_config *launch,
                             int number) {
  fm_kernel *kernel = &set->kernels[set->kernel_count++];
  kernel->mod = mod;
  kernel->launch = *launch;
  kernel->code_arch = set->code_arch;
  fm_config_label(launch, kernel->label);
  fm_config_name(launch, &set->configs, number, kernel->config_name);
  kernel->info = (fm_kernel_info){.label = kernel->label,
                                  .backend = set->spec.backend,
                                  .arch = set->spec.arch,
                                  .config = number,
                                  .tile_q = fm_config_queries(launch),
                                  .tile_kv = fm_config_keys(launch),
                                  .threads = launch->threads,
                                  .shared_bytes = launch->shared_bytes,
                                  .config_name = kernel->config_name};
  return kernel;
}

/* The newest bundle's kernel has each number. */
static fm_status add_bundled(fm_mod *mod, fm_kernel_set *set, const fm_prebuilt *prebuilt,
                             fm_binary *binary, fm_fault *fault) {
  for (int i = set->configs.count; i < set->kernel_count; i++) {
    if (set->kernels[i].info.config == prebuilt->config) return FM_OK;
  }
  fm_kernel *kernel = add_kernel(mod, set, &prebuilt->launch, prebuilt->config);
  kernel->binary = binary;
  kernel->info.log = "";
  kernel->info.origin = FM_ORIGIN_BUNDLE;
  for (size_t i = 0; i < prebuilt->win_count; i++)
    FM_TRY(fm_tuning_add(mod, set, prebuilt->wins[i], kernel->config_name, fault));
  return FM_OK;
}

static fm_status add_kernels(fm_mod *mod, fm_kernel_set *set, fm_fault *fault) {
  fm_bundle_search start = {.bundle = set->bundles, .mod = mod, .spec = &set->spec}, at = start;
  fm_binary *binary = NULL;
  size_t room = (size_t)set->configs.count;
  while (fm_bundles_next(&at, set->code_arch, &binary)) room++;
  set->kernels = FM_ARENA_NEW(&mod->arena, fm_kernel, room);
  if (!set->kernels) return FM_FAIL_MEMORY(fault);
  for (int i = 0; i < set->configs.count; i++) {
    fm_kernel *kernel = add_kernel(mod, set, &set->configs.items[i].launch, i + 1);
    kernel->config = &set->configs.items[i];
    if (!kernel->launch.ordered) continue;
    kernel->orders = FM_ARENA_NEW(&mod->arena, fm_found_order, FM_REMEMBERED_ORDERS);
    if (!kernel->orders) return FM_FAIL_MEMORY(fault);
  }
  int count = set->configs.count;
  at = start;
  for (const fm_prebuilt *found; (found = fm_bundles_next(&at, set->code_arch, &binary));) {
    FM_TRY(add_bundled(mod, set, found, binary, fault));
    if (found->config > count) count = found->config; /* another release's list may be longer */
  }
  for (int i = 0; i < set->kernel_count; i++) set->kernels[i].info.config_count = count;
  return fm_tunings_load(mod, set, fault);
}

/* An order only saves time, so a mod that outgrows a limit with its tables does without. */
static fm_status add_ordered_configs(const fm_mod *mod, fm_kernel_set *set, const bool *learned,
                                     fm_fault *fault) {
  const fm_kernel_spec *spec = &set->spec;
  if (!mod->grid || !fm_spec_may_order(spec)) return FM_OK;
  fm_status status =
      fm_variant_build_ordered(&mod->program, spec->math, learned, &set->ordered, fault);
  if (status == FM_OK)
    status = fm_configs_add_ordered(spec, fm_variant_traits(set->ordered), &set->configs, fault);
  return status == FM_ERROR_MEMORY ? status : FM_OK;
}

static fm_status fill_set(fm_mod *mod, fm_kernel_set *set, fm_fault *fault) {
  const fm_kernel_spec *spec = &set->spec;
  bool learned[FM_MAX_WORDS] = {false};
  const bool *wanted = spec->features & FM_FEATURE_BACKWARD ? learned : NULL;
  if (spec->features & (FM_FEATURE_BACKWARD | FM_FEATURE_TOLERANCE)) {
    for (int i = 0; i < mod->interface.count; i++) learned[i] = FM_LEARNED_HAS(spec->learned, i);
    FM_TRY(fm_variant_build_for(&mod->program, spec->math, wanted,
                                spec->features & FM_FEATURE_TOLERANCE, &set->own_variant, fault));
  }
  fm_status status = fm_configs_list(spec, fm_variant_traits(fm_kernel_set_variant(set, NULL)),
                                     &set->configs, fault);
  if (status == FM_OK) status = add_ordered_configs(mod, set, wanted, fault);
  if (status == FM_OK) status = add_kernels(mod, set, fault);
  if (status == FM_OK) return FM_OK;
  fm_config_list_free(&set->configs);
  fm_variant_free(set->own_variant);
  fm_variant_free(set->ordered);
  set->own_variant = set->ordered = NULL;
  return status;
}

static fm_status add_kernel_set(fm_mod *mod, const fm_kernel_spec *spec, int code_arch,
                                const fm_bundle *bundles, fm_kernel_set **added, fm_fault *fault) {
  if (!mod->variants[spec->math]) {
    fm_variant *variant = NULL;
    FM_TRY(fm_variant_build(&mod->program, spec->math, &variant, fault));
    mod->variants[spec->math] = variant;
  }
  fm_kernel_set *set = FM_ARENA_NEW(&mod->arena, fm_kernel_set, 1);
  if (!set) return FM_FAIL_MEMORY(fault);
  set->spec = *spec;
  set->code_arch = code_arch;
  set->bundles = bundles;
  set->variant = mod->variants[spec->math];
  fm_status status = fill_set(mod, set, fault);
  if (status == FM_ERROR_UNSUPPORTED) {
    set->refusal = fm_arena_string(&mod->arena, fault->message, strlen(fault->message));
    status = set->refusal ? FM_OK : FM_FAIL_MEMORY(fault);
  }
  FM_TRY(status);

  set->older = atomic_load(&mod->kernel_sets);
  atomic_store(&mod->kernel_sets, set);
  *added = set;
  return FM_OK;
}

fm_status fm_mod_kernel_set(fm_mod *mod, const fm_kernel_spec *spec, int code_arch,
                            const fm_bundle *bundles, fm_kernel_set **set, fm_fault *fault) {
  *set = find_kernel_set(mod, spec, code_arch, bundles);
  if (*set) return FM_OK;
  pthread_mutex_lock(&mod->lock);
  *set = find_kernel_set(mod, spec, code_arch, bundles);
  fm_status status = *set ? FM_OK : add_kernel_set(mod, spec, code_arch, bundles, set, fault);
  pthread_mutex_unlock(&mod->lock);
  return status;
}
