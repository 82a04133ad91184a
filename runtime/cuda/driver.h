/* The CUDA Driver API, opened with dlopen and declared here so that no toolkit header is needed. */
#ifndef FM_RUNTIME_CUDA_DRIVER_H
#define FM_RUNTIME_CUDA_DRIVER_H

#include <stdbool.h>

#include "base/fault.h"

typedef int fm_cu_result; /* 0 is success */

typedef struct fm_cu_launch_attribute {
  int id;
  int padding;
  union {
    int flag;
    uint64_t bytes[8];
  } value;
} fm_cu_launch_attribute;

typedef struct fm_cu_launch_config {
  unsigned grid[3], block[3];
  unsigned shared_bytes;
  void *stream;
  fm_cu_launch_attribute *attributes;
  unsigned attribute_count;
} fm_cu_launch_config;

typedef struct fm_cu_kernel_node {
  void *function;
  unsigned grid[3], block[3];
  unsigned shared_bytes;
  void **arguments, **extra;
  void *kernel, *context;
} fm_cu_kernel_node;

typedef struct fm_cu_edge {
  unsigned char from_port, to_port, type, reserved[5];
} fm_cu_edge;

typedef struct fm_cu_pool_properties {
  int allocation_type, handle_types;
  int location_type, location_id;
  uint64_t reserved[9];
} fm_cu_pool_properties;

/* The values of cuda.h's constants, which are spelt CU_* there. */
enum {
  FM_CU_ERROR_OUT_OF_MEMORY = 2,
  FM_CU_ERROR_NOT_INITIALIZED = 3,
  FM_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  FM_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
  FM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  FM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  FM_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
  FM_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,
  FM_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  FM_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
  FM_CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC = 1,
  FM_CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC = 1,
  FM_CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
  FM_CU_POINTER_ATTRIBUTE_DEVICE_POINTER = 3,
  FM_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
  FM_CU_MEM_ALLOCATION_TYPE_PINNED = 1,
  FM_CU_MEM_LOCATION_TYPE_DEVICE = 1,
  FM_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4,
  FM_CU_STREAM_NON_BLOCKING = 1,
  FM_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL = 1,
  FM_CU_STREAM_CAPTURE_MODE_RELAXED = 2
};

typedef struct fm_driver {
  int version; /* 13000 for CUDA 13.0 */
  fm_cu_result (*cuLaunchKernelEx)(const fm_cu_launch_config *config, void *function,
                                   void **arguments, void **extra);
  fm_cu_result (*cuTensorMapEncodeTiled)(void *map, int dtype, unsigned rank, void *address,
                                         const uint64_t *sizes, const uint64_t *byte_strides,
                                         const uint32_t *box, const uint32_t *element_strides,
                                         int interleave, int swizzle, int l2_promotion, int fill);

  fm_cu_result (*cuInit)(unsigned flags);
  fm_cu_result (*cuDriverGetVersion)(int *version);
  fm_cu_result (*cuGetErrorString)(fm_cu_result result, const char **text);

  fm_cu_result (*cuDeviceGetCount)(int *count);
  fm_cu_result (*cuDeviceGet)(int *device, int ordinal);
  fm_cu_result (*cuDeviceGetName)(char *name, int capacity, int device);
  fm_cu_result (*cuDeviceGetAttribute)(int *value, int attribute, int device);
  fm_cu_result (*cuDeviceTotalMem_v2)(size_t *bytes, int device);
  fm_cu_result (*cuDevicePrimaryCtxRetain)(void **context, int device);

  fm_cu_result (*cuCtxGetCurrent)(void **context);
  fm_cu_result (*cuCtxSetCurrent)(void *context);
  fm_cu_result (*cuCtxGetId)(void *context, unsigned long long *id);
  fm_cu_result (*cuCtxGetDevice)(int *device);
  fm_cu_result (*cuCtxSynchronize)(void);

  fm_cu_result (*cuModuleLoadData)(void **module, const void *image);
  fm_cu_result (*cuModuleUnload)(void *module);
  fm_cu_result (*cuModuleGetFunction)(void **function, void *module, const char *name);
  fm_cu_result (*cuFuncSetAttribute)(void *function, int attribute, int value);

  fm_cu_result (*cuMemAlloc_v2)(uint64_t *address, size_t bytes);
  fm_cu_result (*cuMemFree_v2)(uint64_t address);
  fm_cu_result (*cuMemcpyHtoD_v2)(uint64_t to, const void *from, size_t bytes);
  fm_cu_result (*cuMemcpyDtoH_v2)(void *to, uint64_t from, size_t bytes);
  fm_cu_result (*cuMemPoolCreate)(void **pool, const fm_cu_pool_properties *properties);
  fm_cu_result (*cuMemPoolSetAttribute)(void *pool, int attribute, void *value);
  fm_cu_result (*cuMemAllocFromPoolAsync)(uint64_t *address, size_t bytes, void *pool,
                                          void *stream);
  fm_cu_result (*cuMemFreeAsync)(uint64_t address, void *stream);
  fm_cu_result (*cuPointerGetAttributes)(unsigned count, const int *attributes, void **values,
                                         uint64_t address);

  fm_cu_result (*cuStreamCreate)(void **stream, unsigned flags);
  fm_cu_result (*cuStreamDestroy_v2)(void *stream);
  fm_cu_result (*cuStreamSynchronize)(void *stream);
  fm_cu_result (*cuStreamIsCapturing)(void *stream, int *status);
  fm_cu_result (*cuStreamBeginCapture_v2)(void *stream, int mode);
  fm_cu_result (*cuStreamEndCapture)(void *stream, void **graph);
  fm_cu_result (*cuThreadExchangeStreamCaptureMode)(int *mode);

  fm_cu_result (*cuGraphInstantiateWithFlags)(void **executable, void *graph,
                                              unsigned long long flags);
  fm_cu_result (*cuGraphLaunch)(void *executable, void *stream);
  fm_cu_result (*cuGraphExecDestroy)(void *executable);
  fm_cu_result (*cuGraphDestroy)(void *graph);

  fm_cu_result (*cuEventCreate)(void **event, unsigned flags);
  fm_cu_result (*cuEventRecord)(void *event, void *stream);
  fm_cu_result (*cuEventSynchronize)(void *event);
  fm_cu_result (*cuEventElapsedTime)(float *milliseconds, void *start, void *end);
  fm_cu_result (*cuEventDestroy_v2)(void *event);

  bool can_launch_graphs; /* whether it has the rest, as drivers do from CUDA 12.4 on */
  fm_cu_result (*cuStreamGetId)(void *stream, unsigned long long *id);
  fm_cu_result (*cuStreamGetGreenCtx)(void *stream, void **green_context);
  fm_cu_result (*cuGraphCreate)(void **graph, unsigned flags);
  fm_cu_result (*cuGraphAddKernelNode_v2)(void **node, void *graph, void *const *after,
                                          size_t after_count, const fm_cu_kernel_node *kernel);
  fm_cu_result (*cuGraphAddDependencies_v2)(void *graph, void *const *from, void *const *to,
                                            const fm_cu_edge *edges, size_t count);
  fm_cu_result (*cuGraphExecKernelNodeSetParams_v2)(void *executable, void *node,
                                                    const fm_cu_kernel_node *kernel);
} fm_driver;

/* What launches need to know about a device. */
typedef struct fm_device {
  int arch;
  int multiprocessors;
  int l2_bytes;
  int block_shared_bytes; /* the most that a kernel may ask for */
} fm_device;

/* Opens and initialises the driver on first use. Fails with FM_ERROR_NO_DEVICE. */
fm_status fm_driver_get(const fm_driver **driver, fm_fault *fault);

/* Turns a failed result into a fault that names the call and the driver's reason. */
fm_status fm_driver_check(const fm_driver *driver, fm_cu_result result, const char *call,
                          fm_fault *fault);

/* Calls the driver, and yields the status. */
#define FM_CU(driver, fault, function, ...) \
  fm_driver_check(driver, (driver)->function(__VA_ARGS__), #function, fault)

/* Also true where the driver cannot say, as for the default stream during another's capture. */
static inline bool fm_may_be_capturing(const fm_driver *driver, void *stream) {
  int capturing = 0;
  return driver->cuStreamIsCapturing(stream, &capturing) || capturing;
}

static inline void *fm_device_pointer(uint64_t address) {
  return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The installed driver's version, or 0. Does not initialise it. */
int fm_driver_version(void);

/* A driver loads what any release of its own major version, or of an earlier one, compiled. */
static inline bool fm_driver_loads(int driver_version, int compiler_version) {
  return compiler_version / 1000 <= driver_version / 1000;
}

static inline bool fm_arch_is_tegra(int arch) { return arch == 72 || arch == 87 || arch == 101; }

/* A cubin runs on later GPUs of its generation, except that Tegra's share code with no other. */
static inline bool fm_cubin_runs_on(int built, int arch) {
  return arch == built || (arch > built && arch / 10 == built / 10 && !fm_arch_is_tegra(arch) &&
                           !fm_arch_is_tegra(built));
}

/* Puts a table in the place of libcuda, for tests. Call it before any other function. */
void fm_driver_substitute(const fm_driver *table);

#endif
