/* Finds the dimensions that a mod indexes with a bare `b` or `h`, for runtime/args/short_tensors.h.
 */
#ifndef FM_RUNTIME_KERNELS_BARE_AXES_H
#define FM_RUNTIME_KERNELS_BARE_AXES_H

#include "dsl/program.h"
#include "runtime/args/bind.h"

/* Gives an entry for each declaration, in the arena, or NULL where there is nothing to check. */
fm_status fm_find_bare_axes(const fm_program *program, fm_arena *arena, const fm_bare_axes **found,
                            fm_fault *fault);

#endif
