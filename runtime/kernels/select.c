/* Settles a request's spec, its template, and its configuration. */
#include "runtime/kernels/select.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/args/validate.h"
#include "runtime/kernels/bundle_lookup.h"
#include "runtime/kernels/plan.h"
#include "runtime/launch/heuristic.h"

enum { HOPPER_ARCH = 90, OLDEST_ARCH = 50, NEWEST_ARCH = 999 };

fm_status fm_check_call(const fm_mod *mod, const fm_call *call, fm_needs needs, fm_checked *checked,
                        fm_fault *fault) {
  FM_TRY(fm_validate_shape(call, &checked->storage, &checked->job, fault));
  return fm_bind_call(&mod->interface, needs, &checked->job, &checked->arguments, fault);
}

fm_status fm_check_sizes(const fm_mod *mod, const fm_call *call, fm_checked *checked,
                         fm_fault *fault) {
  static const bool no_tensors[FM_MAX_WORDS];
  return fm_check_call(mod, call, (fm_needs){no_tensors, true}, checked, fault);
}

static fm_status check_range(const char *field, int value, int least, int most, fm_fault *fault) {
  if (!value || (value >= least && value <= most)) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                 "fm_kernel_desc.%s is %d; expected %d to %d, or 0 for the default", field, value,
                 least, most);
}

fm_status fm_kernel_desc_read(const fm_kernel_desc *given, fm_kernel_desc *desc, fm_fault *fault) {
  FM_TRY(fm_descriptor_read(desc, sizeof *desc, given, "fm_kernel_desc", fault));
  FM_TRY(check_range("backend", desc->backend, FM_BACKEND_GPU, FM_BACKEND_CPU, fault));
  FM_TRY(check_range("arch", desc->arch, OLDEST_ARCH, NEWEST_ARCH, fault));
  FM_TRY(check_range("math", desc->math, FM_MATH_FAST, FM_MATH_PRECISE, fault));
  FM_TRY(check_range("config", desc->config, 1, FM_MAX_CONFIGS, fault));
  FM_TRY(check_range("dtype", desc->dtype, FM_BF16, FM_F32, fault));
  FM_TRY(check_range("head_dim", desc->head_dim, 1, FM_MAX_LENGTH, fault));
  FM_TRY(check_range("value_dim", desc->value_dim, 1, FM_MAX_LENGTH, fault));
  if (desc->features >= 2 * FM_FEATURE_DETERMINISTIC) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "fm_kernel_desc.features is 0x%x, which is not made of FM_FEATURE_* flags",
                   desc->features);
  }
  if (desc->learned_count) FM_REQUIRE(fault, desc->learned);
  return FM_OK;
}

/* Takes a field from the descriptor or the call, which must agree. */
static fm_status settle(const char *field, int asked, int of_call, int *value, fm_fault *fault) {
  *value = asked ? asked : of_call;
  if (!*value) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "fm_kernel_desc.%s must be set when there is no call",
                   field);
  }
  if (!of_call || of_call == *value) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "fm_kernel_desc.%s is %d, but the call's is %d", field,
                 asked, of_call);
}

static fm_status settle_spec(const fm_request *request, fm_kernel_spec *spec, fm_fault *fault) {
  const fm_kernel_desc *desc = &request->desc;
  const fm_call *call = request->checked ? request->checked->job.call : NULL;
  int dtype = 0, value_dim = desc->value_dim || call ? desc->value_dim : desc->head_dim;
  FM_TRY(settle("dtype", desc->dtype, call ? call->q.dtype : 0, &dtype, fault));
  FM_TRY(
      settle("head_dim", desc->head_dim, call ? (int)call->q.sizes[3] : 0, &spec->head_dim, fault));
  FM_TRY(settle("value_dim", value_dim, call ? (int)call->v.sizes[3] : 0, &spec->value_dim, fault));
  spec->dtype = (fm_dtype)dtype;
  spec->arch = desc->arch ? desc->arch : request->device->arch;
  spec->math = dtype == FM_F32 ? FM_MATH_PRECISE : (fm_math)desc->math;
  return FM_OK;
}

static fm_status settle_features(const fm_mod *mod, const fm_request *request, fm_kernel_spec *spec,
                                 fm_fault *fault) {
  const fm_kernel_desc *desc = &request->desc;
  const fm_job *job = request->checked ? &request->checked->job : NULL;
  spec->features = (int)desc->features | (job ? job->features : 0);
  if (!(spec->features & FM_FEATURE_BACKWARD)) {
    spec->features &= ~FM_FEATURE_DETERMINISTIC; /* a forward pass always is */
    if (!desc->learned_count) return FM_OK;
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "fm_kernel_desc.learned needs FM_FEATURE_BACKWARD, or a call with gradients");
  }
  for (size_t i = 0; i < desc->learned_count; i++) {
    int index = 0;
    FM_TRY(fm_find_learned(&mod->interface, desc->learned[i], &index, fault));
    FM_LEARNED_ADD(spec->learned, index);
  }
  for (int i = 0; !desc->learned_count && job && job->learned && i < job->declaration_count; i++) {
    if (job->learned[i]) FM_LEARNED_ADD(spec->learned, i);
  }
  return FM_OK;
}

static fm_status try_template(fm_mod *mod, const fm_request *request, fm_kernel_spec spec,
                              fm_backend backend, fm_kernel_set **set, fm_fault *fault) {
  if (backend == FM_BACKEND_HOPPER && spec.arch != HOPPER_ARCH) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "the Hopper template needs sm_90, not sm_%d",
                   spec.arch);
  }
  spec.backend = backend;
  fm_kernel_sources *sources = fm_runtime_sources(mod->runtime);
  const fm_bundle *bundles = request->ignores_bundles ? NULL : atomic_load(&sources->bundles);
  bool needs_bundle = !request->ignores_bundles && !sources->has_jit;
  if (needs_bundle && !request->desc.arch) {
    spec.arch = fm_bundles_nearest_arch(bundles, mod, &spec, request->device);
  }
  bool forced =
      backend == FM_BACKEND_PORTABLE && request->device && request->device->arch > spec.arch;
  FM_TRY(fm_mod_kernel_set(mod, &spec, forced ? request->device->arch : spec.arch, bundles, set,
                           fault));
  if ((*set)->refusal) return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "%s", (*set)->refusal);
  if (needs_bundle) FM_TRY(fm_bundles_require(mod, *set, request->device, fault));
  if (!request->has_layout || fm_shape_is_empty(&request->checked->job.shape)) return FM_OK;
  return fm_launch_check_layout(backend, request->checked->job.call, fault);
}

static fm_status select_kernel_set(fm_mod *mod, const fm_request *request, fm_kernel_set **set,
                                   fm_fault *fault) {
  fm_kernel_spec spec = {0};
  FM_TRY(settle_spec(request, &spec, fault));
  FM_TRY(settle_features(mod, request, &spec, fault));
  if (request->desc.backend != FM_BACKEND_GPU) {
    return try_template(mod, request, spec, (fm_backend)request->desc.backend, set, fault);
  }
  if (spec.arch != HOPPER_ARCH) {
    return try_template(mod, request, spec, FM_BACKEND_PORTABLE, set, fault);
  }
  fm_status status = try_template(mod, request, spec, FM_BACKEND_HOPPER, set, fault);
  if (status != FM_ERROR_UNSUPPORTED && status != FM_ERROR_NO_COMPILER) return status;
  /* Where both fail, the reason that matters most is that of the device's own template. */
  fm_fault second;
  fm_status later = try_template(mod, request, spec, FM_BACKEND_PORTABLE, set, &second);
  if (later == FM_OK) return FM_OK;
  if (later == status && later == FM_ERROR_UNSUPPORTED &&
      strcmp(fault->message, second.message) != 0) {
    fm_fault first = *fault;
    return FM_FAIL(fault, status, "%s; %s", first.message, second.message);
  }
  if (later == FM_ERROR_UNSUPPORTED || later == status) return status;
  *fault = second;
  return later;
}

typedef struct tile_test {
  const fm_variant *variant;
  const fm_bound *bound;
  fm_value *scratch;
} tile_test;

static bool may_keep(void *user, const fm_scope *scope, fm_box box) {
  const tile_test *test = user;
  fm_value inputs[FM_INPUT_COUNT];
  fm_shape_inputs(&(fm_shape){.batch = scope->batch,
                              .heads = scope->heads,
                              .kv_heads = scope->kv_heads,
                              .q_len = scope->q_len,
                              .kv_len = scope->kv_len},
                  inputs);
  return fm_variant_may_keep(test->variant, &(fm_environment){inputs, .bound = test->bound}, box,
                             test->scratch);
}

static fm_status rank_configs(const fm_mod *mod, const fm_kernel_set *set,
                              const fm_checked *checked, const fm_candidates *candidates,
                              int multiprocessors, int *index, fm_fault *fault) {
  fm_launch_config configs[FM_MAX_CONFIGS];
  for (int i = 0; i < candidates->count; i++)
    configs[i] = set->kernels[candidates->indices[i]].launch;
  fm_bound bound[FM_MAX_WORDS];
  fm_mod_bound(mod, &checked->arguments, bound);
  for (int i = 0; i < mod->interface.count; i++) bound[i].tensor = NULL; /* on the device */

  tile_test test = {set->variant, bound,
                    calloc(fm_variant_scratch_count(set->variant) + 1, sizeof(fm_value))};
  if (!test.scratch) return FM_FAIL_MEMORY(fault);
  bool can_test = fm_variant_traits(set->variant)->has_mask && !checked->arguments.lacks_parameter;
  *index =
      candidates->indices[fm_heuristic_pick(configs, candidates->count, &checked->job,
                                            multiprocessors, can_test ? may_keep : NULL, &test)];
  free(test.scratch);
  return FM_OK;
}

static uint64_t mix(uint64_t hash, long long value) {
  hash = (hash ^ (uint64_t)value) * UINT64_C(0x9e3779b97f4a7c15);
  return hash ^ (hash >> 29);
}

/* Covers all that rank_configs reads. A collision could cost speed, but never correctness. */
static uint64_t choice_hash(const fm_mod *mod, const fm_checked *checked, int multiprocessors) {
  const fm_shape *shape = &checked->job.shape;
  const int sizes[] = {multiprocessors,
                       shape->batch,
                       shape->heads,
                       shape->kv_heads,
                       shape->q_len,
                       shape->kv_len,
                       shape->packed_queries,
                       shape->packed_keys,
                       shape->split_keys,
                       fm_query_shift(&checked->job),
                       checked->arguments.lacks_parameter};
  uint64_t hash = 0;
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) hash = mix(hash, sizes[i]);
  for (int i = 0; i < mod->interface.count; i++) {
    if (mod->mask_reads[i] && !mod->interface.declarations[i].rank) {
      hash = mix(hash, checked->job.words[mod->first_word[i]].i);
    }
  }
  return hash;
}

/* A remembered choice is one word, so that it needs no lock: a hash, with the index plus one in
 * place of the low bits that picked its slot. */
static fm_status best_config(const fm_mod *mod, fm_kernel_set *set, const fm_request *request,
                             int *index, fm_fault *fault) {
  const fm_checked *checked = request->checked;
  fm_candidates candidates = fm_bundles_candidates(set, request->device);
  *index = candidates.indices[0];
  if (candidates.count == 1 || !checked) return FM_OK;
  int multiprocessors =
      request->device ? request->device->multiprocessors : FM_ASSUMED_MULTIPROCESSORS;
  uint64_t hash = choice_hash(mod, checked, multiprocessors), slot = hash % FM_REMEMBERED_CHOICES;
  uint64_t choice = atomic_load(&set->choices[slot]) - (hash - slot);
  if (choice >= 1 && choice <= (uint64_t)set->configs.count) {
    *index = (int)choice - 1;
    return FM_OK;
  }
  FM_TRY(rank_configs(mod, set, checked, &candidates, multiprocessors, index, fault));
  atomic_store(&set->choices[slot], hash - slot + (uint64_t)*index + 1);
  return FM_OK;
}

/* A plan may come from a mod with the same mask and other scores, whose best tiles differ. */
static int config_for_plan(const fm_kernel_set *set, const fm_job *job, int best) {
  const fm_plan *plan = job->call->plan;
  if (!plan || job->call->gradients ||
      fm_plan_has_tiles(plan, &set->kernels[best].launch, &job->shape))
    return best;
  for (int i = 0; i < set->configs.count; i++) {
    if (fm_plan_has_tiles(plan, &set->kernels[i].launch, &job->shape)) return i;
  }
  return best;
}

fm_status fm_select(fm_mod *mod, const fm_request *request, fm_kernel_set **set, fm_kernel **kernel,
                    fm_fault *fault) {
  FM_TRY(select_kernel_set(mod, request, set, fault));
  int index = request->desc.config - 1, count = (*set)->configs.count;
  if (index >= count) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "fm_kernel_desc.config is %d; expected 1 to %d",
                   index + 1, count);
  }
  if (index < 0) {
    FM_TRY(best_config(mod, *set, request, &index, fault));
    if (request->checked) index = config_for_plan(*set, &request->checked->job, index);
  }
  *kernel = &(*set)->kernels[index];
  return FM_OK;
}
