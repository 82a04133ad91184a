/* Loads a kernel's code into each context once. */
#include "runtime/launch/module.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "runtime/launch/targets.h"

typedef struct fm_module {
  struct fm_module *older;
  const fm_context *context;
  void *main, *helpers; /* CUmodules */
  fm_loaded loaded;
} fm_module;

static pthread_mutex_t module_lock = PTHREAD_MUTEX_INITIALIZER;

static const fm_loaded *find_loaded(fm_modules *modules, const fm_context *context) {
  for (const fm_module *module = atomic_load(&modules->newest); module; module = module->older) {
    if (module->context == context) return &module->loaded;
  }
  return NULL;
}

static fm_status allow_shared_bytes(const fm_driver *driver, void *function, int bytes,
                                    fm_fault *fault) {
  if (!function) return FM_OK;
  return FM_CU(driver, fault, cuFuncSetAttribute, function,
               FM_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes);
}

static fm_status find_functions(fm_module *module, const fm_launch_config *config,
                                fm_fault *fault) {
  fm_loaded *loaded = &module->loaded;
  const fm_driver *driver = loaded->driver;

  FM_TRY(FM_CU(driver, fault, cuModuleGetFunction, &loaded->main, module->main,
               fm_target_of(config)->kernel_name));
#define HELPER_ROW(field, name, is_present) {is_present, &loaded->field, name},
  const struct {
    bool is_present;
    void **function;
    const char *name;
  } helpers[] = {FM_HELPER_KERNELS(HELPER_ROW, config)};
  for (size_t i = 0; i < sizeof helpers / sizeof *helpers; i++) {
    if (!helpers[i].is_present) continue;
    FM_TRY(FM_CU(driver, fault, cuModuleGetFunction, helpers[i].function,
                 module->helpers ? module->helpers : module->main, helpers[i].name));
  }
  FM_TRY(allow_shared_bytes(driver, loaded->plan,
                            fm_plan_spacer_bytes(config->spec.arch, &loaded->device), fault));
  return allow_shared_bytes(driver, loaded->main, config->shared_bytes, fault);
}

static void make_launch_graphs(fm_loaded *loaded, const fm_launch_config *config) {
  if (!config || (config->spec.features & FM_FEATURE_BACKWARD)) return;
  void *functions[FM_GRAPH_KERNELS] = {NULL, loaded->main, loaded->merge};
  loaded->without_plan = fm_launch_graph_create(loaded->driver, config->spec.arch, functions);
  functions[0] = loaded->plan;
  if (loaded->plan)
    loaded->with_plan = fm_launch_graph_create(loaded->driver, config->spec.arch, functions);
}

static fm_status load_image(const fm_driver *driver, const void *image, void **handle,
                            fm_fault *fault) {
  void *loaded = NULL;
  if (image) FM_TRY(FM_CU(driver, fault, cuModuleLoadData, &loaded, image));
  *handle = loaded;
  return FM_OK;
}

static void unload_images(const fm_module *module) {
  if (module->main) (void)module->context->driver->cuModuleUnload(module->main);
  if (module->helpers) (void)module->context->driver->cuModuleUnload(module->helpers);
}

static fm_status add_module(fm_modules *modules, const fm_context *context, fm_images images,
                            const fm_launch_config *config, const fm_loaded **loaded,
                            fm_fault *fault) {
  fm_module *module = malloc(sizeof *module);
  if (!module) return FM_FAIL_MEMORY(fault);
  *module = (fm_module){.older = atomic_load(&modules->newest),
                        .context = context,
                        .loaded = {.driver = context->driver, .device = context->device}};
  int mode = fm_context_relax_capture(context);
  fm_status status = load_image(context->driver, images.main, &module->main, fault);
  if (status == FM_OK)
    status = load_image(context->driver, images.helpers, &module->helpers, fault);
  if (status == FM_OK) {
    status = config ? find_functions(module, config, fault)
                    : FM_CU(context->driver, fault, cuModuleGetFunction, &module->loaded.main,
                            module->main, images.utility_name);
  }
  if (status == FM_OK) make_launch_graphs(&module->loaded, config);
  if (status != FM_OK) unload_images(module);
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

fm_status fm_modules_get(fm_modules *modules, const fm_context *context, fm_images images,
                         const fm_launch_config *config, const fm_loaded **loaded,
                         fm_fault *fault) {
  *loaded = find_loaded(modules, context);
  if (*loaded) return FM_OK;
  pthread_mutex_lock(&module_lock);
  *loaded = find_loaded(modules, context);
  fm_status status = *loaded ? FM_OK : add_module(modules, context, images, config, loaded, fault);
  pthread_mutex_unlock(&module_lock);
  return explain(status, context, images.compiler_version, fault);
}

void fm_modules_free(fm_modules *modules) {
  fm_module *module = atomic_exchange(&modules->newest, NULL);
  while (module) {
    fm_module *older = module->older;
    bool is_current = fm_context_is_current(module->context);
    fm_launch_graph_free(module->loaded.with_plan, is_current);
    fm_launch_graph_free(module->loaded.without_plan, is_current);
    if (is_current) unload_images(module);
    free(module);
    module = older;
  }
}
