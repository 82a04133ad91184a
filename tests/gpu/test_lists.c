/* Key lists as the source of keys, on both templates. Cases share their kernels where they can. */
#include "tests/gpu/mods.h"
#include "tests/gpu/suite.h"

#define LISTS(...) .lists = {__VA_ARGS__}
#define DENSE .example = "dense", .dtype = FM_BF16
#define AT_END .flags = FM_CALL_QUERIES_AT_END | FM_CALL_FILL_GAPS

static void add_forward(const char *template_name, fm_backend backend) {
#define ADD(name, ...) \
  suite_add((gpu_case){.backend = backend, __VA_ARGS__}, "%s_" name, template_name)
  ADD("keys", DENSE, LISTS(300), SHAPE(2, 32, 2, 77, 900, 128));
  ADD("blocks", DENSE, LISTS(9, .key_block = 64, .is_wide = true), SHAPE(1, 16, 1, 700, 1000, 128));
  ADD("shared_blocks", DENSE, LISTS(7, 96, 100, .is_shared = true), SHAPE(2, 6, 2, 500, 950, 128));
  ADD("one_list", DENSE, LISTS(33, 1 << 20, 3), .bound_layout = {"3210", .reversed = 8},
      SHAPE(3, 2, 2, 131, 200, 128));
  ADD("no_keys", DENSE, LISTS(5), SHAPE(1, 2, 1, 9, 0, 128));

#define MODDED .source = POSITIONAL_MOD, .dropout = 0.25, .max_scores = true
  ADD("pages", MODDED, AT_END, LISTS(40, .key_block = 5), .page_size = 16, .has_stray_pages = true,
      .sequence_count = 4, .queries.starts = {1, 2, 2, 55, 58}, .keys.lengths = {400, 5, 300, 0},
      SHAPE(4, 10, 2, 60, 400, 72, 40));
  ADD("packed", MODDED, LISTS(20, 6, 8), .sequence_count = 3, .queries.starts = {0, 70, 70, 141},
      .queries.lengths = {61, 0, 71}, .keys.starts = {0, 130, 140, 203}, .keys.position = 11,
      SHAPE(1, 6, 2, 141, 203, 72, 40));

#define LATENT .latent = true, .scale = 0.1F
  ADD("latent", DENSE, LATENT, LISTS(200), SHAPE(1, 128, 1, 150, 3000, 576, 512));
  ADD("latent_pages", .source = SINK_WINDOW_MOD, LATENT, AT_END, LISTS(260), .page_size = 64,
      .keys.lengths = {1500, 0, 70}, SHAPE(3, 20, 1, 3, 1500, 576, 512));
}

int main(void) {
  add_forward("default", FM_BACKEND_GPU);
  add_forward("portable", FM_BACKEND_PORTABLE);
  CASE("portable_f32", .source = BY_HEAD_MOD, .dtype = FM_F32, .once = true, LISTS(50, 2),
       .kv_layout = {"0132"}, SHAPE(1, 6, 2, 90, 90, 35));
  CASE("portable_wide", .example = "causal", .once = true, LISTS(70, 32),
       SHAPE(1, 2, 1, 170, 170, 576, 320));
  return suite_run("lists");
}
