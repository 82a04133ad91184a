/* A tensor that a bare `b` or `h` indexes past its size, which the host can see from sizes alone.
 */
#ifndef FM_RUNTIME_ARGS_SHORT_TENSORS_H
#define FM_RUNTIME_ARGS_SHORT_TENSORS_H

#include "runtime/args/bind.h"

/* If it is, the fault says how. */
bool fm_tensor_is_short(const fm_interface *interface, const fm_job *job,
                        const fm_arguments *arguments, int declaration, fm_fault *fault);

/* Tells the call's handler of each one. */
void fm_warn_of_short_tensors(const fm_interface *interface, const fm_job *job,
                              const fm_arguments *arguments);

#endif
