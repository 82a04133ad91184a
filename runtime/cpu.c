/* Shares the CPU back end's tasks among threads, and reports what they found. */
#include "runtime/cpu.h"

#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

#include "dsl/limits.h"
#include "runtime/cpu_rows.h"

_Static_assert(FM_MAX_BINDING_WORDS == FM_MAX_WORDS, "the checker admits what a launch can bind");

/* Fewer pairs than this take about as long as starting a thread for them. */
enum { PAIRS_PER_THREAD = 1 << 14, MAX_THREADS = 64 };

typedef struct worker {
  fm_arena arena; /* its own, so that threads share no cache line */
  fm_cpu_rows rows;
  atomic_int_fast64_t *next_task;
  pthread_t thread;
} worker;

static int thread_count(const fm_shape *shape) {
  cpu_set_t allowed;
  double count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  double pairs = (double)shape->batch * shape->heads * shape->q_len * shape->kv_len;
  double bounds[] = {MAX_THREADS, (double)fm_cpu_task_count(shape), pairs / PAIRS_PER_THREAD};
  for (size_t i = 0; i < sizeof bounds / sizeof *bounds; i++) {
    if (count > bounds[i]) count = bounds[i];
  }
  return count > 1 ? (int)count : 1;
}

static void *work(void *argument) {
  worker *self = argument;
  int64_t count = fm_cpu_task_count(&self->rows.job->shape);
  for (;;) {
    int64_t task = atomic_fetch_add(self->next_task, 1);
    if (task >= count) return NULL;
    fm_cpu_rows_run(&self->rows, task);
  }
}

/* The caller is the first worker, and does the share of any thread that cannot start. */
static void run_workers(worker *workers, int count) {
  atomic_int_fast64_t next_task = 0;
  for (int i = 0; i < count; i++) workers[i].next_task = &next_task;
  int started = 1;
  while (started < count &&
         pthread_create(&workers[started].thread, NULL, work, &workers[started]) == 0) {
    started++;
  }
  (void)work(&workers[0]);
  for (int i = 1; i < started; i++) (void)pthread_join(workers[i].thread, NULL);
}

enum { LIST_BYTES = FM_MAX_RANK * sizeof ", -9223372036854775808" };

static const char *format_list(char *text, const int64_t *values, int count) {
  size_t used = 0;
  for (int i = 0; i < count; i++) {
    used +=
        (size_t)snprintf(text + used, LIST_BYTES - used, "%s%" PRId64, i ? ", " : "", values[i]);
  }
  return text;
}

static void warn(const fm_call *call, const char *name, const fm_tensor *tensor,
                 const fm_cpu_miss *miss) {
  char indices[LIST_BYTES] = "";
  char sizes[LIST_BYTES] = "";
  char message[FM_MAX_NAME_BYTES + 3 * LIST_BYTES];
  (void)snprintf(message, sizeof message,
                 "%s[%s] is out of range for its shape [%s], and reads as zero", name,
                 format_list(indices, miss->indices, tensor->rank),
                 format_list(sizes, tensor->sizes, tensor->rank));
  call->warn(call->warn_user, message);
}

/* Picks each tensor's earliest miss, so that the warning does not depend on the threads' pace. */
static void warn_of_misses(const fm_cpu_schedule *schedule, const fm_call *call,
                           const worker *workers, int count) {
  for (int tensor = 0; tensor < schedule->program->declaration_count; tensor++) {
    const fm_cpu_miss *first = NULL;
    for (int i = 0; i < count; i++) {
      const fm_cpu_miss *miss = &workers[i].rows.mod.misses[tensor];
      if (miss->found && (!first || miss->task < first->task)) first = miss;
    }
    if (first)
      warn(call, schedule->program->declarations[tensor].name, schedule->bound[tensor].tensor,
           first);
  }
}

fm_status fm_cpu_attention(const fm_program *program, const fm_job *job, const fm_bound *bound,
                           fm_fault *fault) {
  fm_arena arena = {0};
  fm_cpu_schedule schedule;
  int count = thread_count(&job->shape);
  worker *workers = FM_ARENA_NEW(&arena, worker, (size_t)count);
  bool ready = workers && fm_cpu_schedule_init(&schedule, program, bound, &arena);
  for (int i = 0; ready && i < count; i++) {
    ready = fm_cpu_rows_init(&workers[i].rows, job, &schedule, &workers[i].arena);
  }
  if (ready) {
    run_workers(workers, count);
    warn_of_misses(&schedule, job->call, workers, count);
  }
  for (int i = 0; workers && i < count; i++) fm_arena_free(&workers[i].arena);
  fm_arena_free(&arena);
  return ready ? FM_OK : FM_FAIL_MEMORY(fault);
}
