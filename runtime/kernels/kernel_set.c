/* The families of kernels that a mod gathers, one for each target that it is asked for. */
#include <stdio.h>
#include <string.h>

#include "runtime/args/validate.h"
#include "runtime/kernels/bundle_lookup.h"
#include "runtime/kernels/mod.h"

static fm_family *find_family(fm_mod *mod, const fm_target *target, int code_arch,
                              const fm_bundle *bundles) {
  for (fm_family *family = atomic_load(&mod->families); family; family = family->older) {
    const fm_target *its = &family->target;
    if (its->backend == target->backend && its->arch == target->arch &&
        its->dtype == target->dtype && its->head_dim == target->head_dim &&
        its->value_dim == target->value_dim && its->math == target->math &&
        its->features == target->features && family->code_arch == code_arch &&
        family->bundles == bundles &&
        (!(its->features & FM_FEATURE_BACKWARD) ||
         memcmp(&its->learned, &target->learned, sizeof its->learned) == 0)) {
      return family;
    }
  }
  return NULL;
}

static void describe_kernel(fm_mod *mod, fm_family *family, int index) {
  const fm_target *target = &family->target;
  const fm_recipe *recipe = &family->set.configs[index].recipe;
  fm_kernel *kernel = &family->kernels[index];
  int features = target->features;
  int tile_q = family->backward ? recipe->tile_kv : recipe->tile_q;
  int tile_kv = family->backward ? recipe->tile_q : recipe->tile_kv;
  char value_dim[16] = "";
  if (target->value_dim != target->head_dim) {
    (void)snprintf(value_dim, sizeof value_dim, "/%d", target->value_dim);
  }
  (void)snprintf(kernel->label, sizeof kernel->label, "%s sm_%d %s d%d%s %dx%d%s%s%s%s%s",
                 target->backend == FM_BACKEND_HOPPER ? "hopper" : "portable", target->arch,
                 fm_dtype_label((int)target->dtype), target->head_dim, value_dim, tile_q, tile_kv,
                 recipe->splits ? " split" : "", features & FM_FEATURE_RAGGED ? " ragged" : "",
                 features & FM_FEATURE_DROPOUT ? " dropout" : "",
                 features & FM_FEATURE_BACKWARD ? " backward" : "",
                 features & FM_FEATURE_DETERMINISTIC ? " deterministic" : "");
  kernel->mod = mod;
  kernel->recipe = *recipe;
  kernel->code_arch = family->code_arch;
  kernel->info = (fm_kernel_info){.label = kernel->label,
                                  .backend = (int32_t)target->backend,
                                  .arch = target->arch,
                                  .config = index + 1,
                                  .config_count = family->set.count,
                                  .tile_q = tile_q,
                                  .tile_kv = tile_kv,
                                  .threads = recipe->threads,
                                  .shared_bytes = recipe->shared_bytes};
  if (!family->bundled[index]) return;
  kernel->binary = family->bundled[index];
  kernel->info.log = "";
  kernel->info.origin = FM_ORIGIN_BUNDLE;
}

static fm_status list_configs(const fm_mod *mod, fm_family *family, fm_fault *fault) {
  const fm_target *target = &family->target;
  if (target->features & FM_FEATURE_BACKWARD) {
    bool learned[FM_MAX_WORDS] = {false};
    for (int i = 0; i < mod->interface.count; i++) learned[i] = FM_LEARNED_HAS(target->learned, i);
    FM_TRY(
        fm_variant_build_backward(&mod->program, target->math, learned, &family->backward, fault));
  }
  fm_status status =
      fm_configs_list(target, fm_variant_traits(fm_family_variant(family)), &family->set, fault);
  if (status == FM_OK) return FM_OK;
  fm_variant_free(family->backward);
  family->backward = NULL;
  return status;
}

static fm_status add_family(fm_mod *mod, const fm_target *target, int code_arch,
                            const fm_bundle *bundles, fm_family **added, fm_fault *fault) {
  if (!mod->variants[target->math]) {
    fm_variant *variant = NULL;
    FM_TRY(fm_variant_build(&mod->program, target->math, &variant, fault));
    mod->variants[target->math] = variant;
  }
  fm_family *family = FM_ARENA_NEW(&mod->arena, fm_family, 1);
  if (!family) return FM_FAIL_MEMORY(fault);
  family->target = *target;
  family->code_arch = code_arch;
  family->bundles = bundles;
  family->variant = mod->variants[target->math];
  fm_status status = list_configs(mod, family, fault);
  if (status == FM_ERROR_UNSUPPORTED) {
    family->set.count = 0;
    family->refusal = fm_arena_string(&mod->arena, fault->message, strlen(fault->message));
    status = family->refusal ? FM_OK : FM_FAIL_MEMORY(fault);
  }
  FM_TRY(status);
  fm_bundles_supply(mod, family);
  for (int i = 0; i < family->set.count; i++) describe_kernel(mod, family, i);
  family->older = atomic_load(&mod->families);
  atomic_store(&mod->families, family);
  *added = family;
  return FM_OK;
}

fm_status fm_mod_family(fm_mod *mod, const fm_target *target, int code_arch,
                        const fm_bundle *bundles, fm_family **family, fm_fault *fault) {
  *family = find_family(mod, target, code_arch, bundles);
  if (*family) return FM_OK;
  pthread_mutex_lock(&mod->lock);
  *family = find_family(mod, target, code_arch, bundles);
  fm_status status = *family ? FM_OK : add_family(mod, target, code_arch, bundles, family, fault);
  pthread_mutex_unlock(&mod->lock);
  return status;
}
