/* Records all that a mask's analysis depends on, and compares it with later calls. */
#include "runtime/dispatch/plan.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/args/validate.h"
#include "runtime/launch/order/ordered.h"

enum { PLAN_MEMORY_ALIGNMENT = 16 };

#define SHAPE_FORMAT "B %d, H %d, H_KV %d, Q_LEN %d, KV_LEN %d"
#define SHAPE_SIZES(shape) \
  (shape).batch, (shape).heads, (shape).kv_heads, (shape).q_len, (shape).kv_len

static bool has_analysis(const fm_launch_config *config, const fm_shape *shape) {
  return fm_config_has_plan(config) && !fm_shape_is_empty(shape);
}

size_t fm_plan_bytes(const fm_launch_config *config, const fm_shape *shape) {
  return has_analysis(config, shape) ? fm_launch_plan_size(config, shape) : 0;
}

/* Copies the words of the declarations that the mask reads, and gives their count. */
static int gather_words(const fm_interface *interface, const fm_job *job, fm_word *words) {
  int count = 0;
  for (int i = 0, first = 0; i < interface->count; i++) {
    int size = fm_declaration_words(&interface->declarations[i]);
    for (int j = 0; interface->mask_reads[i] && j < size; j++)
      words[count++] = job->words[first + j];
    first += size;
  }
  return count;
}

/* As yet without memory; NULL when out of host memory. */
static fm_plan *record_job(const fm_interface *interface, const fm_launch_config *config,
                           const fm_job *job) {
  fm_word words[FM_MAX_WORDS];
  int count = gather_words(interface, job, words);
  fm_plan *plan = calloc(1, sizeof *plan + (size_t)count * sizeof(fm_word));
  if (!plan) return NULL;
  memcpy(plan->release, FM_VERSION, sizeof FM_VERSION);
  plan->mask_hash = interface->mask_hash;
  plan->shape = job->shape;
  plan->head_dim = job->call->q.sizes[3];
  plan->is_ragged = config->spec.features & FM_FEATURE_RAGGED;
  plan->is_ordered = config->ordered;
  plan->has_patterns = fm_config_plans_patterns(config);
  plan->queries = job->call->queries;
  plan->keys = job->call->keys;
  plan->queries_at_end = job->call->flags & FM_CALL_QUERIES_AT_END;
  if (has_analysis(config, &job->shape)) {
    plan->tile_queries = fm_launch_tile_queries(config, &job->shape);
    plan->tile_kv = config->tile_kv;
    plan->packed_heads = fm_launch_planned_heads(config, &job->shape);
  }
  plan->word_count = count;
  memcpy(plan->words, words, (size_t)count * sizeof *words);
  return plan;
}

fm_status fm_plan_check_pass(const fm_job *job, fm_fault *fault) {
  if (job->features & FM_FEATURE_KEY_LISTS) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "a call with key_lists takes no plan");
  }
  if (!job->call->gradients) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "gradients is set, but plans are for the forward pass");
}

static fm_status fill_plan(const fm_plan_request *request, void *memory, size_t bytes,
                           fm_plan *plan, fm_fault *fault) {
  const fm_job *job = request->job;
  size_t needed = fm_plan_bytes(request->config, &job->shape);
  if (!needed) return FM_OK;
  FM_REQUIRE(fault, memory);
  if (bytes < needed || (uintptr_t)memory % PLAN_MEMORY_ALIGNMENT) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "memory is %zu bytes at %p; the plan needs %zu, aligned to %d", bytes, memory,
                   needed, PLAN_MEMORY_ALIGNMENT);
  }
  fm_context *context = NULL;
  const fm_loaded *loaded = NULL;
  FM_TRY(fm_context_get(memory, &context, fault));
  FM_TRY(fm_check_reach(context, job->call, memory, "memory", fault));
  FM_TRY(fm_check_mask_reach(context, request->interface, job, request->arguments, fault));
  FM_TRY(request->load(request->user, context, &loaded, fault));
  plan->memory = memory;
  plan->ordinal = context->ordinal;
  if (request->config->ordered)
    return fm_launch_ordered_plan(loaded, request->config, job, memory, fault);
  return fm_launch_plan(loaded, request->config, job, memory, fault);
}

fm_status fm_plan_make(const fm_plan_request *request, void *memory, size_t bytes, fm_plan **plan,
                       fm_fault *fault) {
  FM_TRY(fm_plan_check_pass(request->job, fault));
  fm_plan *made = record_job(request->interface, request->config, request->job);
  if (!made) return FM_FAIL_MEMORY(fault);
  fm_status status = fill_plan(request, memory, bytes, made, fault);
  if (status == FM_OK) {
    *plan = made;
  } else {
    free(made);
  }
  return status;
}

static bool has_form(const fm_plan *plan, const fm_launch_config *config) {
  return plan->is_ordered == config->ordered &&
         plan->has_patterns == fm_config_plans_patterns(config);
}

static bool has_tiles(const fm_plan *plan, const fm_launch_config *config, const fm_shape *shape) {
  return !has_analysis(config, shape) ||
         (plan->tile_kv == config->tile_kv && has_form(plan, config) &&
          plan->packed_heads == fm_launch_planned_heads(config, shape) &&
          plan->tile_queries == fm_launch_tile_queries(config, shape));
}

int fm_plan_candidate(const fm_candidates *candidates, int best) {
  const fm_job *job = candidates->job;
  const fm_plan *plan = job && !job->call->gradients ? job->call->plan : NULL;
  if (!plan || (best >= 0 && has_tiles(plan, fm_candidate(candidates, best), &job->shape)))
    return best;
  for (int i = 0; i < candidates->count; i++) {
    const fm_launch_config *config = fm_candidate(candidates, i);
    if (config && has_tiles(plan, config, &job->shape)) return i;
  }
  return -1;
}

static fm_status check_bindings(const fm_plan *plan, const fm_interface *interface,
                                const fm_job *job, fm_fault *fault) {
  fm_word words[FM_MAX_WORDS];
  int count = gather_words(interface, job, words);
  for (int i = 0, at = 0; at < count; i++) {
    int size = interface->mask_reads[i] ? fm_declaration_words(&interface->declarations[i]) : 0;
    for (; size; size--, at++) {
      if (at < plan->word_count && plan->words[at].i == words[at].i) continue;
      return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                     "plan was made with another binding of '%s', which the mask reads",
                     interface->declarations[i].name);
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

fm_status fm_plan_check(const fm_interface *interface, const fm_launch_config *config,
                        const fm_job *job, const fm_context *context, fm_fault *fault) {
  const fm_plan *plan = job->call->plan;

  if (job->call->gradients) return FM_OK; /* it goes key by key, and makes its own */
  if (fm_config_has_tolerance(config)) return fm_refuse_plan(fault);
  if (strncmp(plan->release, FM_VERSION, sizeof plan->release) != 0) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "plan was made by another release of flashmod");
  }
  if (!fm_hash_equal(plan->mask_hash, interface->mask_hash)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "plan was made for another mask");
  }
  if (interface->mask_reads_head_dim && plan->head_dim != job->call->q.sizes[3]) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "plan was made for another HEAD_DIM, which the mask reads");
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
  if (has_analysis(config, &job->shape) && !has_form(plan, config)) {
    return FM_FAIL(
        fault, FM_ERROR_ARGUMENT,
        "plan was made by a kernel that orders its tokens or lists its tiles in another way");
  }
  if (!has_tiles(plan, config, &job->shape)) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "plan was made for tiles of %dx%d, but the kernel's are %dx%d",
                   plan->tile_queries, plan->tile_kv, fm_launch_tile_queries(config, &job->shape),
                   config->tile_kv);
  }
  if (plan->memory && context && plan->ordinal != context->ordinal) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "plan was made on device %d, but the call is on %d",
                   plan->ordinal, context->ordinal);
  }
  return check_bindings(plan, interface, job, fault);
}

void fm_plan_free(fm_plan *plan) { free(plan); }
