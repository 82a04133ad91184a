/* Which kernels may take a call. The JIT and standalone C both come through here. */
#ifndef FM_RUNTIME_DISPATCH_DISPATCH_H
#define FM_RUNTIME_DISPATCH_DISPATCH_H

#include "runtime/launch/targets.h"

/* Looks among the kernels of a spec that names its back end. FM_ERROR_UNSUPPORTED and
 * FM_ERROR_NO_COMPILER mean that none will do. */
typedef fm_status fm_spec_attempt(void *user, fm_kernel_spec spec, fm_fault *fault);

/* Tries the spec's back end, or else each that its architecture has, fastest first, until one will
 * do. Where nothing can be compiled, it goes on to ragged kernels, which take plain calls too. */
fm_status fm_dispatch(fm_kernel_spec spec, bool can_compile, fm_spec_attempt *attempt, void *user,
                      fm_fault *fault);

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

#endif
