/* Deep recursion, in a host program whose threads may have small stacks. */
#ifndef FM_BASE_STACK_H
#define FM_BASE_STACK_H

#include <stddef.h>

#include "flashmod.h"

/* Runs the task on a thread with a stack of this size, and waits for it. Where no thread can be
 * started, it runs on the caller's. */
fm_status fm_run_with_stack(size_t bytes, fm_status (*task)(void *user), void *user);

#endif
