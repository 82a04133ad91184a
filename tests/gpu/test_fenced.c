/* Inputs that touch unmapped memory, before or after, so that any stray read faults. */
#include <sys/mman.h>

#include "cli/data/array.h"
#include "tests/gpu/rig/client_driver.h"
#include "tests/gpu/rig/suite.h"

/* Mapped bytes, between as many that are not. A multiple of the driver's granularity. */
static const size_t FENCED_BYTES = 2 << 20;

enum { PINNED = 1, ON_DEVICE = 1, READ_AND_WRITE = 3 };

typedef struct allocation_properties {
  int type, handle_types, location_type, device;
  void *unused[2];
} allocation_properties;

typedef struct access_rights {
  int location_type, device, flags;
} access_rights;

static char *map_fenced(void *driver) {
  char *range = NULL;
  if (!driver) {
    range = mmap(NULL, 3 * FENCED_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_false(mprotect(range + FENCED_BYTES, FENCED_BYTES, PROT_READ | PROT_WRITE));
    return range + FENCED_BYTES;
  }
  uint64_t handle = 0;
  DRIVER(driver, cuMemAddressReserve, (char **, size_t, size_t, void *, uint64_t), &range,
         3 * FENCED_BYTES, 0, NULL, 0);
  DRIVER(driver, cuMemCreate, (uint64_t *, size_t, void *, uint64_t), &handle, FENCED_BYTES,
         &(allocation_properties){.type = PINNED, .location_type = ON_DEVICE}, 0);
  DRIVER(driver, cuMemMap, (void *, size_t, size_t, uint64_t, uint64_t), range + FENCED_BYTES,
         FENCED_BYTES, 0, handle, 0);
  DRIVER(driver, cuMemSetAccess, (void *, size_t, void *, size_t), range + FENCED_BYTES,
         FENCED_BYTES, &(access_rights){ON_DEVICE, 0, READ_AND_WRITE}, 1);
  return range + FENCED_BYTES;
}

static void check_fenced(rig *ready, fm_kernel *kernel) {
  static char *fenced[3]; /* kept for every case */
  void *driver = ready->q.on_device ? open_driver() : NULL;
  const buffer *inputs[] = {&ready->q, &ready->k, &ready->v};
  fm_tensor *views[] = {&ready->call.q, &ready->call.k, &ready->call.v};
  for (int at_end = 0; at_end < 2; at_end++) {
    for (int i = 0; i < 3; i++) {
      if (!fenced[i]) fenced[i] = map_fenced(driver);
      size_t bytes = array_bytes(inputs[i]->host);
      assert_true(bytes <= FENCED_BYTES);
      views[i]->data = fenced[i] + (at_end ? FENCED_BYTES - bytes : 0);
      memory_write(driver != NULL, views[i]->data, inputs[i]->host->data, bytes);
    }
    rig_check(ready, kernel);
  }
  if (driver) dlclose(driver);
}

int main(void) {
#define FENCED .example = "causal", .check = check_fenced
  for (int arch = 0; arch <= 80; arch += 80) {
    for (int backward = 0; backward < 2; backward++) {
      const char *pass = backward ? "backward" : "forward";
      suite_add((gpu_case){FENCED, .arch = arch, .backward = backward, .once = true,
                           SHAPE(2, 2, 1, 9, 21, 64)},
                "plain_%s_%d", pass, arch);
      suite_add((gpu_case){FENCED, .arch = arch, .backward = backward, .once = true,
                           SHAPE(1, 2, 1, 30, 50, 64), .sequence_count = 3,
                           .queries.starts = {0, 3, 3, 30}, .keys.starts = {0, 5, 9, 50}},
                "packed_%s_%d", pass, arch);
    }
    suite_add(
        (gpu_case){FENCED, .arch = arch, .flags = FM_CALL_QUERIES_AT_END, .page_size = 16,
                   SHAPE(2, 4, 2, 1, 100, 64), .keys.lengths = {100, 3}, .has_stray_pages = true},
        "paged_%d", arch);
  }
  return suite_run("fenced");
}
