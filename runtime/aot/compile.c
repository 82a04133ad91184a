/* Compiles a build's kernels. */
#include "runtime/aot/aot.h"
#include "runtime/kernels/compile_pool.h"
#include "runtime/kernels/kernel.h"
#include "runtime/kernels/utilities.h"

typedef struct task_list {
  fm_runtime *runtime;
  fm_aot_task *tasks;
} task_list;

static fm_status compile_task(void *user, size_t index, const char **label, fm_fault *fault) {
  const task_list *list = user;
  fm_aot_task *task = &list->tasks[index];
  const fm_listed_kernel *item = task->item;
  *label = item->label;
  if (item->kernel)
    return fm_kernel_compile(item->set, item->kernel, task->format, &task->compiled, fault);
  return fm_utility_compile(list->runtime, item->utility, task->format, &task->compiled, fault);
}

fm_status fm_aot_compile(const fm_build_desc *desc, fm_runtime *runtime, fm_aot_task *tasks,
                         size_t count, fm_fault *fault) {
  task_list list = {runtime, tasks};
  fm_compile_pool pool = {count,      compile_task,   &list,
                          desc->jobs, desc->progress, desc->progress_user};
  return fm_compile_pool_run(&pool, fault);
}
