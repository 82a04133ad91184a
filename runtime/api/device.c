/* The device and its memory, for programs that use no other CUDA library. */
#include "runtime/args/descriptor.h"
#include "runtime/args/error.h"
#include "runtime/cuda/context.h"

const char *fm_version(void) { return FM_VERSION; }

static fm_status get_info(fm_device_info *info, fm_fault *fault) {
  FM_REQUIRE(fault, info);
  const fm_driver *driver = NULL;
  fm_device device;
  int ordinal = 0;
  size_t memory = 0;
  FM_TRY(fm_driver_get(&driver, fault));
  FM_TRY(fm_context_peek(&ordinal, &device, fault));
  fm_device_info ours = {.arch = device.arch,
                         .multiprocessors = device.multiprocessors,
                         .driver_version = driver->version};
  FM_TRY(FM_CU(driver, fault, cuDeviceGetName, ours.name, (int)sizeof ours.name - 1, ordinal));
  FM_TRY(FM_CU(driver, fault, cuDeviceTotalMem_v2, &memory, ordinal));
  FM_TRY(FM_CU(driver, fault, cuDeviceGetCount, &ours.device_count));
  ours.memory_bytes = memory;
  return fm_descriptor_write(info, &ours, sizeof ours, "fm_device_info", fault);
}

fm_status fm_device_get_info(fm_device_info *info) {
  fm_fault fault;
  return fm_finish(get_info(info, &fault), &fault);
}

static fm_status allocate(size_t bytes, void **memory, fm_fault *fault) {
  FM_REQUIRE(fault, memory);
  *memory = NULL;
  fm_context *context = NULL;
  uint64_t address = 0;
  FM_TRY(fm_context_get(NULL, &context, fault));
  if (bytes) FM_TRY(FM_CU(context->driver, fault, cuMemAlloc_v2, &address, bytes));
  *memory = fm_device_pointer(address);
  return FM_OK;
}

fm_status fm_device_alloc(size_t bytes, void **memory) {
  fm_fault fault;
  return fm_finish(allocate(bytes, memory, &fault), &fault);
}

void fm_device_free(void *memory) {
  fm_fault ignored;
  fm_context *context = NULL;
  if (memory && fm_context_get(memory, &context, &ignored) == FM_OK) {
    (void)context->driver->cuMemFree_v2((uintptr_t)memory);
  }
}

static fm_status begin_copy(const void *device, const void *host, const fm_driver **driver,
                            fm_fault *fault) {
  FM_REQUIRE(fault, device);
  FM_REQUIRE(fault, host);
  fm_context *context = NULL;
  FM_TRY(fm_context_get(device, &context, fault));
  *driver = context->driver;
  return FM_OK;
}

static fm_status copy_to_device(void *device, const void *host, size_t bytes, fm_fault *fault) {
  const fm_driver *driver = NULL;
  FM_TRY(begin_copy(device, host, &driver, fault));
  FM_TRY(FM_CU(driver, fault, cuMemcpyHtoD_v2, (uintptr_t)device, host, bytes));
  /* The copy returns once it is staged, and a non-blocking stream would not wait for the rest. */
  return FM_CU(driver, fault, cuStreamSynchronize, NULL);
}

fm_status fm_device_write(void *device, const void *host, size_t bytes) {
  fm_fault fault;
  return bytes ? fm_finish(copy_to_device(device, host, bytes, &fault), &fault) : FM_OK;
}

static fm_status copy_to_host(void *host, const void *device, size_t bytes, fm_fault *fault) {
  const fm_driver *driver = NULL;
  FM_TRY(begin_copy(device, host, &driver, fault));
  return FM_CU(driver, fault, cuMemcpyDtoH_v2, host, (uintptr_t)device, bytes);
}

fm_status fm_device_read(void *host, const void *device, size_t bytes) {
  fm_fault fault;
  return bytes ? fm_finish(copy_to_host(host, device, bytes, &fault), &fault) : FM_OK;
}

static fm_status synchronize(fm_fault *fault) {
  fm_context *context = NULL;
  FM_TRY(fm_context_get(NULL, &context, fault));
  const fm_driver *driver = context->driver;
  return fm_driver_check(driver, driver->cuCtxSynchronize(), "cuCtxSynchronize", fault);
}

fm_status fm_device_synchronize(void) {
  fm_fault fault;
  return fm_finish(synchronize(&fault), &fault);
}
