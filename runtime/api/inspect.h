/* What the entry points that look at a mod share. */
#ifndef FM_RUNTIME_API_INSPECT_H
#define FM_RUNTIME_API_INSPECT_H

#include "runtime/cpu/sequence.h"
#include "runtime/cpu/strip.h"
#include "runtime/kernels/select.h"

/* The kernel that the call would get, on an H100 if there is no GPU. It compiles nothing. */
fm_status fm_inspect_select(fm_mod *mod, const fm_kernel_desc *desc, const fm_checked *checked,
                            fm_kernel_set **set, fm_kernel **kernel, fm_fault *fault);

/* A strip for one of the mod's roots, with the call's sizes and bindings. Free it whatever the
 * result. */
fm_status fm_inspect_open(fm_strip *strip, const fm_mod *mod, fm_id root, const fm_checked *checked,
                          fm_fault *fault);

/* The same in a graph that was derived from the mod's. */
fm_status fm_inspect_open_graph(fm_strip *strip, const fm_mod *mod, const fm_graph *graph,
                                fm_id root, const fm_checked *checked, fm_fault *fault);

/* fm_strip_set_head, with the sequence's own Q_LEN and KV_LEN. */
void fm_inspect_set_head(fm_strip *strip, const fm_cpu_sequence *sequence, int64_t h, float score);

/* Checks the key lists, which are read beside the mod's tensors. */
fm_status fm_inspect_check(const fm_job *job, fm_fault *fault);

#endif
