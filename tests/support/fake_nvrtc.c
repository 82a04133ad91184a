#include "tests/support/fake_nvrtc.h"

#include <dlfcn.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>

#include "tests/support/api.h"

fake_nvrtc *fake_nvrtc_install(void) {
  char program[PATH_MAX];
  assert_non_null(realpath("/proc/self/exe", program));
  const char *path = api_path(dirname(program), "libnvrtc.so.12");
  assert_int_equal(setenv("FLASHMOD_NVRTC", path, 1), 0);
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) fail_msg("%s", dlerror());
  return library ? dlsym(library, "fake_nvrtc_state") : NULL;
}
