#include "base/stack.h"

static void *run_task(void *user) {
  fm_task *task = user;
  task->status = task->work(task->user);
  return NULL;
}

void fm_task_start(fm_task *task, size_t bytes, fm_status (*work)(void *user), void *user) {
  *task = (fm_task){.work = work, .user = user};
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return;
  task->has_thread = (!bytes || pthread_attr_setstacksize(&attributes, bytes) == 0) &&
                     pthread_create(&task->thread, &attributes, run_task, task) == 0;
  (void)pthread_attr_destroy(&attributes);
}

fm_status fm_task_wait(fm_task *task) {
  if (!task->has_thread) return task->work(task->user);
  (void)pthread_join(task->thread, NULL);
  return task->status;
}

fm_status fm_run_with_stack(size_t bytes, fm_status (*work)(void *user), void *user) {
  fm_task task;
  fm_task_start(&task, bytes, work, user);
  return fm_task_wait(&task);
}
