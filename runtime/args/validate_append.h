/* Checks of what a caller passes to fm_append. */
#ifndef FM_RUNTIME_ARGS_VALIDATE_APPEND_H
#define FM_RUNTIME_ARGS_VALIDATE_APPEND_H

#include "runtime/cuda/context.h"

/* A descriptor that has passed, and whose q_out is set if its q is. */
typedef struct fm_append_job {
  fm_append_desc desc;
  int sequences;
  int most_new, capacity; /* the most rows that one sequence adds, and has room for */
  int rotary_pairs;       /* R / 2 */
} fm_append_job;

/* Copies a descriptor, and checks all of it but whether a GPU can reach its memory. */
fm_status fm_validate_append(const fm_append_desc *given, fm_append_job *job, fm_fault *fault);

fm_status fm_check_append_reach(const fm_context *context, const fm_append_desc *desc,
                                fm_fault *fault);

static inline bool fm_append_is_empty(const fm_append_job *job) {
  return !job->sequences || !job->most_new;
}

#endif
