#include "tests/support/fake_driver.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "runtime/cuda/driver.h"
#include "templates/abi/launch_config.h"

enum { INVALID_VALUE = 1, LAUNCH_FAILED = 719, DEVICE_MEMORY_TYPE = 2, FAKE_MILLISECONDS = 2 };
enum { NODE_COUNTS = 8 };

_Thread_local fake_state fake;
alignas(256) char fake_memory[FAKE_MEMORY_BYTES];

void fake_forget(void) {
  fake.calls[0] = '\0';
  fake.call_count = fake.fail_at = fake.kernel_count = fake.nodes_set = 0;
}

int fake_count(const char *name) {
  int count = 0;
  for (const char *at = strstr(fake.calls, name); at; at = strstr(at + 1, name)) {
    count += at[strlen(name)] == ' ';
  }
  return count;
}

void fake_new_context(int ordinal, int arch) {
  fake.has_context = true;
  fake.context_id++;
  fake.ordinal = ordinal;
  fake.arch = arch;
}

static bool fails(const char *name) {
  size_t used = strlen(fake.calls);
  (void)snprintf(fake.calls + used, sizeof fake.calls - used, "%s ", name);
  return ++fake.call_count == fake.fail_at || (fake.fails && fake.fails());
}

static int shared_kilobytes(void) {
  if (fake.arch < 80) return fake.arch == 75 ? 64 : 96;
  if (fake.arch == 80 || fake.arch == 87) return 163;
  return fake.arch == 90 ? 227 : 99;
}

static int attribute_value(int attribute) {
  switch (attribute) {
    case FM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return fake.arch / 10;
    case FM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return fake.arch % 10;
    case FM_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 132;
    case FM_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 50 << 20;
    case FM_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return shared_kilobytes() << 10;
    default:
      return !fake.lacks_pools;
  }
}

static void describe_pointer(unsigned count, const int *attributes, void **values,
                             uint64_t address) {
  bool is_known = address - (uintptr_t)fake_memory < FAKE_MEMORY_BYTES;
  bool is_foreign = address == (uintptr_t)fake.on_other_device;
  for (unsigned i = 0; i < count; i++) {
    if (attributes[i] == FM_CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
      *(uint64_t *)values[i] = is_known && (!is_foreign || fake.has_peer_access) ? address : 0;
    } else if (attributes[i] == FM_CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      *(int *)values[i] = is_known ? DEVICE_MEMORY_TYPE : 0;
    } else {
      *(int *)values[i] = is_known ? fake.ordinal + is_foreign : 0;
    }
  }
}

static void open_handle(void **handle) {
  *handle = &fake;
  fake.open_count++;
}

static void open_memory(uint64_t *address) {
  *address = (uintptr_t)fake_memory + FAKE_MEMORY_BYTES / 2;
  fake.open_count++;
}

static char *memory_at(uint64_t address) {
  return fake_memory + (address - (uintptr_t)fake_memory);
}

static bool is_planner(const char *function) { return strcmp(function, "fm_plan_mask") == 0; }

static bool accept_kernel(const unsigned *grid, const unsigned *block, unsigned shared_bytes,
                          const char *function, void **arguments) {
  bool has_words = !strstr(function, "fm_merge") && !strstr(function, "fm_append");
  if (has_words) memcpy(fake.words, arguments[1], sizeof fake.words);
  if (!strcmp(function, "fm_forward") || !strcmp(function, "fm_backward"))
    fake.main_blocks = grid[0];
  if (is_planner(function)) fake.plan_shared_bytes = (int)shared_bytes;
  int most_shared = attribute_value(FM_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  return grid[0] >= 1 && grid[0] <= INT32_MAX && block[0] >= 1 && block[0] <= 1024 &&
         shared_bytes <= (unsigned)most_shared;
}

static fm_cu_result launch(const fm_cu_launch_config *config, void *function, void **arguments,
                           void **extra) {
  if (fails("cuLaunchKernelEx")) return LAUNCH_FAILED;
  fake.stream = config->stream;
  fake.overlaps = config->attribute_count > 0;
  fake.kernel_count++;
  bool is_valid =
      accept_kernel(config->grid, config->block, config->shared_bytes, function, arguments);
  return is_valid && !extra && (!fake.overlaps || fake.arch >= 90) ? 0 : INVALID_VALUE;
}

static void open_graph(void **graph) {
  *graph = &fake;
  fake.graph_count++;
  fake.nodes_added = 0;
}

/* Each has a handle of its own, which also says how many nodes it has. */
static void open_executable(void **executable) {
  static atomic_uint serial;
  *executable = fm_device_pointer((uint64_t)++serial * NODE_COUNTS + (unsigned)fake.nodes_added);
  fake.graph_count++;
}

/* A node's handle is its function's. */
static fm_cu_result set_node(void *executable, void *node, const fm_cu_kernel_node *kernel) {
  (void)executable;
  bool failed = fails("cuGraphExecKernelNodeSetParams_v2");
  fake.nodes_set = failed ? 0 : fake.nodes_set + 1;
  if (failed) return LAUNCH_FAILED;
  bool is_valid = accept_kernel(kernel->grid, kernel->block, kernel->shared_bytes, kernel->function,
                                kernel->arguments);
  return is_valid && node == kernel->function ? 0 : INVALID_VALUE;
}

/* Refuses a node that would run with an earlier call's arguments. */
static fm_cu_result launch_graph(void *executable, void *stream) {
  int nodes = fake.nodes_set;
  fake.nodes_set = 0;
  if (fails("cuGraphLaunch")) return LAUNCH_FAILED;
  fake.stream = fake.graph_stream = stream;
  fake.executable = executable;
  fake.kernel_count += nodes;
  bool is_valid = !fake.capturing && nodes == (int)((uintptr_t)executable % NODE_COUNTS);
  return is_valid ? 0 : INVALID_VALUE;
}

/* It takes only 16-bit elements and the 128-byte swizzle. */
static fm_cu_result encode_map(void *map, int dtype, unsigned rank, void *address,
                               const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                               const uint32_t *steps, int interleave, int swizzle, int promotion,
                               int fill) {
  (void)promotion;
  if (fails("cuTensorMapEncodeTiled")) return LAUNCH_FAILED;
  bool is_valid = dtype == 1 && swizzle == 3 && !interleave && !fill && rank >= 1 && rank <= 5 &&
                  (uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0 &&
                  2 * box[0] % 16 == 0 && 2 * box[0] <= 128;
  for (unsigned i = 0; is_valid && i < rank; i++) {
    is_valid = sizes[i] >= 1 && sizes[i] <= UINT64_C(1) << 32 && box[i] >= 1 && box[i] <= 256 &&
               steps[i] >= 1 && steps[i] <= 8 &&
               (!i || (strides[i - 1] % 16 == 0 && strides[i - 1] < UINT64_C(1) << 40));
  }
  return is_valid ? 0 : INVALID_VALUE;
}

/* Each row is a function, its parameters, and what it does unless it is made to fail. */
/* clang-format off */
#define FAKE_CALLS(X) \
  X(cuInit, (unsigned flags), (void)0) \
  X(cuDeviceGetCount, (int *count), *count = 2) \
  X(cuDeviceGet, (int *device, int ordinal), *device = ordinal) \
  X(cuDeviceGetName, (char *name, int size, int device), snprintf(name, (size_t)size, "Fake")) \
  X(cuDeviceGetAttribute, (int *value, int which, int device), *value = attribute_value(which)) \
  X(cuDeviceTotalMem_v2, (size_t *bytes, int device), *bytes = FAKE_MEMORY_BYTES) \
  X(cuDevicePrimaryCtxRetain, (void **context, int device), *context = &fake) \
  X(cuCtxGetCurrent, (void **context), *context = fake.has_context ? &fake : NULL) \
  X(cuCtxSetCurrent, (void *context), fake.has_context = true) \
  X(cuCtxGetId, (void *context, unsigned long long *id), *id = fake.context_id) \
  X(cuCtxGetDevice, (int *device), *device = fake.ordinal) \
  X(cuCtxSynchronize, (void), (void)0) \
  X(cuModuleLoadData, (void **module, const void *image), \
    (*module = &fake, fake.image = image, fake.module_count++)) \
  X(cuModuleGetFunction, (void **function, void *module, const char *name), \
    *function = (void *)name) \
  X(cuFuncSetAttribute, (void *function, int which, int value), \
    *(is_planner(function) ? &fake.plan_shared_limit : &fake.shared_limit) = value) \
  X(cuMemAlloc_v2, (uint64_t *address, size_t bytes), open_memory(address)) \
  X(cuMemcpyHtoD_v2, (uint64_t to, const void *from, size_t n), memcpy(memory_at(to), from, n)) \
  X(cuMemcpyDtoH_v2, (void *to, uint64_t from, size_t n), memcpy(to, memory_at(from), n)) \
  X(cuMemPoolCreate, (void **pool, const fm_cu_pool_properties *properties), *pool = &fake) \
  X(cuMemPoolSetAttribute, (void *pool, int which, void *value), (void)0) \
  X(cuMemAllocFromPoolAsync, (uint64_t *address, size_t bytes, void *pool, void *stream), \
    open_memory(address)) \
  X(cuPointerGetAttributes, (unsigned count, const int *which, void **values, uint64_t address), \
    describe_pointer(count, which, values, address)) \
  X(cuStreamCreate, (void **stream, unsigned flags), open_handle(stream)) \
  X(cuStreamSynchronize, (void *stream), (void)0) \
  X(cuStreamIsCapturing, (void *stream, int *status), *status = fake.capturing) \
  X(cuStreamBeginCapture_v2, (void *stream, int mode), fake.capturing = true) \
  X(cuStreamGetId, (void *stream, unsigned long long *id), *id = (uintptr_t)stream) \
  X(cuStreamGetGreenCtx, (void *stream, void **context), \
    *context = stream == fake.green_stream ? stream : NULL) \
  X(cuThreadExchangeStreamCaptureMode, (int *mode), (void)0) \
  X(cuGraphInstantiateWithFlags, (void **executable, void *graph, unsigned long long flags), \
    open_executable(executable)) \
  X(cuGraphCreate, (void **graph, unsigned flags), open_graph(graph)) \
  X(cuGraphAddKernelNode_v2, (void **node, void *graph, void *const *after, size_t after_count, \
                              const fm_cu_kernel_node *kernel), \
    (*node = kernel->function, fake.nodes_added++)) \
  X(cuGraphAddDependencies_v2, (void *graph, void *const *from, void *const *to, \
                                const fm_cu_edge *edges, size_t count), (void)0) \
  X(cuEventCreate, (void **event, unsigned flags), open_handle(event)) \
  X(cuEventRecord, (void *event, void *stream), (void)0) \
  X(cuEventSynchronize, (void *event), (void)0) \
  X(cuEventElapsedTime, (float *time, void *start, void *end), \
    *time = fake.milliseconds > 0 ? fake.milliseconds : FAKE_MILLISECONDS)

/* These release something, and do so even when they report a failure. */
#define FAKE_RELEASES(X) \
  X(cuModuleUnload, (void *module), fake.module_count--) \
  X(cuMemFree_v2, (uint64_t address), fake.open_count--) \
  X(cuMemFreeAsync, (uint64_t address, void *stream), fake.open_count--) \
  X(cuStreamEndCapture, (void *stream, void **graph), \
    (fake.capturing = false, open_graph(graph))) \
  X(cuStreamDestroy_v2, (void *stream), fake.open_count--) \
  X(cuGraphExecDestroy, (void *executable), fake.graph_count--) \
  X(cuGraphDestroy, (void *graph), fake.graph_count--) \
  X(cuEventDestroy_v2, (void *event), fake.open_count--)
/* clang-format on */

#define DEFINE_CALL(name, parameters, effect) \
  static fm_cu_result name parameters {       \
    if (fails(#name)) return LAUNCH_FAILED;   \
    (void)(effect);                           \
    return 0;                                 \
  }
#define DEFINE_RELEASE(name, parameters, effect) \
  static fm_cu_result name parameters {          \
    (void)(effect);                              \
    return fails(#name) ? LAUNCH_FAILED : 0;     \
  }
#define TABLE_ROW(name, parameters, effect) .name = (name),

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
FAKE_CALLS(DEFINE_CALL)
FAKE_RELEASES(DEFINE_RELEASE)
/* NOLINTEND(misc-unused-parameters) */

void fake_driver_install(int version) {
  fake_new_context(0, 90);
  fm_driver_substitute(&(fm_driver){.version = version,
                                    .cuLaunchKernelEx = launch,
                                    .cuTensorMapEncodeTiled = encode_map,
                                    .can_launch_graphs = true,
                                    .cuGraphExecKernelNodeSetParams_v2 = set_node,
                                    .cuGraphLaunch = launch_graph,
                                    FAKE_CALLS(TABLE_ROW) FAKE_RELEASES(TABLE_ROW)});
}
