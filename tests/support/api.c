#include "tests/support/api.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

void api_expect(fm_status got, fm_status expected, const char *words, const char *file, int line) {
  const char *message = got == FM_OK ? "" : fm_last_error()->message;
  if (got == expected && strstr(message, words)) return;
  fail_msg("%s:%d: status %d '%s'; expected %d '%s'", file, line, got, message, expected, words);
}

fm_mod *api_parse(fm_runtime *runtime, const char *source) {
  fm_mod *mod = NULL;
  assert_ok(fm_mod_parse(&(fm_mod_desc){sizeof(fm_mod_desc), .source = source, .runtime = runtime},
                         &mod));
  return mod;
}

fm_runtime *api_runtime(const char *folder) {
  fm_runtime_desc desc = {sizeof desc, folder, .flags = folder ? 0 : FM_RUNTIME_NO_DISK_CACHE};
  fm_runtime *runtime = NULL;
  assert_ok(fm_runtime_create(&desc, &runtime));
  return runtime;
}

fm_runtime_stats api_stats(fm_runtime *runtime) {
  fm_runtime_stats stats = {.struct_size = sizeof stats};
  assert_ok(fm_runtime_get_stats(runtime, &stats));
  return stats;
}

fm_call api_call(api_shape shape, fm_dtype dtype, char *memory) {
  const int64_t q[] = {shape.batch, shape.heads, shape.q_len, shape.dim};
  const int64_t k[] = {shape.batch, shape.kv_heads, shape.kv_len, shape.dim};
  char *starts[5] = {0};
  for (int i = 0; memory && i < 5; i++) starts[i] = memory + i * API_TENSOR_SPACING;
  return (fm_call){sizeof(fm_call),
                   .q = fm_tensor_contiguous(starts[0], dtype, 4, q),
                   .k = fm_tensor_contiguous(starts[1], dtype, 4, k),
                   .v = fm_tensor_contiguous(starts[2], dtype, 4, k),
                   .out = fm_tensor_contiguous(starts[3], dtype, 4, q),
                   .lse = fm_tensor_contiguous(starts[4], FM_F32, 3, q)};
}

int api_make_folder(void **state) {
  char pattern[] = "/tmp/flashmod-test-XXXXXX";
  *state = mkdtemp(pattern) ? realpath(pattern, NULL) : NULL;
  return *state ? 0 : -1;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

int api_remove_folder(void **state) {
  int result = nftw(*state, remove_one, 8, FTW_DEPTH | FTW_PHYS);
  free(*state);
  return result;
}

const char *api_path(const char *folder, const char *name) {
  static char paths[8][PATH_MAX];
  static size_t next;
  char *path = paths[next++ % COUNT_OF(paths)];
  assert_true(snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX);
  return path;
}

void api_write_file(const char *path, const void *bytes, size_t size) {
  char folder[PATH_MAX];
  for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    (void)snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
    (void)mkdir(folder, S_IRWXU);
  }
  FILE *file = fopen(path, "wb");
  if (!file) {
    fail_msg("cannot write %s", path);
    return;
  }
  assert_int_equal(fwrite(bytes, 1, size, file), size);
  assert_int_equal(fclose(file), 0);
}

void api_set_time(const char *path, int64_t seconds) {
  const struct timespec times[] = {{seconds, 0}, {seconds, 0}};
  assert_int_equal(utimensat(AT_FDCWD, path, times, 0), 0);
}
