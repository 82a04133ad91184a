/* How the kernel that a call would get treats its mask. */
#include "runtime/api/census.h"
#include "runtime/api/list_census.h"
#include "runtime/args/error.h"
#include "runtime/args/validate.h"
#include "runtime/launch/key_lists.h"

static fm_status analyse(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call,
                         const fm_count_desc *count_desc, fm_analysis *analysis, fm_fault *fault) {
  FM_REQUIRE(fault, mod);
  FM_REQUIRE(fault, analysis);
  fm_count_desc how;
  FM_TRY(fm_descriptor_read(&how, sizeof how, count_desc, "fm_count_desc", fault));
  if (how.flags & ~(uint64_t)FM_COUNT_MAY_ESTIMATE) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "fm_count_desc.flags is not made of FM_COUNT_* flags");
  }
  fm_checked checked;
  FM_TRY(fm_check_call(mod, call, (fm_needs){.tensors = mod->mask_reads}, &checked, fault));
  FM_TRY(fm_inspect_check(&checked.job, fault));
  fm_kernel_set *set = NULL;
  fm_kernel *kernel = NULL;
  FM_TRY(fm_inspect_select(mod, desc, &checked, &set, &kernel, fault));
  fm_analysis totals = {.tile_q = kernel->launch.tile_q,
                        .tile_kv = kernel->launch.tile_kv,
                        .notes = fm_variant_notes(set->variant)};
  bool has_pairs = !fm_shape_is_empty(&checked.job.shape);
  if (has_pairs && (checked.job.features & FM_FEATURE_KEY_LISTS)) {
    totals.tile_q = fm_list_tile_queries(&kernel->launch, &checked.job.shape);
    totals.tile_kv = fm_config_keys(&kernel->launch);
    FM_TRY(fm_take_list_census(mod, &checked, &how, &totals, fault));
  } else if (has_pairs) {
    totals.tile_q = fm_launch_tile_queries(&kernel->launch, &checked.job.shape);
    const fm_variant *variant = kernel->launch.ordered ? set->ordered : set->variant;
    FM_TRY(fm_take_census(kernel, variant, &checked, &how, &totals, fault));
  }
  return fm_descriptor_write(analysis, &totals, sizeof totals, "fm_analysis", fault);
}

fm_status fm_mod_count(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call,
                       const fm_count_desc *how, fm_analysis *analysis) {
  fm_fault fault;
  return fm_finish(analyse(mod, desc, call, how, analysis, &fault), &fault);
}

fm_status fm_mod_analyse(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call,
                         fm_analysis *analysis) {
  return fm_mod_count(mod, desc, call, NULL, analysis);
}
