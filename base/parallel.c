#include "base/parallel.h"

#include <sched.h>
#include <stdatomic.h>

#include "base/stack.h"

enum { MOST_THREADS = 256 };

int fm_processor_count(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

typedef struct loop {
  void (*work)(void *user, size_t index);
  void *user;
  size_t count;
  atomic_size_t next;
} loop;

static fm_status take_turns(void *user) {
  loop *self = user;
  for (size_t index; (index = self->next++) < self->count;) self->work(self->user, index);
  return FM_OK;
}

void fm_parallel_for(size_t count, int threads, void (*work)(void *user, size_t index),
                     void *user) {
  loop shared = {work, user, count, 0};
  fm_task others[MOST_THREADS];
  size_t started = 0;
  while (started + 1 < count && (int)started + 1 < threads && started < MOST_THREADS) {
    fm_task_start(&others[started++], 0, take_turns, &shared);
  }
  (void)take_turns(&shared);
  while (started) (void)fm_task_wait(&others[--started]);
}
