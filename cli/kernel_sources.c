#include "cli/kernel_sources.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/data/files.h"
#include "cli/report.h"

static bool load_file(fm_runtime *runtime, const char *path) {
  const size_t limit = (size_t)2 << 30; /* stops endless input */
  size_t size = 0;
  char *bytes = file_read(path, limit, &size);
  if (!bytes) return FAIL("cannot read %s: %s", path, strerror(errno));
  bool ok = fm_bundle_load(runtime, bytes, size, NULL) == FM_OK ||
            FAIL("%s: %s", path, fm_last_error()->message);
  free(bytes);
  return ok;
}

static int is_bundle(const struct dirent *entry) {
  const char *dot = strrchr(entry->d_name, '.');
  return dot && strcmp(dot, ".fmb") == 0;
}

static bool load_member(fm_runtime *runtime, const char *folder, const char *name) {
  char *path = NULL;
  if (asprintf(&path, "%s/%s", folder, name) < 0) return FAIL("out of memory");
  bool ok = load_file(runtime, path);
  free(path);
  return ok;
}

static bool load_path(fm_runtime *runtime, const char *path) {
  struct dirent **entries = NULL;
  int count = scandir(path, &entries, is_bundle, alphasort);
  if (count < 0) return load_file(runtime, path);
  bool ok = count > 0 || FAIL("the folder %s holds no .fmb file", path);
  for (int i = 0; i < count; i++) {
    ok = ok && load_member(runtime, path, entries[i]->d_name);
    free(entries[i]);
  }
  free((void *)entries);
  return ok;
}

bool supply_open(options *given) {
  if (!(given->given & SUPPLY_OPTIONS)) return true;
  fm_runtime_desc desc = {.struct_size = sizeof desc,
                          .flags = GIVEN(given, NO_JIT) ? FM_RUNTIME_NO_JIT : 0,
                          .compiler = given->compiler};
  bool ok = succeeded(fm_runtime_create(&desc, &given->runtime));
  for (size_t i = 0; ok && i < given->bundles.count; i++) {
    ok = load_path(given->runtime, given->bundles.items[i]);
  }
  return ok;
}

const char *origin_phrase(const fm_kernel_info *info) {
  if (info->origin == FM_ORIGIN_BUNDLE) return "taken from a bundle";
  return info->origin == FM_ORIGIN_DISK ? "read from the cache" : "compiled";
}
