/* The kernels whose tiles follow a mask: by its blocks, or by an order of tokens. */
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/suite.h"

#define BLOCKS .source = BLOCKS_MOD, LAST
#define GRID .source = GRID_MOD, .ordered = true
#define GLOBALS .source = GLOBAL_TOKENS_MOD, .ordered = true
#define LONG_ROWS .source = LONG_ROWS_MOD, .config = 1
#define PORTABLE .backend = FM_BACKEND_PORTABLE
#define LAST .config = LAST_CONFIG

#define BOTH(name, ...) suite_add_both_passes(name, (gpu_case){__VA_ARGS__})

int main(void) {
  /* Cases of one mod share their kernels. Some have more work tiles than the GPU has blocks. */
  BOTH("blocks_of_64", BLOCKS, SHAPE(3, 8, 4, 800, 200, 128));
  BOTH("blocks_of_100", BLOCKS, .setting = "block=100", SHAPE(1, 2, 1, 1030, 1030, 128));
  BOTH("blocks_of_16", BLOCKS, .setting = "block=16", SHAPE(1, 1, 1, 70, 33000, 128));
  BOTH("blocks_of_3", BLOCKS, .setting = "block=3", SHAPE(1, 1, 1, 300, 300, 128));
  BOTH("blocks_listed", .source = LISTED_BLOCKS_MOD, LAST, .deterministic = true,
       .keys.lengths = {333, 90}, SHAPE(2, 2, 1, 2200, 333, 64));
  CASE("forward_blocks_in_wide_tiles", .source = BLOCKS_MOD, .config = 1,
       SHAPE(1, 2, 1, 1030, 1030, 128));

  BOTH("grid", GRID, .learns = true, SHAPE(1, 1, 1, 430, 430, 64));
  BOTH("grid_of_video", GRID, .learns = true, .setting = "height=9", SHAPE(3, 12, 6, 400, 400, 64));
  BOTH("globals", GLOBALS, .with_dlse = true, .deterministic = true, .q_layout = {.order = "0213"},
       SHAPE(2, 2, 1, 300, 610, 128, 72));

  /* Long rows move ahead of every key head, or of the last ones alone, whole or in parts. */
  CASE("long_rows", LONG_ROWS, SHAPE(1, 60, 60, 6200, 700, 16));
  CASE("long_rows_portable", LONG_ROWS, PORTABLE, SHAPE(1, 48, 48, 4200, 600, 16));
  CASE("long_rows_backward", LONG_ROWS, .backward = true, SHAPE(1, 50, 50, 600, 4200, 16));
  CASE("long_rows_in_parts", LONG_ROWS, .backward = true, SHAPE(1, 30, 10, 600, 4200, 16));
  CASE("long_rows_partly_whole", LONG_ROWS, .backward = true, SHAPE(1, 32, 16, 600, 4200, 16));
  CASE("long_rows_portable_backward", LONG_ROWS, PORTABLE, .backward = true,
       SHAPE(1, 48, 24, 600, 4200, 16));
  return suite_run("sparse");
}
