/* Compiles a build's kernels. */
#include "runtime/aot/aot.h"
#include "runtime/kernels/compile_pool.h"
#include "runtime/kernels/kernel.h"
#include "runtime/kernels/merge.h"

typedef struct task_list {
  fm_runtime *runtime;
  fm_aot_task *tasks;
} task_list;

static fm_status compile_task(void *user, size_t index, const char **label, fm_fault *fault) {
  const task_list *list = user;
  fm_aot_task *task = &list->tasks[index];
  const fm_kernel_spec *spec = &task->prebuilt.launch.spec;
  *label = task->label;
  if (task->kernel) {
    return fm_kernel_compile(task->set, task->kernel, task->format, &task->compiled, fault);
  }
  return fm_merge_compile(list->runtime, spec->arch, (fm_dtype)spec->dtype, task->format,
                          &task->compiled, fault);
}

fm_status fm_aot_compile(const fm_build_desc *desc, fm_runtime *runtime, fm_aot_task *tasks,
                         size_t count, fm_fault *fault) {
  task_list list = {runtime, tasks};
  fm_compile_pool pool = {count,      compile_task,   &list,
                          desc->jobs, desc->progress, desc->progress_user};
  return fm_compile_pool_run(&pool, fault);
}
