/* 10,000 launches, back to back on one workspace, each of which must give the first one's bits. */
#include <string.h>

#include "cli/data/array.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

enum { LAUNCHES = 10000, BURSTS = 25, ALIGNMENT = 256 };

static size_t room_for(const fm_tensor *output) {
  return (array_bytes(output) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

/* Where the call keeps the output that rig_host_output numbers alike. */
static fm_tensor *destination(rig *ready, size_t index) {
  if (!ready->spec.backward) return index ? &ready->call.lse : &ready->call.out;
  return (fm_tensor *)gradients_output(&ready->gradients.of, index).tensor;
}

/* Each launch has outputs of its own, so that nothing has to wait for it. */
static void launch_burst(rig *ready, fm_kernel *kernel, int launches, char *memory) {
  for (int launch = 0; launch < launches; launch++) {
    for (size_t i = 0; rig_host_output(ready, i); i++) {
      destination(ready, i)->data = memory;
      memory += room_for(rig_host_output(ready, i));
    }
    EXPECT_OK(fm_launch(kernel, &ready->call));
  }
  if (ready->q.on_device) EXPECT_OK(fm_device_synchronize());
}

static void expect_first_bits(const rig *ready, int first, int launches, const char *results) {
  for (int launch = first; launch < first + launches; launch++) {
    const fm_tensor *wanted = NULL;
    for (size_t i = 0; (wanted = rig_host_output(ready, i)); i++) {
      if (memcmp(results, wanted->data, array_bytes(wanted)) != 0)
        fail_msg("launch %d changed the bits of output %zu", launch, i);
      results += room_for(wanted);
    }
  }
}

static void check_repeats(rig *ready, fm_kernel *kernel) {
  rig_check(ready, kernel);
  bool device = ready->q.on_device;
  int total = LAUNCHES / suite_number("FLASHMOD_TEST_SHRINK"), burst = total / BURSTS + 1;
  size_t bytes = 2 * (size_t)GUARD_BYTES;
  for (size_t i = 0; rig_host_output(ready, i); i++)
    bytes += (size_t)burst * room_for(rig_host_output(ready, i));
  char *memory = memory_allocate(device, bytes), *results = memory_allocate(false, bytes);
  for (int done = 0; done < total; done += burst) {
    memory_write(device, memory, memset(results, OUTPUT_POISON, bytes), bytes);
    launch_burst(ready, kernel, burst, memory + GUARD_BYTES);
    memory_read(device, results, memory, bytes);
    expect_first_bits(ready, done, burst, results + GUARD_BYTES);
  }
  buffer_read(&ready->workspace, INPUT_POISON, "the workspace");
  memory_free(device, memory);
  memory_free(false, results);
}

/* The forward cases have more items than a GPU has multiprocessors, and small outputs. */
static void add_cases(const char *name, fm_backend backend) {
#define REPEATED .backend = backend, .check = check_repeats, .dtype = FM_BF16
  suite_add((gpu_case){REPEATED, .source = MASK("kv < 15 * q + 3 * b"), .config = 2,
                       SHAPE(36, 4, 4, 24, 500, 64, 16)},
            "%s_linear_mask", name);
  suite_add((gpu_case){REPEATED, .source = POSITIONAL_MOD, .config = 1, .queries.position = 300,
                       SHAPE(36, 4, 4, 24, 400, 64, 16)},
            "%s_planned_mask", name);
  suite_add((gpu_case){REPEATED, .example = "causal", .config = LAST_CONFIG,
                       .flags = FM_CALL_QUERIES_AT_END, .page_size = 16,
                       .keys.lengths = {6000, 17, 2500}, SHAPE(3, 8, 2, 1, 6000, 64)},
            "%s_split_decode", name);
  suite_add((gpu_case){REPEATED, .example = "relative_bias", .once = true, .backward = true,
                       .deterministic = true, .learns = true, SHAPE(1, 4, 1, 260, 390, 16)},
            "%s_deterministic_backward", name);
}

int main(void) {
  add_cases("default", FM_BACKEND_GPU);
  add_cases("portable", FM_BACKEND_PORTABLE);
  return suite_run("repeats");
}
