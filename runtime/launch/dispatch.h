/* Which kernels may take a call. The JIT and standalone C both come through here. */
#ifndef FM_RUNTIME_LAUNCH_DISPATCH_H
#define FM_RUNTIME_LAUNCH_DISPATCH_H

#include "runtime/launch/targets.h"

/* Looks among one back end's kernels. FM_ERROR_UNSUPPORTED and FM_ERROR_NO_COMPILER mean that none
 * will do. */
typedef fm_status fm_backend_attempt(void *user, int backend, fm_fault *fault);

/* Tries each back end that the architecture has, fastest first, until one will do. */
fm_status fm_try_backends(int arch, fm_backend_attempt *attempt, void *user, fm_fault *fault);

/* A view of some of the kernels in a list. */
typedef struct fm_candidates {
  int count;
  const fm_launch_config *(*config_at)(const void *list, int index); /* NULL for the others */
  const void *list;
  /* Set by fm_candidates_admit. */
  const fm_job *job;
  unsigned refused_rows; /* a bit for each target that cannot address the job's tensors */
} fm_candidates;

/* Narrows the candidates to those that take the job, which may be NULL. `has_layout` says whether
 * its addresses and strides count. Fails with FM_ERROR_UNSUPPORTED where none is left. */
fm_status fm_candidates_admit(fm_candidates *candidates, const fm_job *job, bool has_layout,
                              fm_fault *fault);

/* NULL for a kernel that is no candidate. */
const fm_launch_config *fm_candidate(const fm_candidates *candidates, int index);

/* The failure for a kernel whose target does not take a job. */
fm_status fm_refuse_job(fm_fault *fault);

#endif
