/* The CUDA Driver API, opened with dlopen and declared here so that no toolkit header is needed.
 * Standalone: ahead-of-time output includes this file and driver.c. */
#ifndef FM_RUNTIME_DRIVER_H
#define FM_RUNTIME_DRIVER_H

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

typedef struct fm_driver {
  int version; /* 13000 for CUDA 13.0 */
  fm_cu_result (*cuLaunchKernelEx)(const fm_cu_launch_config *config, void *function,
                                   void **arguments, void **extra);
  fm_cu_result (*cuMemsetD32Async)(uint64_t address, unsigned value, size_t count, void *stream);
  fm_cu_result (*cuTensorMapEncodeTiled)(void *map, int dtype, unsigned rank, void *address,
                                         const uint64_t *sizes, const uint64_t *byte_strides,
                                         const uint32_t *box, const uint32_t *element_strides,
                                         int interleave, int swizzle, int l2_promotion, int fill);
} fm_driver;

/* What launches need to know about a device. */
typedef struct fm_device {
  int arch;
  int multiprocessors;
  int l2_bytes;
} fm_device;

/* Opens and initialises the driver on first use. Fails with FM_ERROR_NO_DEVICE. */
fm_status fm_driver_get(const fm_driver **driver, fm_fault *fault);

/* Turns a failed result into a fault that names the call and the driver's reason. */
fm_status fm_driver_check(const fm_driver *driver, fm_cu_result result, const char *call,
                          fm_fault *fault);

#endif
