/* Block masks and orders of tokens. Their sizes are parameters, so seeded cases share a kernel. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/emulation/host_driver.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

#define BLOCKS .source = BLOCKS_MOD, .config = LAST_CONFIG
#define ORDERED .ordered = true, .config = 1

enum { SEEDED_CASES = 6 };

/* The plan must visit just the tiles in which the host finds a pair. */
static void check_visits(rig *ready, fm_kernel *kernel) {
  rig_check(ready, kernel);
  fm_kernel_desc desc = ready->desc;
  desc.config = fm_kernel_get_info(kernel)->config;
  fm_analysis exact = {.struct_size = sizeof exact};
  EXPECT_OK(fm_mod_analyse(ready->host.mod, &desc, &ready->host.call, &exact));
  const fm_plan_args *args = host_driver_last_plan();
  uint64_t tiles = 0;
  for (int row = 0; row < args->plan.slices * args->problem.rows; row++)
    tiles += (uint64_t)args->plan.sizes[row].tiles;
  assert_int_equal(
      tiles * (uint64_t)(args->problem.batch * args->problem.heads / args->plan.slices),
      exact.full_tiles + exact.partial_tiles);
}

static int below(int limit) {
  static uint64_t state;
  if (!state) state = (uint64_t)suite_number("FLASHMOD_TEST_SEED");
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (int)((state >> 33) % (uint64_t)limit);
}

static void add_seeded_cases(int i) {
  static char blocks[SEEDED_CASES][24], widths[SEEDED_CASES][24];
  (void)snprintf(blocks[i], sizeof *blocks, "block=%d", 10 + below(130));
  (void)snprintf(widths[i], sizeof *widths, "width=%d", 9 + below(70));
  int queries = 70 + below(200), keys = 160 + below(300);
  suite_add((gpu_case){BLOCKS, .setting = blocks[i], SHAPE(1, 2, 1, queries, keys, 16),
                       .check = check_visits},
            "blocks_%d", i);
  suite_add((gpu_case){.source = GRID_MOD,
                       ORDERED,
                       .setting = widths[i],
                       SHAPE(1, 1, 1, keys, keys, 16),
                       .check = check_visits},
            "grid_%d", i);
}

int main(void) {
  if (setenv("FLASHMOD_TEST_BACKEND", "hopper", 1)) return 1;
  for (int i = 0; i < SEEDED_CASES; i++) add_seeded_cases(i);
  CASE("blocks_in_two_patterns", BLOCKS, SHAPE(1, 1, 1, 70, 2200, 16), .check = check_visits);
  CASE("blocks_of_nothing", BLOCKS, .setting = "block=0", SHAPE(1, 1, 1, 70, 170, 16));
  CASE("blocks_backward", BLOCKS, .backward = true, .deterministic = true, .setting = "block=48",
       SHAPE(1, 2, 1, 150, 200, 16));
  CASE("globals_backward", .source = GLOBAL_TOKENS_MOD, ORDERED, .backward = true,
       SHAPE(2, 2, 1, 140, 200, 16));
  CASE("globals_portable", .source = GLOBAL_TOKENS_MOD, ORDERED, .backend = FM_BACKEND_PORTABLE,
       SHAPE(2, 2, 1, 300, 700, 16), .check = check_visits);
  CASE("long_rows", .source = LONG_ROWS_MOD, .config = 1, SHAPE(1, 4, 4, 6200, 700, 16));
  CASE("long_rows_backward", .source = LONG_ROWS_MOD, .config = 1, .backward = true,
       SHAPE(1, 12, 6, 600, 4200, 16));
  return suite_run("emulated sparse");
}
