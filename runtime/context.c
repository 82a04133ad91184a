/* Finds the calling thread's CUDA context, and lends memory in it. */
#include "runtime/context.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* What a pool keeps across synchronisations. Mapping memory anew costs far more than a launch. */
#define POOL_KEPT_BYTES (UINT64_C(1) << 30)

enum { REMEMBERED_ADDRESS_BITS = 7 };

static _Atomic(fm_context *) known_contexts;
static pthread_mutex_t context_lock = PTHREAD_MUTEX_INITIALIZER;

static fm_status describe_device(const fm_driver *driver, int ordinal, fm_device *device,
                                 fm_fault *fault) {
  int major = 0, minor = 0;
  FM_TRY(FM_CU(driver, fault, cuDeviceGetAttribute, &major,
               FM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal));
  FM_TRY(FM_CU(driver, fault, cuDeviceGetAttribute, &minor,
               FM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal));
  device->arch = 10 * major + minor;
  FM_TRY(FM_CU(driver, fault, cuDeviceGetAttribute, &device->multiprocessors,
               FM_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, ordinal));
  FM_TRY(FM_CU(driver, fault, cuDeviceGetAttribute, &device->block_shared_bytes,
               FM_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, ordinal));
  return FM_CU(driver, fault, cuDeviceGetAttribute, &device->l2_bytes,
               FM_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, ordinal);
}

static bool pointer_attribute(const fm_driver *driver, int attribute, const void *address,
                              int *value) {
  void *values[] = {value};
  return !driver->cuPointerGetAttributes(1, &attribute, values, (uintptr_t)address);
}

static fm_status enter_primary(const fm_driver *driver, const void *memory, void **handle,
                               fm_fault *fault) {
  int ordinal = 0, device = 0;
  if (memory)
    (void)pointer_attribute(driver, FM_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, memory, &ordinal);
  FM_TRY(FM_CU(driver, fault, cuDeviceGet, &device, ordinal > 0 ? ordinal : 0));
  /* Never released: the thread goes on using it. */
  FM_TRY(FM_CU(driver, fault, cuDevicePrimaryCtxRetain, handle, device));
  return FM_CU(driver, fault, cuCtxSetCurrent, *handle);
}

static fm_context *find_context(unsigned long long id) {
  fm_context *context = atomic_load(&known_contexts);
  while (context && context->id != id) context = context->next;
  return context;
}

static fm_status add_context(const fm_driver *driver, unsigned long long id, fm_context **context,
                             fm_fault *fault) {
  int ordinal = 0, has_pools = 0;
  fm_device device;
  FM_TRY(FM_CU(driver, fault, cuCtxGetDevice, &ordinal));
  FM_TRY(describe_device(driver, ordinal, &device, fault));
  FM_TRY(FM_CU(driver, fault, cuDeviceGetAttribute, &has_pools,
               FM_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, ordinal));
  *context = malloc(sizeof **context);
  if (!*context) return FM_FAIL_MEMORY(fault);
  **context =
      (fm_context){atomic_load(&known_contexts), driver, id, ordinal, device, has_pools, NULL};
  atomic_store(&known_contexts, *context);
  return FM_OK;
}

fm_status fm_context_get(const void *memory, fm_context **context, fm_fault *fault) {
  const fm_driver *driver = NULL;
  void *handle = NULL;
  unsigned long long id = 0;
  FM_TRY(fm_driver_get(&driver, fault));
  FM_TRY(FM_CU(driver, fault, cuCtxGetCurrent, &handle));
  if (!handle) FM_TRY(enter_primary(driver, memory, &handle, fault));
  FM_TRY(FM_CU(driver, fault, cuCtxGetId, handle, &id));
  *context = find_context(id);
  if (*context) return FM_OK;

  pthread_mutex_lock(&context_lock);
  *context = find_context(id);
  fm_status status = *context ? FM_OK : add_context(driver, id, context, fault);
  pthread_mutex_unlock(&context_lock);
  return status;
}

bool fm_context_is_current(const fm_context *context) {
  void *handle = NULL;
  unsigned long long id = 0;
  return !context->driver->cuCtxGetCurrent(&handle) && handle &&
         !context->driver->cuCtxGetId(handle, &id) && id == context->id;
}

fm_status fm_context_peek(int *ordinal, fm_device *device, fm_fault *fault) {
  const fm_driver *driver = NULL;
  void *handle = NULL;
  FM_TRY(fm_driver_get(&driver, fault));
  FM_TRY(FM_CU(driver, fault, cuCtxGetCurrent, &handle));
  FM_TRY(handle ? FM_CU(driver, fault, cuCtxGetDevice, ordinal)
                : FM_CU(driver, fault, cuDeviceGet, ordinal, 0));
  return describe_device(driver, *ordinal, device, fault);
}

bool fm_context_reaches(const fm_context *context, const void *address, void *stream) {
  /* The query takes a lock in the driver, and callers pass the same buffers again and again. */
  static _Thread_local const void *reached[1 << REMEMBERED_ADDRESS_BITS];
  uint64_t mixed = (uintptr_t)address * UINT64_C(0x9e3779b97f4a7c15);
  const void **slot = &reached[mixed >> (64 - REMEMBERED_ADDRESS_BITS)];
  if (!address || *slot == address) return true;

  int type = 0, capturing = 0;
  if (!pointer_attribute(context->driver, FM_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address, &type)) {
    return true;
  }
  if (type) {
    *slot = address;
    return true;
  }
  /* What a graph allocates may not be mapped until the graph runs. */
  return context->driver->cuStreamIsCapturing(stream, &capturing) || capturing;
}

int fm_context_relax_capture(const fm_context *context) {
  int mode = FM_CU_STREAM_CAPTURE_MODE_RELAXED;
  (void)context->driver->cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

void fm_context_restore_capture(const fm_context *context, int mode) {
  (void)context->driver->cuThreadExchangeStreamCaptureMode(&mode);
}

/* A pool of our own, since the default one's settings belong to the host program. */
static fm_status make_pool(fm_context *context, fm_fault *fault) {
  if (atomic_load(&context->pool)) return FM_OK;
  const fm_driver *driver = context->driver;
  fm_cu_pool_properties properties = {.allocation_type = FM_CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location_type = FM_CU_MEM_LOCATION_TYPE_DEVICE,
                                      .location_id = context->ordinal};
  void *pool = NULL;
  uint64_t kept = POOL_KEPT_BYTES;
  FM_TRY(FM_CU(driver, fault, cuMemPoolCreate, &pool, &properties));
  (void)driver->cuMemPoolSetAttribute(pool, FM_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
  atomic_store(&context->pool, pool);
  return FM_OK;
}

static fm_status ensure_pool(fm_context *context, fm_fault *fault) {
  if (atomic_load(&context->pool)) return FM_OK;
  pthread_mutex_lock(&context_lock);
  int mode = fm_context_relax_capture(context);
  fm_status status = make_pool(context, fault);
  fm_context_restore_capture(context, mode);
  pthread_mutex_unlock(&context_lock);
  return status;
}

fm_status fm_context_borrow(fm_context *context, size_t bytes, void *stream, void **memory,
                            fm_fault *fault) {
  const fm_driver *driver = context->driver;
  uint64_t address = 0;
  if (context->has_pools) {
    FM_TRY(ensure_pool(context, fault));
    FM_TRY(FM_CU(driver, fault, cuMemAllocFromPoolAsync, &address, bytes,
                 atomic_load(&context->pool), stream));
  } else {
    FM_TRY(FM_CU(driver, fault, cuMemAlloc_v2, &address, bytes));
  }
  *memory = fm_device_pointer(address);
  return FM_OK;
}

void fm_context_return(fm_context *context, void *memory, void *stream) {
  const fm_driver *driver = context->driver;
  if (context->has_pools) {
    (void)driver->cuMemFreeAsync((uintptr_t)memory, stream);
  } else {
    (void)driver->cuStreamSynchronize(stream);
    (void)driver->cuMemFree_v2((uintptr_t)memory);
  }
}
