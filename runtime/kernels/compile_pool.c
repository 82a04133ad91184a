#include "runtime/kernels/compile_pool.h"

#include <pthread.h>
#include <stdatomic.h>

#include "base/parallel.h"

typedef struct pool_run {
  const fm_compile_pool *pool;
  pthread_mutex_t lock; /* held to change the rest */
  size_t done;
  atomic_size_t first_failed; /* the pool's count while none has */
  fm_fault *fault;
} pool_run;

static void run_job(void *user, size_t index) {
  pool_run *run = user;
  const fm_compile_pool *pool = run->pool;
  if (index > run->first_failed) return;
  fm_fault fault;
  const char *label = "";
  fm_status status = pool->compile(pool->user, index, &label, &fault);
  pthread_mutex_lock(&run->lock);
  if (status == FM_OK) {
    run->done++;
    if (pool->progress) pool->progress(pool->progress_user, run->done, pool->count, label);
  } else if (index < run->first_failed) {
    run->first_failed = index;
    fm_fault_set(run->fault, status, "%s: %s", label, fault.message);
  }
  pthread_mutex_unlock(&run->lock);
}

fm_status fm_compile_pool_run(const fm_compile_pool *pool, fm_fault *fault) {
  pool_run run = {pool, PTHREAD_MUTEX_INITIALIZER, 0, pool->count, fault};
  fm_parallel_for(pool->count, pool->jobs ? pool->jobs : fm_processor_count(), run_job, &run);
  pthread_mutex_destroy(&run.lock);
  return run.first_failed == pool->count ? FM_OK : fault->status;
}
