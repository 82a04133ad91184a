/* Loads a cubin into each context once. */
#include "runtime/module.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct fm_module {
  struct fm_module *older;
  const fm_context *context;
  void *handle;
  fm_loaded loaded;
} fm_module;

static pthread_mutex_t module_lock = PTHREAD_MUTEX_INITIALIZER;

static const fm_loaded *find_loaded(fm_modules *modules, const fm_context *context) {
  for (const fm_module *module = atomic_load(&modules->newest); module; module = module->older) {
    if (module->context == context) return &module->loaded;
  }
  return NULL;
}

static fm_status find_functions(fm_module *module, const fm_recipe *recipe, fm_fault *fault) {
  fm_loaded *loaded = &module->loaded;
  if (!recipe) {
    return FM_CU(loaded->driver, fault, cuModuleGetFunction, &loaded->merge, module->handle,
                 "fm_merge_parts");
  }
  bool backward = recipe->features & FM_FEATURE_BACKWARD;
  FM_TRY(FM_CU(loaded->driver, fault, cuModuleGetFunction, &loaded->forward, module->handle,
               backward ? FM_BACKWARD_KERNEL : FM_FORWARD_KERNEL));
  if (backward) {
    FM_TRY(FM_CU(loaded->driver, fault, cuModuleGetFunction, &loaded->prepare, module->handle,
                 FM_PREPARE_KERNEL));
    FM_TRY(FM_CU(loaded->driver, fault, cuModuleGetFunction, &loaded->sinks, module->handle,
                 FM_SINKS_KERNEL));
    FM_TRY(FM_CU(loaded->driver, fault, cuModuleGetFunction, &loaded->convert, module->handle,
                 FM_CONVERT_KERNEL));
  }
  FM_TRY(FM_CU(loaded->driver, fault, cuFuncSetAttribute, loaded->forward,
               FM_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, recipe->shared_bytes));
  if (recipe->splits) {
    FM_TRY(FM_CU(loaded->driver, fault, cuModuleGetFunction, &loaded->merge, module->handle,
                 FM_MERGE_KERNEL));
  }
  if (!fm_recipe_has_plan(recipe)) return FM_OK;
  return FM_CU(loaded->driver, fault, cuModuleGetFunction, &loaded->plan, module->handle,
               FM_PLAN_KERNEL);
}

static fm_status add_module(fm_modules *modules, const fm_context *context, const void *cubin,
                            const fm_recipe *recipe, const fm_loaded **loaded, fm_fault *fault) {
  fm_module *module = malloc(sizeof *module);
  if (!module) return FM_FAIL_MEMORY(fault);
  *module = (fm_module){.older = atomic_load(&modules->newest),
                        .context = context,
                        .loaded = {.driver = context->driver, .device = context->device}};
  int mode = fm_context_relax_capture(context);
  fm_status status = FM_CU(context->driver, fault, cuModuleLoadData, &module->handle, cubin);
  if (status == FM_OK) {
    status = find_functions(module, recipe, fault);
    if (status != FM_OK) (void)context->driver->cuModuleUnload(module->handle);
  }
  fm_context_restore_capture(context, mode);
  if (status != FM_OK) {
    free(module);
    return status;
  }
  atomic_store(&modules->newest, module);
  *loaded = &module->loaded;
  return FM_OK;
}

/* Blames a failure to load on the compiler's version, where that is too late for the driver. */
static fm_status explain(fm_status status, const fm_context *context, int compiler,
                         fm_fault *fault) {
  int driver = context->driver->version;
  if (status != FM_ERROR_DRIVER || fm_driver_loads(driver, compiler)) return status;
  return FM_FAIL(
      fault, FM_ERROR_NO_COMPILER,
      "the driver supports CUDA %d.%d, and cannot load what NVRTC %d.%d compiled: update "
      "the driver, or install NVRTC %d and, if need be, name it in FLASHMOD_NVRTC",
      driver / 1000, driver % 1000 / 10, compiler / 1000, compiler % 1000 / 10, driver / 1000);
}

fm_status fm_modules_get(fm_modules *modules, const fm_context *context, const void *cubin,
                         int compiler_version, const fm_recipe *recipe, const fm_loaded **loaded,
                         fm_fault *fault) {
  *loaded = find_loaded(modules, context);
  if (*loaded) return FM_OK;
  pthread_mutex_lock(&module_lock);
  *loaded = find_loaded(modules, context);
  fm_status status = *loaded ? FM_OK : add_module(modules, context, cubin, recipe, loaded, fault);
  pthread_mutex_unlock(&module_lock);
  return explain(status, context, compiler_version, fault);
}

void fm_modules_free(fm_modules *modules) {
  fm_module *module = atomic_exchange(&modules->newest, NULL);
  while (module) {
    fm_module *older = module->older;
    if (fm_context_is_current(module->context)) {
      (void)module->context->driver->cuModuleUnload(module->handle);
    }
    free(module);
    module = older;
  }
}
