#include "runtime/api/inspect.h"

fm_status fm_inspect_check_plain(const fm_job *job, fm_fault *fault) {
  if (!(job->features & FM_FEATURE_RAGGED)) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                 "a mod is sampled or analysed without extents, pages or FM_CALL_QUERIES_AT_END");
}

fm_status fm_inspect_open(fm_strip *strip, const fm_mod *mod, fm_id root, const fm_checked *checked,
                          fm_fault *fault) {
  fm_value inputs[FM_INPUT_COUNT];
  fm_shape_inputs(&checked->job.shape, inputs);
  FM_TRY(fm_strip_init(strip, &mod->program.graph, root, inputs, fault));
  fm_bound *bound = FM_ARENA_NEW(&strip->arena, fm_bound, (size_t)mod->interface.count);
  if (!bound) return FM_FAIL_MEMORY(fault);
  fm_mod_bound(mod, &checked->arguments, bound);
  strip->environment.bound = bound;
  return FM_OK;
}
