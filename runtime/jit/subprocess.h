/* Runs another program, with no shell and no file on disk. */
#ifndef FM_RUNTIME_JIT_SUBPROCESS_H
#define FM_RUNTIME_JIT_SUBPROCESS_H

#include "base/fault.h"
#include "base/text.h"

/* Looks on the PATH, unless the name has a slash. `path` gets PATH_MAX bytes. */
bool fm_subprocess_find(const char *name, char *path);

/* A zeroed one is empty. */
typedef struct fm_outcome {
  fm_text output, errors;
  bool failed; /* by its exit status, or a signal */
} fm_outcome;

/* The arguments start with the program's path, and end with NULL. The input may be NULL. Free the
 * outcome whatever the result. */
fm_status fm_subprocess_run(const char *const *arguments, const fm_text *input, fm_outcome *outcome,
                            fm_fault *fault);

void fm_outcome_free(fm_outcome *outcome);

#endif
