/* Every kernel that some descriptors stand for, for a build or for fm_mod_precompile. */
#ifndef FM_RUNTIME_KERNELS_KERNEL_LIST_H
#define FM_RUNTIME_KERNELS_KERNEL_LIST_H

#include "runtime/kernels/request.h"

typedef struct fm_listed_kernel {
  const fm_kernel_set *set; /* both are NULL for a utility */
  fm_kernel *kernel;
  fm_utility_key utility;
  char label[FM_LABEL_SIZE];
} fm_listed_kernel;

/* A zeroed one is empty. Release its items with free(). */
typedef struct fm_kernel_list {
  fm_listed_kernel *items;
  size_t count;
} fm_kernel_list;

/* Lists, once each, every kernel that a call with one of the descriptors might be given, and then
 * the utilities that go with them. With a device, the runtime's bundles count. Without one the list
 * is a build's, and each descriptor must name its architecture. */
fm_status fm_list_kernels(fm_mod *mod, const fm_kernel_desc *descs, size_t count,
                          const fm_device *device, fm_kernel_list *list, fm_fault *fault);

#endif
