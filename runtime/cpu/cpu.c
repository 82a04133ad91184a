/* Shares the CPU back end's tasks among threads, and reports what they found. */
#include "runtime/cpu/cpu.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/parallel.h"
#include "dsl/ir/limits.h"
#include "runtime/cpu/backward.h"
#include "runtime/cpu/forward.h"

_Static_assert(FM_MAX_BINDING_WORDS == FM_MAX_WORDS, "the checker admits what a launch can bind");

enum {
  ELEMENTS_PER_THREAD = 1 << 14, /* fewer take about as long as starting a thread for them */
  MAX_THREADS = 64,
  BACKWARD_BUDGET_BYTES = 1 << 30, /* for all threads, if there is more than one */
};

/* What all threads share. */
typedef struct crew {
  const fm_job *job;
  const fm_cpu_derivative *derivative; /* NULL in a forward pass */
  fm_cpu_schedule schedule;
  int64_t tasks;
  int size;
  atomic_int_fast64_t next_task;
} crew;

typedef struct worker {
  fm_arena arena; /* its own, so that threads share no cache line */
  crew *all;
  int index;
  fm_cpu_walk walk;
  fm_cpu_forward forward;
  fm_cpu_backward backward;
} worker;

static int thread_count(const crew *all) {
  const fm_shape *shape = &all->job->shape;
  double elements = (double)shape->batch * shape->heads * shape->q_len * shape->kv_len;
  double count = elements / ELEMENTS_PER_THREAD;
  if (count < 2) return 1; /* spares a tiny call the system call below */
  double bytes = all->derivative ? fm_cpu_backward_bytes(all->job, all->derivative) : 0;
  double bounds[] = {MAX_THREADS, fm_processor_count(), (double)all->tasks,
                     BACKWARD_BUDGET_BYTES / (bytes + 1)};
  for (size_t i = 0; i < sizeof bounds / sizeof *bounds; i++) {
    if (count > bounds[i]) count = bounds[i];
  }
  return count > 1 ? (int)count : 1;
}

/* A backward pass deals its tasks out in advance, so that its sums always have one order. */
static void work(void *workers, size_t index) {
  worker *self = (worker *)workers + index;
  crew *all = self->all;
  for (int64_t dealt = self->index;; dealt += all->size) {
    self->walk.task = all->derivative ? dealt : atomic_fetch_add(&all->next_task, 1);
    if (self->walk.task >= all->tasks) return;
    if (all->derivative) {
      fm_cpu_backward_run(&self->backward);
    } else {
      fm_cpu_forward_run(&self->forward);
    }
  }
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
      const fm_cpu_miss *miss = &workers[i].walk.mod.misses[tensor];
      if (miss->found && (!first || miss->task < first->task)) first = miss;
    }
    if (first && !schedule->bound[tensor].is_known_short)
      warn(call, schedule->program->declarations[tensor].name, schedule->bound[tensor].tensor,
           first);
  }
}

static bool hire(crew *all, int index, worker *self) {
  self->all = all;
  self->index = index;
  if (!fm_cpu_walk_init(&self->walk, all->job, &all->schedule, &self->arena)) return false;
  if (!all->derivative) return fm_cpu_forward_init(&self->forward, &self->walk, &self->arena);
  return fm_cpu_backward_init(&self->backward, &self->walk, all->derivative, &self->arena);
}

static void store_learned(const crew *all, const worker *workers) {
  double *sums = workers[0].backward.learned;
  for (int i = 1; i < all->size; i++) {
    for (size_t j = 0; j < all->derivative->sum_count; j++)
      sums[j] += workers[i].backward.learned[j];
  }
  fm_cpu_derivative_store(all->derivative, all->job, sums);
}

/* Writes nothing unless it has all its memory. */
static fm_status run_crew(crew *all, const fm_program *program, const fm_bound *bound,
                          fm_arena *arena, fm_fault *fault) {
  all->size = thread_count(all);
  worker *workers = FM_ARENA_NEW(arena, worker, (size_t)all->size);
  fm_id_list derivatives = all->derivative ? all->derivative->roots : (fm_id_list){0};
  bool ready = workers && fm_cpu_schedule_init(&all->schedule, program, bound, derivatives, arena);
  for (int i = 0; ready && i < all->size; i++) ready = hire(all, i, &workers[i]);
  if (ready) {
    if (all->derivative) fm_cpu_backward_clear(all->job->call->gradients);
    fm_parallel_for((size_t)all->size, all->size, work, workers);
    if (all->derivative) store_learned(all, workers);
    warn_of_misses(&all->schedule, all->job->call, workers, all->size);
  }
  for (int i = 0; workers && i < all->size; i++) fm_arena_free(&workers[i].arena);
  return ready ? FM_OK : FM_FAIL_MEMORY(fault);
}

fm_status fm_cpu_attention(const fm_program *program, const fm_job *job, const fm_bound *bound,
                           fm_fault *fault) {
  fm_arena arena = {0};
  fm_cpu_derivative derivative = {0};
  crew all = {.job = job, .tasks = fm_cpu_forward_tasks(&job->shape)};
  fm_status status = FM_OK;
  if (job->call->gradients) {
    status = fm_cpu_derivative_init(&derivative, program, job, &arena, fault);
    program = &derivative.program;
    all.derivative = &derivative;
    all.tasks = fm_cpu_backward_tasks(&job->shape);
  }
  if (fm_call_fills_gaps(job->call)) fm_cpu_fill_gaps(job);
  if (status == FM_OK) status = run_crew(&all, program, bound, &arena, fault);
  fm_cpu_derivative_free(&derivative);
  fm_arena_free(&arena);
  return status;
}
