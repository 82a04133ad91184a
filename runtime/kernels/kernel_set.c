/* The sets of kernels that a mod gathers, one for each spec that it is asked for. */
#include <stdio.h>
#include <string.h>

#include "runtime/args/validate.h"
#include "runtime/kernels/bundle_lookup.h"
#include "runtime/kernels/mod.h"

static fm_kernel_set *find_kernel_set(fm_mod *mod, const fm_kernel_spec *spec, int code_arch,
                                      const fm_bundle *bundles) {
  for (fm_kernel_set *set = atomic_load(&mod->kernel_sets); set; set = set->older) {
    const fm_kernel_spec *its = &set->spec;
    if (its->backend == spec->backend && its->arch == spec->arch && its->dtype == spec->dtype &&
        its->head_dim == spec->head_dim && its->value_dim == spec->value_dim &&
        its->math == spec->math && its->features == spec->features && set->code_arch == code_arch &&
        set->bundles == bundles &&
        (!(its->features & FM_FEATURE_BACKWARD) ||
         memcmp(&its->learned, &spec->learned, sizeof its->learned) == 0)) {
      return set;
    }
  }
  return NULL;
}

static void describe_kernel(fm_mod *mod, fm_kernel_set *set, int index) {
  const fm_kernel_spec *spec = &set->spec;
  const fm_launch_config *config = &set->configs.items[index].launch;
  fm_kernel *kernel = &set->kernels[index];
  int features = spec->features;
  int tile_q = set->backward ? config->tile_kv : config->tile_q;
  int tile_kv = set->backward ? config->tile_q : config->tile_kv;
  char value_dim[16] = "";
  if (spec->value_dim != spec->head_dim) {
    (void)snprintf(value_dim, sizeof value_dim, "/%d", spec->value_dim);
  }
  (void)snprintf(kernel->label, sizeof kernel->label, "%s sm_%d %s d%d%s %dx%d%s%s%s%s%s",
                 spec->backend == FM_BACKEND_HOPPER ? "hopper" : "portable", spec->arch,
                 fm_dtype_label((int)spec->dtype), spec->head_dim, value_dim, tile_q, tile_kv,
                 config->splits ? " split" : "", features & FM_FEATURE_RAGGED ? " ragged" : "",
                 features & FM_FEATURE_DROPOUT ? " dropout" : "",
                 features & FM_FEATURE_BACKWARD ? " backward" : "",
                 features & FM_FEATURE_DETERMINISTIC ? " deterministic" : "");
  kernel->mod = mod;
  kernel->launch = *config;
  kernel->code_arch = set->code_arch;
  kernel->info = (fm_kernel_info){.label = kernel->label,
                                  .backend = (int32_t)spec->backend,
                                  .arch = spec->arch,
                                  .config = index + 1,
                                  .config_count = set->configs.count,
                                  .tile_q = tile_q,
                                  .tile_kv = tile_kv,
                                  .threads = config->threads,
                                  .shared_bytes = config->shared_bytes};
  if (!set->bundled[index]) return;
  kernel->binary = set->bundled[index];
  kernel->info.log = "";
  kernel->info.origin = FM_ORIGIN_BUNDLE;
}

static fm_status list_configs(const fm_mod *mod, fm_kernel_set *set, fm_fault *fault) {
  const fm_kernel_spec *spec = &set->spec;
  if (spec->features & FM_FEATURE_BACKWARD) {
    bool learned[FM_MAX_WORDS] = {false};
    for (int i = 0; i < mod->interface.count; i++) learned[i] = FM_LEARNED_HAS(spec->learned, i);
    FM_TRY(fm_variant_build_backward(&mod->program, spec->math, learned, &set->backward, fault));
  }
  fm_status status =
      fm_configs_list(spec, fm_variant_traits(fm_kernel_set_variant(set)), &set->configs, fault);
  if (status == FM_OK) return FM_OK;
  fm_variant_free(set->backward);
  set->backward = NULL;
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
  fm_status status = list_configs(mod, set, fault);
  if (status == FM_ERROR_UNSUPPORTED) {
    set->configs.count = 0;
    set->refusal = fm_arena_string(&mod->arena, fault->message, strlen(fault->message));
    status = set->refusal ? FM_OK : FM_FAIL_MEMORY(fault);
  }
  FM_TRY(status);
  fm_bundles_attach(mod, set);
  for (int i = 0; i < set->configs.count; i++) describe_kernel(mod, set, i);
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
