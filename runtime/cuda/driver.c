/* Opens libcuda and fills the table of its functions. */
#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { OLDEST_DRIVER = 12000 };

#define DRIVER_SYMBOL(name) \
  { #name, offsetof(fm_driver, name), false }
#define GRAPH_SYMBOL(name) \
  { #name, offsetof(fm_driver, name), true }

static const struct {
  const char *name;
  size_t offset;
  bool only_graphs;
} driver_symbols[] = {
    DRIVER_SYMBOL(cuLaunchKernelEx),
    DRIVER_SYMBOL(cuTensorMapEncodeTiled),
    DRIVER_SYMBOL(cuInit),
    DRIVER_SYMBOL(cuDriverGetVersion),
    DRIVER_SYMBOL(cuGetErrorString),
    DRIVER_SYMBOL(cuDeviceGetCount),
    DRIVER_SYMBOL(cuDeviceGet),
    DRIVER_SYMBOL(cuDeviceGetName),
    DRIVER_SYMBOL(cuDeviceGetAttribute),
    DRIVER_SYMBOL(cuDeviceTotalMem_v2),
    DRIVER_SYMBOL(cuDevicePrimaryCtxRetain),
    DRIVER_SYMBOL(cuCtxGetCurrent),
    DRIVER_SYMBOL(cuCtxSetCurrent),
    DRIVER_SYMBOL(cuCtxGetId),
    DRIVER_SYMBOL(cuCtxGetDevice),
    DRIVER_SYMBOL(cuCtxSynchronize),
    DRIVER_SYMBOL(cuModuleLoadData),
    DRIVER_SYMBOL(cuModuleUnload),
    DRIVER_SYMBOL(cuModuleGetFunction),
    DRIVER_SYMBOL(cuFuncSetAttribute),
    DRIVER_SYMBOL(cuMemAlloc_v2),
    DRIVER_SYMBOL(cuMemFree_v2),
    DRIVER_SYMBOL(cuMemcpyHtoD_v2),
    DRIVER_SYMBOL(cuMemcpyDtoH_v2),
    DRIVER_SYMBOL(cuMemPoolCreate),
    DRIVER_SYMBOL(cuMemPoolSetAttribute),
    DRIVER_SYMBOL(cuMemAllocFromPoolAsync),
    DRIVER_SYMBOL(cuMemFreeAsync),
    DRIVER_SYMBOL(cuPointerGetAttributes),
    DRIVER_SYMBOL(cuStreamCreate),
    DRIVER_SYMBOL(cuStreamDestroy_v2),
    DRIVER_SYMBOL(cuStreamSynchronize),
    DRIVER_SYMBOL(cuStreamIsCapturing),
    DRIVER_SYMBOL(cuStreamBeginCapture_v2),
    DRIVER_SYMBOL(cuStreamEndCapture),
    DRIVER_SYMBOL(cuThreadExchangeStreamCaptureMode),
    DRIVER_SYMBOL(cuGraphInstantiateWithFlags),
    DRIVER_SYMBOL(cuGraphLaunch),
    DRIVER_SYMBOL(cuGraphExecDestroy),
    DRIVER_SYMBOL(cuGraphDestroy),
    DRIVER_SYMBOL(cuEventCreate),
    DRIVER_SYMBOL(cuEventRecord),
    DRIVER_SYMBOL(cuEventSynchronize),
    DRIVER_SYMBOL(cuEventElapsedTime),
    DRIVER_SYMBOL(cuEventDestroy_v2),
    GRAPH_SYMBOL(cuStreamGetId),
    GRAPH_SYMBOL(cuStreamGetGreenCtx),
    GRAPH_SYMBOL(cuGraphCreate),
    GRAPH_SYMBOL(cuGraphAddKernelNode_v2),
    GRAPH_SYMBOL(cuGraphAddDependencies_v2),
    GRAPH_SYMBOL(cuGraphExecKernelNodeSetParams_v2),
};

static fm_driver driver_table;
static char driver_problem[512]; /* why it cannot be opened; empty if it can */
static pthread_once_t driver_opened = PTHREAD_ONCE_INIT;
static atomic_bool driver_started;

static void open_driver(void) {
  if (driver_table.version) return;
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    (void)snprintf(driver_problem, sizeof driver_problem, "no CUDA driver was found (%s)",
                   dlerror());
    return;
  }
  const char *missing = NULL;
  driver_table.can_launch_graphs = true;
  for (size_t i = 0; i < sizeof driver_symbols / sizeof *driver_symbols; i++) {
    void *symbol = dlsym(library, driver_symbols[i].name);
    if (!symbol && driver_symbols[i].only_graphs) driver_table.can_launch_graphs = false;
    if (!symbol && !driver_symbols[i].only_graphs) missing = driver_symbols[i].name;
    memcpy((char *)&driver_table + driver_symbols[i].offset, (const void *)&symbol, sizeof symbol);
  }
  if (driver_table.cuDriverGetVersion) (void)driver_table.cuDriverGetVersion(&driver_table.version);
  int version = driver_table.version;
  if (version > 0 && version < OLDEST_DRIVER) {
    (void)snprintf(driver_problem, sizeof driver_problem,
                   "the driver supports CUDA %d.%d, and flashmod needs 12.0 or later",
                   version / 1000, version % 1000 / 10);
  } else if (missing) {
    (void)snprintf(driver_problem, sizeof driver_problem, "the CUDA driver lacks %s", missing);
  }
}

static const char *driver_reason(const fm_driver *driver, fm_cu_result result) {
  if (result == FM_CU_ERROR_NOT_INITIALIZED) {
    return "CUDA cannot start, as in a child of fork whose parent has used it";
  }
  const char *text = NULL;
  if (driver->cuGetErrorString) (void)driver->cuGetErrorString(result, &text);
  return text ? text : "unknown error";
}

/* cuInit may be called any number of times, so a failure is not remembered. */
static fm_status start_driver(fm_fault *fault) {
  (void)pthread_once(&driver_opened, open_driver);
  if (driver_problem[0]) return FM_FAIL(fault, FM_ERROR_NO_DEVICE, "%s", driver_problem);
  fm_cu_result result = driver_table.cuInit(0);
  if (result) {
    return FM_FAIL(fault, FM_ERROR_NO_DEVICE, "no usable GPU was found (cuInit: %s, error %d)",
                   driver_reason(&driver_table, result), result);
  }
  atomic_store(&driver_started, true);
  return FM_OK;
}

fm_status fm_driver_get(const fm_driver **driver, fm_fault *fault) {
  if (!atomic_load(&driver_started)) FM_TRY(start_driver(fault));
  *driver = &driver_table;
  return FM_OK;
}

fm_status fm_driver_check(const fm_driver *driver, fm_cu_result result, const char *call,
                          fm_fault *fault) {
  if (!result) return FM_OK;
  fm_status status = result == FM_CU_ERROR_OUT_OF_MEMORY ? FM_ERROR_MEMORY : FM_ERROR_DRIVER;
  return FM_FAIL(fault, status, "%s failed: %s (CUDA error %d)", call,
                 driver_reason(driver, result), result);
}

int fm_driver_version(void) {
  (void)pthread_once(&driver_opened, open_driver);
  return driver_problem[0] ? 0 : driver_table.version;
}

void fm_driver_substitute(const fm_driver *table) { driver_table = *table; }
