/* Finds the calling thread's CUDA context, and lends memory in it. */
#include "runtime/cuda/context.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

/* What a pool keeps across synchronisations. Mapping memory anew costs far more than a launch. */
#define POOL_KEPT_BYTES (UINT64_C(1) << 30)

enum { REMEMBERED_ADDRESS_BITS = 7, ADDRESS_BITS = 57, UNKNOWN_CAPTURE_MODE = -1 };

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

/* An address that the driver does not know gives zero. A failure leaves the value as it was. */
static void ask_of_pointer(const fm_driver *driver, int attribute, const void *address,
                           void *value) {
  (void)driver->cuPointerGetAttributes(1, &attribute, &value, (uintptr_t)address);
}

static fm_status enter_primary(const fm_driver *driver, const void *memory, void **handle,
                               fm_fault *fault) {
  int ordinal = 0, device = 0;
  if (memory) ask_of_pointer(driver, FM_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, memory, &ordinal);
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

/* Another device's memory is in reach if it is managed, or mapped for its peers. */
static bool is_mapped_here(const fm_context *context, const void *address) {
  uint64_t mapped = (uintptr_t)address;
  ask_of_pointer(context->driver, FM_CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address, &mapped);
  return mapped != 0;
}

fm_status fm_context_check_reach(const fm_context *context, const void *address, void *stream,
                                 const char *name, fm_fault *fault) {
  /* The query takes a lock in the driver, and callers pass the same buffers again and again. */
  static _Thread_local uint64_t reached[1 << REMEMBERED_ADDRESS_BITS];
  uint64_t tag = (uintptr_t)address ^ (uint64_t)context->ordinal << ADDRESS_BITS;
  uint64_t *slot = &reached[tag * UINT64_C(0x9e3779b97f4a7c15) >> (64 - REMEMBERED_ADDRESS_BITS)];
  if (!address || *slot == tag) return FM_OK;

  static const int attributes[] = {FM_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   FM_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  int type = 0, ordinal = context->ordinal;
  fm_cu_result result = context->driver->cuPointerGetAttributes(
      2, attributes, (void *[]){&type, &ordinal}, (uintptr_t)address);
  if (!result && type && (ordinal == context->ordinal || is_mapped_here(context, address))) {
    *slot = tag;
    return FM_OK;
  }
  /* What a graph allocates may not be mapped until the graph runs. */
  if (fm_may_be_capturing(context->driver, stream)) return FM_OK;
  FM_TRY(fm_driver_check(context->driver, result, "cuPointerGetAttributes", fault));
  if (type) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                   "%s is on device %d, which the current context, on device %d, cannot reach",
                   name, ordinal, context->ordinal);
  }
  return FM_FAIL(fault, FM_ERROR_ARGUMENT,
                 "%s is not in device memory; only FM_BACKEND_CPU takes host pointers", name);
}

int fm_context_relax_capture(const fm_context *context) {
  int mode = FM_CU_STREAM_CAPTURE_MODE_RELAXED;
  return context->driver->cuThreadExchangeStreamCaptureMode(&mode) ? UNKNOWN_CAPTURE_MODE : mode;
}

void fm_context_restore_capture(const fm_context *context, int mode) {
  if (mode != UNKNOWN_CAPTURE_MODE) (void)context->driver->cuThreadExchangeStreamCaptureMode(&mode);
}

/* A pool outlives the context that made it, so all of a device's contexts share one. */
static void *find_pool(int ordinal) {
  for (fm_context *other = atomic_load(&known_contexts); other; other = other->next) {
    if (other->ordinal == ordinal && atomic_load(&other->pool)) return atomic_load(&other->pool);
  }
  return NULL;
}

/* A pool of our own, since the default one's settings belong to the host program. */
static fm_status make_pool(fm_context *context, fm_fault *fault) {
  const fm_driver *driver = context->driver;
  fm_cu_pool_properties properties = {.allocation_type = FM_CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location_type = FM_CU_MEM_LOCATION_TYPE_DEVICE,
                                      .location_id = context->ordinal};
  void *pool = find_pool(context->ordinal);
  if (!pool) {
    uint64_t kept = POOL_KEPT_BYTES;
    FM_TRY(FM_CU(driver, fault, cuMemPoolCreate, &pool, &properties));
    (void)driver->cuMemPoolSetAttribute(pool, FM_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
  }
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
