#include "base/stack.h"

#include <pthread.h>
#include <stdbool.h>

typedef struct errand {
  fm_status (*task)(void *user);
  void *user;
  fm_status status;
} errand;

static void *run_errand(void *user) {
  errand *self = user;
  self->status = self->task(self->user);
  return NULL;
}

static bool start(pthread_t *thread, size_t bytes, errand *self) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return false;
  bool started = pthread_attr_setstacksize(&attributes, bytes) == 0 &&
                 pthread_create(thread, &attributes, run_errand, self) == 0;
  (void)pthread_attr_destroy(&attributes);
  return started;
}

fm_status fm_run_with_stack(size_t bytes, fm_status (*task)(void *user), void *user) {
  errand self = {task, user, FM_OK};
  pthread_t thread;
  if (!start(&thread, bytes, &self)) return task(user);
  (void)pthread_join(thread, NULL);
  return self.status;
}
