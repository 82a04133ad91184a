/* Key lists, on both templates. Cases share their kernels, since each costs a compile. */
#include <stdlib.h>

#include "tests/gpu/mods.h"
#include "tests/gpu/rig/suite.h"

static void add_cases(const char *template_name, fm_backend backend, int config) {
#define ADD(name, ...) \
  suite_add((gpu_case){.backend = backend, __VA_ARGS__}, "%s_" name, template_name)
#define MODDED .source = POSITIONAL_MOD, .dropout = 0.25, .config = config
  ADD("pages", MODDED, .flags = FM_CALL_QUERIES_AT_END | FM_CALL_FILL_GAPS,
      .lists = {60, .key_block = 5, .is_wide = true}, .page_size = 16, .has_stray_pages = true,
      .sequence_count = 4, .queries.starts = {1, 2, 2, 9, 10}, .keys.lengths = {200, 5, 100, 0},
      SHAPE(4, 6, 2, 11, 200, 24));
  ADD("packed", MODDED, .lists = {20, 6, 8}, .sequence_count = 2, .queries.starts = {0, 20, 31},
      .queries.lengths = {11, 11}, .keys.starts = {0, 70, 103}, .keys.position = 11,
      SHAPE(1, 3, 1, 31, 103, 24));
  ADD("latent", .example = "dense", .latent = true, .config = LAST_CONFIG, .lists = {400},
      SHAPE(1, 5, 1, 3, 330, 576, 512));
  ADD("8_bits", .example = "dense", .config = config, .dtype = FM_F32, .kv_dtype = FM_I8,
      .scales = SCALES_TOKEN, .lists = {100, .key_block = 3}, .page_size = 8,
      .has_stray_pages = true, .keys.lengths = {200, 5}, SHAPE(2, 4, 2, 3, 200, 144, 48));
}

static void add_backward(void) {
#define BACKWARD .backward = true, .learns = true, .with_dlse = true
#define EVERY_LEVEL .source = EVERY_LEVEL_MOD, BACKWARD, .dropout = 0.25, .config = 1
  CASE("backward_padded", EVERY_LEVEL, .lists = {25, .key_block = 3}, .queries.lengths = {7, 0, 6},
       .keys.lengths = {70, 5, 103}, .keys.position = 11, SHAPE(3, 6, 2, 9, 103, 24, 40));
  CASE("backward_shared", EVERY_LEVEL, .lists = {20, 40, 8, .is_wide = true},
       .queries.lengths = {81, 30}, .keys.lengths = {90, 0}, SHAPE(2, 3, 1, 90, 90, 24, 40));
  CASE("backward_huge_rows", .source = LEFT_PADDING_MOD, BACKWARD, .deterministic = true,
       .config = 2, .lists = {70, 2}, .sequence_count = 2, .queries.starts = {0, 13, 24},
       .keys.starts = {0, 90, 110}, SHAPE(1, 2, 1, 24, 110, 16));
}

int main(void) {
  if (setenv("FLASHMOD_TEST_BACKEND", "hopper", 1)) return 1;
  add_cases("hopper", FM_BACKEND_HOPPER, 1);
  add_cases("portable", FM_BACKEND_PORTABLE, LAST_CONFIG);
#define SPLIT .source = POSITIONAL_MOD, .dropout = 0.25, .backend = FM_BACKEND_HOPPER
  CASE("split_packed", SPLIT, .config = 2, .lists = {160, .key_block = 5}, .sequence_count = 3,
       .queries.starts = {1, 4, 4, 6}, .queries.lengths = {2, 0, 2},
       .keys.starts = {0, 70, 70, 103}, .flags = FM_CALL_QUERIES_AT_END | FM_CALL_FILL_GAPS,
       SHAPE(1, 3, 1, 7, 103, 24));
  CASE("split_padded", SPLIT, .config = 3, .lists = {50, 4, 5}, .queries.lengths = {6, 1},
       SHAPE(2, 6, 2, 9, 100, 24));
  add_backward();
  return suite_run("emulated lists");
}
