/* Records all that a mask's analysis depends on, and compares it with later calls. */
#include "runtime/kernels/plan.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/args/validate.h"

#define SHAPE_FORMAT "B %d, H %d, H_KV %d, Q_LEN %d, KV_LEN %d"
#define SHAPE_SIZES(shape) \
  (shape).batch, (shape).heads, (shape).kv_heads, (shape).q_len, (shape).kv_len

static bool has_analysis(const fm_launch_config *config, const fm_shape *shape) {
  return fm_config_has_plan(config) && !fm_shape_is_empty(shape);
}

size_t fm_plan_bytes(const fm_launch_config *config, const fm_shape *shape) {
  return has_analysis(config, shape) ? fm_launch_plan_size(config, shape) : 0;
}

/* The words that a declaration adds to a plan. */
static int recorded_words(const fm_mod *mod, int index) {
  return mod->mask_reads[index] ? fm_declaration_words(&mod->interface.declarations[index]) : 0;
}

fm_plan *fm_plan_record(const fm_kernel *kernel, const fm_job *job) {
  const fm_mod *mod = kernel->mod;
  size_t total = 0;
  for (int i = 0; i < mod->interface.count; i++) total += (size_t)recorded_words(mod, i);
  fm_plan *plan = calloc(1, sizeof *plan + total * sizeof(fm_word));
  if (!plan) return NULL;
  plan->mask_hash = mod->program.mask_hash;
  plan->shape = job->shape;
  plan->is_ragged = kernel->launch.spec.features & FM_FEATURE_RAGGED;
  plan->queries = job->call->queries;
  plan->keys = job->call->keys;
  plan->queries_at_end = job->call->flags & FM_CALL_QUERIES_AT_END;
  if (has_analysis(&kernel->launch, &job->shape)) {
    plan->tile_queries = fm_launch_tile_queries(&kernel->launch, &job->shape);
    plan->tile_kv = kernel->launch.tile_kv;
  }
  for (int i = 0; i < mod->interface.count; i++) {
    for (int j = 0; j < recorded_words(mod, i); j++) {
      plan->words[plan->word_count++] = job->words[mod->first_word[i] + j];
    }
  }
  return plan;
}

bool fm_plan_has_tiles(const fm_plan *plan, const fm_launch_config *config, const fm_shape *shape) {
  return !has_analysis(config, shape) ||
         (plan->tile_kv == config->tile_kv &&
          plan->tile_queries == fm_launch_tile_queries(config, shape));
}

static fm_status check_bindings(const fm_plan *plan, const fm_mod *mod, const fm_job *job,
                                fm_fault *fault) {
  int at = 0;
  for (int i = 0; i < mod->interface.count; i++) {
    for (int j = 0; j < recorded_words(mod, i); j++, at++) {
      if (at < plan->word_count && plan->words[at].i == job->words[mod->first_word[i] + j].i)
        continue;
      return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                     "plan was made with another binding of '%s', which the mask reads",
                     mod->interface.declarations[i].name);
    }
  }
  return FM_OK;
}

static fm_status check_extents(const fm_plan *plan, const fm_job *job, fm_fault *fault) {
  const fm_call *call = job->call;
  const char *field = NULL;
  if (plan->shape.split_keys != job->shape.split_keys) field = "split_keys";
  if (plan->queries_at_end != !!(call->flags & FM_CALL_QUERIES_AT_END))
    field = "FM_CALL_QUERIES_AT_END";
  if (memcmp(&plan->keys, &call->keys, sizeof plan->keys) != 0 ||
      plan->shape.packed_keys != job->shape.packed_keys)
    field = "keys";
  if (memcmp(&plan->queries, &call->queries, sizeof plan->queries) != 0 ||
      plan->shape.packed_queries != job->shape.packed_queries)
    field = "queries";
  if (!field) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "plan was made for a call that differs in %s", field);
}

fm_status fm_plan_check(const fm_kernel *kernel, const fm_job *job, const fm_context *context,
                        fm_fault *fault) {
  const fm_plan *plan = job->call->plan;
  const fm_launch_config *config = &kernel->launch;
  if (job->call->gradients) return FM_OK; /* it goes key by key, and makes its own */
  if (!fm_hash_equal(plan->mask_hash, kernel->mod->program.mask_hash)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "plan was made for another mask");
  }
  FM_TRY(check_extents(plan, job, fault));
  if (memcmp(&plan->shape, &job->shape, sizeof job->shape) != 0) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "plan was made for " SHAPE_FORMAT ", but the call has " SHAPE_FORMAT,
                   SHAPE_SIZES(plan->shape), SHAPE_SIZES(job->shape));
  }
  if (has_analysis(config, &job->shape) &&
      plan->is_ragged != !!(config->spec.features & FM_FEATURE_RAGGED)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "plan was made by a kernel that differs in FM_FEATURE_RAGGED");
  }
  if (!fm_plan_has_tiles(plan, config, &job->shape)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "plan was made for tiles of %dx%d, but the kernel's are %dx%d",
                   plan->tile_queries, plan->tile_kv, fm_launch_tile_queries(config, &job->shape),
                   config->tile_kv);
  }
  if (plan->memory && context && plan->ordinal != context->ordinal) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "plan was made on device %d, but the call is on %d",
                   plan->ordinal, context->ordinal);
  }
  return check_bindings(plan, kernel->mod, job, fault);
}

void fm_plan_free(fm_plan *plan) { free(plan); }
