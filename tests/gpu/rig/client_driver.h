/* Driver API calls that the library does not make, as a client of it would make them. */
#ifndef FM_TESTS_GPU_RIG_CLIENT_DRIVER_H
#define FM_TESTS_GPU_RIG_CLIENT_DRIVER_H

#include <dlfcn.h>

#include "tests/gpu/rig/expect.h"

/* NULL where kernels run on the host. */
static inline void *open_driver(void) { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD); }

#define DRIVER(library, name, parameters, ...)                                 \
  do {                                                                         \
    int(*function) parameters = NULL; /* NOLINT(bugprone-macro-parentheses) */ \
    *(void **)&function = dlsym(library, #name);                               \
    if (!function || function(__VA_ARGS__)) fail_msg(#name " failed");         \
  } while (0)

#endif
