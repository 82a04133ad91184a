/* The kernels that release 0.1.0 built still give right results, with the JIT off. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/data/files.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

#define RECORDS "tests/compatibility/"

static fm_runtime *runtime_with(const char *path) {
  fm_runtime_desc desc = {.struct_size = sizeof desc, .flags = FM_RUNTIME_NO_JIT};
  fm_runtime *runtime = NULL;
  size_t size = 0;
  char *bytes = file_read(path, SIZE_MAX, &size);
  if (!bytes || fm_runtime_create(&desc, &runtime) || fm_bundle_load(runtime, bytes, size, NULL)) {
    fprintf(stderr, "cannot load %s: %s\n", path, fm_last_error()->message);
    exit(EXIT_FAILURE);
  }
  free(bytes);
  return runtime;
}

static void the_bundles_need_sm_90(void **state) {
  (void)state;
  skip();
}

int main(void) {
  fm_device_info device = {.struct_size = sizeof device};
  if (fm_device_get_info(&device) == FM_OK && device.arch != 90) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_bundles_need_sm_90)};
    return cmocka_run_group_tests_name("old_bundles", tests, NULL, NULL);
  }
  char *source = file_read(RECORDS "sample.mod", SIZE_MAX, &(size_t){0});
  fm_runtime *sample = runtime_with(RECORDS "0.1.0/sample.fmb");
  fm_runtime *split = runtime_with(RECORDS "0.1.0-kernels/split.fmb");
  fm_runtime *deterministic = runtime_with(RECORDS "0.1.0-kernels/deterministic.fmb");
  fm_runtime *portable = runtime_with(RECORDS "0.1.0-kernels/portable.fmb");
#define OLD(from) \
  .runtime = (from), .source = source, .define = "LAG=0", .setting = "window=700", .once = true
#define HOPPER(from) OLD(from), .backend = FM_BACKEND_HOPPER
#define PORTABLE OLD(portable), .backend = FM_BACKEND_PORTABLE
#define PACKED                                                                    \
  SHAPE(1, 4, 2, 600, 600, 16), .sequence_count = 1, .queries.starts = {30, 561}, \
                                .keys.starts = {7, 590}
#define WHOLLY_PACKED /* gradients of rows in no sequence may be left unwritten */ \
  SHAPE(1, 4, 2, 600, 600, 16), .sequence_count = 1, .queries.starts = {0, 600},   \
                                .keys.starts = {0, 600}
#define PADDED \
  SHAPE(3, 4, 2, 400, 400, 16), .queries.lengths = {331, 0, 400}, .keys.lengths = {331, 9, 260}
#define PAGED                                                                      \
  SHAPE(3, 8, 2, 1, 3000, 16), .page_size = 16, .keys.lengths = {3000, 130, 1777}, \
                               .flags = FM_CALL_QUERIES_AT_END
#define BACKWARD .backward = true, .learns = true
  CASE("forward", HOPPER(sample), SHAPE(2, 4, 2, 1000, 1100, 16));
  CASE("forward_many_tiles", HOPPER(sample), SHAPE(40, 6, 6, 200, 200, 16));
  CASE("packed", HOPPER(sample), PACKED, .dropout = 0.2);
  CASE("padded", HOPPER(sample), PADDED, .dropout = 0.2);
  CASE("paged", HOPPER(sample), PAGED, .dropout = 0.2);
  CASE("backward", HOPPER(sample), BACKWARD, SHAPE(2, 4, 2, 500, 600, 16));
  CASE("backward_many_tiles", HOPPER(sample), BACKWARD, SHAPE(40, 6, 6, 200, 200, 16));
  CASE("split", HOPPER(split), SHAPE(1, 2, 1, 600, 900, 16));
  CASE("split_paged", HOPPER(split), PAGED);
  CASE("split_keys", HOPPER(split), PAGED, .split_keys = 512);
  CASE("deterministic_packed", HOPPER(deterministic), BACKWARD, WHOLLY_PACKED,
       .deterministic = true);
  CASE("deterministic_padded", HOPPER(deterministic), BACKWARD, PADDED, .deterministic = true);
  CASE("portable_forward", PORTABLE, SHAPE(2, 4, 2, 500, 600, 16));
  CASE("portable_backward", PORTABLE, BACKWARD, SHAPE(2, 4, 2, 500, 600, 16));
  int status = suite_run("old_bundles");
  free(source);
  return status;
}
