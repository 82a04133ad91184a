/* Deep recursion, in a host program whose threads may have small stacks. */
#ifndef FM_BASE_STACK_H
#define FM_BASE_STACK_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "flashmod.h"

typedef struct fm_task {
  fm_status (*work)(void *user);
  void *user;
  pthread_t thread;
  fm_status status;
  bool has_thread;
} fm_task;

/* Starts the work on a thread with a stack of this size, or for 0 the usual one. Where no thread
 * can be started, the wait does the work, on the caller's. */
void fm_task_start(fm_task *task, size_t bytes, fm_status (*work)(void *user), void *user);
fm_status fm_task_wait(fm_task *task);

/* Both of the above. */
fm_status fm_run_with_stack(size_t bytes, fm_status (*work)(void *user), void *user);

#endif
