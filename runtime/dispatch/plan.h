/* What a plan was made for, and whether it fits a call. */
#ifndef FM_RUNTIME_DISPATCH_PLAN_H
#define FM_RUNTIME_DISPATCH_PLAN_H

#include "runtime/dispatch/dispatch.h"
#include "runtime/launch/enqueue.h"

struct fm_plan {
  char release[16];   /* first in every release, since standalone C may be of another */
  const void *memory; /* NULL where there was nothing to analyse */
  int ordinal;        /* of the device that holds it */
  fm_hash mask_hash;
  fm_shape shape;
  int64_t head_dim;
  int tile_queries, tile_kv, packed_heads; /* zero without memory */
  bool is_ragged;                          /* the kernel that made it */
  bool is_ordered, has_patterns;           /* likewise */
  fm_extent queries, keys;
  bool queries_at_end;
  int word_count;
  fm_word words[]; /* of the declarations that the mask reads, in order */
};

/* Zero where there is nothing to analyse: no mask, no queries, or the CPU back end. */
size_t fm_plan_bytes(const fm_launch_config *config, const fm_shape *shape);

/* Fails for a backward pass. */
fm_status fm_plan_check_pass(const fm_job *job, fm_fault *fault);

/* What a plan is made for. */
typedef struct fm_plan_request {
  const fm_interface *interface;
  const fm_launch_config *config;
  const fm_job *job;
  const fm_arguments *arguments;
  /* Loads the kernel, if there turns out to be something to analyse. */
  fm_status (*load)(void *user, const fm_context *context, const fm_loaded **loaded,
                    fm_fault *fault);
  void *user;
} fm_plan_request;

/* Records the job, and enqueues its analysis. */
fm_status fm_plan_make(const fm_plan_request *request, void *memory, size_t bytes, fm_plan **plan,
                       fm_fault *fault);

/* A plan may come from a mod with the same mask and other scores, whose best tiles differ. Gives
 * `best` if that fits any plan of the candidates' job, else a candidate that does, else -1. */
int fm_plan_candidate(const fm_candidates *candidates, int best);

/* Fails, and says what differs, unless the job's plan fits it. The context is NULL for the CPU. */
fm_status fm_plan_check(const fm_interface *interface, const fm_launch_config *config,
                        const fm_job *job, const fm_context *context, fm_fault *fault);

static inline const void *fm_plan_memory(const fm_call *call) {
  return call->plan ? call->plan->memory : NULL;
}

#endif
