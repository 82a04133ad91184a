/* Finds the copies of NVRTC on this machine, without loading them. */
#ifndef FM_RUNTIME_JIT_NVRTC_SEARCH_H
#define FM_RUNTIME_JIT_NVRTC_SEARCH_H

#include "base/arena.h"
#include "base/fault.h"
#include "base/hash.h"
#include "runtime/cuda/driver.h"

typedef struct fm_nvrtc_file {
  const char *path;     /* with links resolved */
  const char *builtins; /* the library that it loads by name; NULL if none lies beside it */
  int version;          /* 12040 for 12.4, going by the builtins' name; 0 without them */
  fm_hash identity;     /* changes when the file is replaced */
} fm_nvrtc_file;

enum { FM_MAX_NVRTC_FILES = 32 };

typedef struct fm_nvrtc_files {
  fm_arena arena;
  bool out_of_memory;
  int count;
  fm_nvrtc_file files[FM_MAX_NVRTC_FILES];
} fm_nvrtc_files;

/* Lists at least one, best first: those that can compile for `arch` (0 for any), and among them
 * those whose output the driver (0 for none) can load. Free the arena whatever the result. */
fm_status fm_nvrtc_search(int arch, int driver_version, fm_nvrtc_files *found, fm_fault *fault);

#endif
