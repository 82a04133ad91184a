/* What the entry points that look at a mod share. */
#ifndef FM_RUNTIME_API_INSPECT_H
#define FM_RUNTIME_API_INSPECT_H

#include "runtime/cpu/strip.h"
#include "runtime/kernels/select.h"

/* Looking at a mod takes whole sequences that start at position 0. */
fm_status fm_inspect_check_plain(const fm_job *job, fm_fault *fault);

/* A strip for one of the mod's roots, with the call's sizes and bindings. Free it whatever the
 * result. */
fm_status fm_inspect_open(fm_strip *strip, const fm_mod *mod, fm_id root, const fm_checked *checked,
                          fm_fault *fault);

#endif
