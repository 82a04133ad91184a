/* Compiles a build's kernels on several threads. */
#include <sched.h>

#include "runtime/aot/aot.h"
#include "runtime/kernels/kernel.h"
#include "runtime/kernels/merge.h"

enum { MOST_THREADS = 256 };

typedef struct compile_pool {
  const fm_build_desc *desc;
  fm_aot_task *tasks;
  size_t count;
  fm_compiler compiler;
  pthread_mutex_t lock; /* guards the rest */
  size_t taken, done;
  size_t first_failed; /* `count` while none has; the earliest, so that a failure repeats */
  fm_fault *fault;
} compile_pool;

static void record(compile_pool *pool, size_t index, fm_status status, const fm_fault *fault) {
  const fm_build_desc *desc = pool->desc;
  const char *label = pool->tasks[index].label;
  if (status == FM_OK) {
    pool->done++;
    if (desc->progress) desc->progress(desc->progress_user, pool->done, pool->count, label);
  } else if (index < pool->first_failed) {
    pool->first_failed = index;
    fm_fault_set(pool->fault, status, "%s: %s", label, fault->message);
  }
}

static fm_status compile_task(fm_compiler compiler, fm_aot_task *task, fm_fault *fault) {
  if (task->kernel) {
    return fm_kernel_compile(task->set, task->kernel, task->format, &task->compiled, fault);
  }
  return fm_merge_compile(compiler, task->prebuilt.launch.spec.arch,
                          (fm_dtype)task->prebuilt.launch.spec.dtype, task->format, &task->compiled,
                          fault);
}

static void *work(void *user) {
  compile_pool *pool = user;
  pthread_mutex_lock(&pool->lock);
  while (pool->taken < pool->first_failed) {
    size_t index = pool->taken++;
    pthread_mutex_unlock(&pool->lock);
    fm_fault fault;
    fm_status status = compile_task(pool->compiler, &pool->tasks[index], &fault);
    pthread_mutex_lock(&pool->lock);
    record(pool, index, status, &fault);
  }
  pthread_mutex_unlock(&pool->lock);
  return NULL;
}

static size_t processor_count(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
}

fm_status fm_aot_compile(const fm_build_desc *desc, fm_compiler compiler, fm_aot_task *tasks,
                         size_t count, fm_fault *fault) {
  compile_pool pool = {desc, tasks, count, compiler, PTHREAD_MUTEX_INITIALIZER, 0, 0, count, fault};
  size_t jobs = desc->jobs ? (size_t)desc->jobs : processor_count(), started = 0;
  pthread_t threads[MOST_THREADS];
  /* This thread works too, so one that cannot be started only costs time. */
  while (started + 1 < jobs && started + 1 < count && started < MOST_THREADS &&
         pthread_create(&threads[started], NULL, work, &pool) == 0) {
    started++;
  }
  work(&pool);
  while (started) pthread_join(threads[--started], NULL);
  pthread_mutex_destroy(&pool.lock);
  return pool.first_failed == count ? FM_OK : fault->status;
}
