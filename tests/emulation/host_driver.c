/* The driver calls that a launch makes, with kernels run block by block before it returns. */
#include "tests/emulation/host_driver.h"

#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/context.h"
#include "templates/abi/launch_config.h"
#include "tests/emulation/hopper.h"
#include "tests/emulation/instructions.h"
#include "tests/gpu/rig/buffer.h"
#include "tests/gpu/rig/suite.h"

enum { NEWEST_MAJOR = 12, MULTIPROCESSORS = 4, L2_BYTES = 1 << 20, FAILURE = 1, DEVICE_MEMORY = 2 };

typedef struct host_function {
  struct host_function *older;
  void (*call)(void **arguments);
  bool is_plan, reads_plan;
} host_function;

static host_function *_Atomic functions;
static const plan_limits *limits;
static fm_plan_args last_plan;
static int last_overlapped;

void host_driver_limit_plans(const plan_limits *wanted) { limits = wanted; }
const fm_plan_args *host_driver_last_plan(void) { return &last_plan; }
int host_driver_last_overlapped(void) { return last_overlapped; }

static void lower(int *value, int most) { *value = *value < most ? *value : most; }

static fm_cu_result launch(const fm_cu_launch_config *config, void *handle, void **arguments,
                           void **extra) {
  (void)extra;
  const host_function *function = handle;
  if (function->is_plan) {
    fm_plan_args *args = arguments[0];
    if (limits) lower(&args->slots_per_256_rows, 256 * limits->slots_per_row);
    if (limits) lower(&args->plan.runs_per_row, limits->runs_per_row);
    last_plan = *args;
  } else if (limits && function->reads_plan) {
    lower(&((fm_forward_args *)arguments[0])->plan.runs_per_row, limits->runs_per_row);
  }
  last_overlapped = config->attribute_count > 0;
  for (unsigned block = 0; block < config->grid[0]; block++) {
    emulated_begin_hopper();
    emulated_begin_shared(config->shared_bytes);
    emulated_run_block(function->call, arguments, block, config->grid[0], (int)config->block[0]);
    emulated_end_shared();
  }
  return config->grid[0] ? 0 : FAILURE;
}

static fm_cu_result load_module(void **module, const void *path) {
  *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!*module) fprintf(stderr, "%s\n", dlerror());
  return *module ? 0 : FAILURE;
}

static fm_cu_result get_function(void **handle, void *module, const char *name) {
  char entry[64];
  snprintf(entry, sizeof entry, "call_%s", name);
  void *symbol = dlsym(module, entry);
  host_function *function = symbol ? malloc(sizeof *function) : NULL;
  if (!function) return FAILURE;
  *function =
      (host_function){.older = functions,
                      .is_plan = strcmp(name, "fm_plan_mask") == 0,
                      .reads_plan = !strcmp(name, "fm_forward") || !strcmp(name, "fm_backward")};
  memcpy((void *)&function->call, (const void *)&symbol, sizeof symbol);
  functions = function;
  *handle = function;
  return 0;
}

/* The command is linked without the tests' buffers, and its memory has no guard bands. */
#pragma weak buffer_write

/* Test buffers lie between guard bands, which only whole copies may touch. */
static void poison_guards(char *memory, size_t bytes) {
  void *block = NULL;
  size_t block_bytes = 0;
  __asan_locate_address(memory, NULL, 0, &block, &block_bytes);
  if (!buffer_write || bytes != block_bytes || bytes < 2 * (size_t)GUARD_BYTES) return;
  __asan_poison_memory_region(memory, GUARD_BYTES);
  __asan_poison_memory_region(memory + bytes - GUARD_BYTES, GUARD_BYTES);
}

static fm_cu_result copy(void *to, const void *from, char *device, size_t bytes) {
  __asan_unpoison_memory_region(device, bytes);
  memcpy(to, from, bytes);
  poison_guards(device, bytes);
  return 0;
}

static fm_cu_result copy_in(uint64_t to, const void *from, size_t bytes) {
  return copy(fm_device_pointer(to), from, fm_device_pointer(to), bytes);
}

static fm_cu_result copy_out(void *to, uint64_t from, size_t bytes) {
  return copy(to, fm_device_pointer(from), fm_device_pointer(from), bytes);
}

static fm_cu_result allocate(uint64_t *address, size_t bytes) {
  *address = (uintptr_t)malloc(bytes);
  return *address ? 0 : FM_CU_ERROR_OUT_OF_MEMORY;
}

static fm_cu_result release(uint64_t address) {
  free(fm_device_pointer(address));
  return 0;
}

/* The newest, so that every portable architecture can be forced on it, unless Hopper is wanted. */
static int arch_major(void) {
  const char *backend = getenv("FLASHMOD_TEST_BACKEND");
  return backend && strcmp(backend, "hopper") == 0 ? 9 : NEWEST_MAJOR;
}

static fm_cu_result get_attribute(int *value, int attribute, int device) {
  (void)device;
  *value = attribute == FM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? arch_major()
           : attribute == FM_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT   ? MULTIPROCESSORS
           : attribute == FM_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE          ? L2_BYTES
                                                                        : 0;
  return 0;
}

/* The rest only have to give a plausible answer. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
#define ANSWER(name, effect, ...)         \
  static fm_cu_result name(__VA_ARGS__) { \
    (void)(effect);                       \
    return 0;                             \
  }

ANSWER(init, 0, unsigned flags)
ANSWER(synchronise, 0, void)
ANSWER(ignore_handle, 0, void *handle)
ANSWER(set_attribute, 0, void *function, int attribute, int value)
ANSWER(keep_capture_mode, 0, int *mode)
ANSWER(count_devices, *count = 1, int *count)
ANSWER(get_device, *device = 0, int *device, int ordinal)
ANSWER(get_context_device, *device = 0, int *device)
ANSWER(get_name, snprintf(name, (size_t)capacity, "host"), char *name, int capacity, int device)
ANSWER(get_memory, *bytes = (size_t)1 << 30, size_t *bytes, int device)
ANSWER(get_context, *context = &last_plan, void **context)
ANSWER(get_context_id, *id = 1, void *context, unsigned long long *id)
ANSWER(describe_pointer, *(int *)values[0] = DEVICE_MEMORY, unsigned count, const int *attributes,
       void **values, uint64_t address)
/* NOLINTEND(misc-unused-parameters) */

unsigned suite_hang_seconds(void) { return 900; }

__attribute__((constructor)) static void install(void) {
  fm_driver_substitute(&(fm_driver){.version = 13000,
                                    .cuLaunchKernelEx = launch,
                                    .cuTensorMapEncodeTiled = emulated_encode_map,
                                    .cuInit = init,
                                    .cuDeviceGetCount = count_devices,
                                    .cuDeviceGet = get_device,
                                    .cuDeviceGetName = get_name,
                                    .cuDeviceGetAttribute = get_attribute,
                                    .cuDeviceTotalMem_v2 = get_memory,
                                    .cuCtxGetCurrent = get_context,
                                    .cuCtxGetId = get_context_id,
                                    .cuCtxGetDevice = get_context_device,
                                    .cuCtxSynchronize = synchronise,
                                    .cuModuleLoadData = load_module,
                                    .cuModuleUnload = ignore_handle,
                                    .cuModuleGetFunction = get_function,
                                    .cuFuncSetAttribute = set_attribute,
                                    .cuMemAlloc_v2 = allocate,
                                    .cuMemFree_v2 = release,
                                    .cuMemcpyHtoD_v2 = copy_in,
                                    .cuMemcpyDtoH_v2 = copy_out,
                                    .cuPointerGetAttributes = describe_pointer,
                                    .cuStreamSynchronize = ignore_handle,
                                    .cuThreadExchangeStreamCaptureMode = keep_capture_mode});
}
