/* Key lists as the source of keys, on both templates. Cases share their kernels where they can. */
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/suite.h"

#define LISTS(...) .lists = {__VA_ARGS__}
#define DENSE .example = "dense", .dtype = FM_BF16
#define AT_END .flags = (FM_CALL_QUERIES_AT_END | FM_CALL_FILL_GAPS)

static void add_forward(const char *template_name, fm_backend backend) {
#define ADD(name, ...) \
  suite_add((gpu_case){.backend = backend, __VA_ARGS__}, "%s_" name, template_name)
  ADD("keys", DENSE, LISTS(300), SHAPE(2, 32, 2, 77, 900, 128));
  ADD("blocks", DENSE, LISTS(9, .key_block = 64, .is_wide = true), SHAPE(1, 16, 1, 700, 1000, 128));
  ADD("shared_blocks", DENSE, LISTS(7, 96, 100, .is_shared = true), SHAPE(2, 6, 2, 500, 950, 128));
  ADD("one_list", DENSE, LISTS(33, 1 << 20, 3), .bound_layout = {"3210", .reversed = 8},
      SHAPE(3, 2, 2, 131, 200, 128));
  ADD("decode", DENSE, LISTS(2048), SHAPE(3, 16, 2, 1, 5000, 128));
  ADD("no_keys", DENSE, LISTS(5), SHAPE(1, 2, 1, 9, 0, 128));

#define MODDED .source = POSITIONAL_MOD, .dropout = 0.25, .max_scores = true
  ADD("pages", MODDED, AT_END, LISTS(40, .key_block = 5), .page_size = 16, .has_stray_pages = true,
      .sequence_count = 4, .queries.starts = {1, 2, 2, 55, 58}, .keys.lengths = {400, 5, 300, 0},
      SHAPE(4, 10, 2, 60, 400, 72, 40));
  ADD("padded_decode", MODDED, AT_END, LISTS(300, 2, 3), .queries.lengths = {3, 0, 5},
      SHAPE(3, 6, 2, 5, 700, 72, 40));
  ADD("packed", MODDED, LISTS(20, 6, 8), .sequence_count = 3, .queries.starts = {0, 70, 70, 141},
      .queries.lengths = {61, 0, 71}, .keys.starts = {0, 130, 140, 203}, .keys.position = 11,
      SHAPE(1, 6, 2, 141, 203, 72, 40));

#define LATENT .latent = true, .scale = 0.1F
  ADD("latent", DENSE, LATENT, LISTS(200), SHAPE(1, 128, 1, 150, 3000, 576, 512));
  ADD("latent_pages", .source = SINK_WINDOW_MOD, LATENT, AT_END, LISTS(700), .page_size = 64,
      .keys.lengths = {1500, 0, 70}, SHAPE(3, 20, 1, 3, 1500, 576, 512));

  ADD("8_bit_pages", DENSE, AT_END, LISTS(100, .key_block = 3), .kv_dtype = FM_I8,
      .scales = SCALES_TOKEN, .page_size = 8, .has_stray_pages = true, .keys.lengths = {400, 5},
      SHAPE(2, 8, 2, 90, 400, 144, 48));
  ADD("converted_queries", .example = "dense", .dtype = FM_E4M3, .scales = SCALES_HEAD, .config = 1,
      LISTS(7, 32, 20), SHAPE(2, 8, 2, 150, 300, 128));
  ADD("8_bit_latent", DENSE, LATENT, LISTS(200), .kv_dtype = FM_E4M3,
      .scales = backend == FM_BACKEND_PORTABLE ? SCALES_TOKEN : SCALES_TENSOR,
      .config = LAST_CONFIG, SHAPE(2, 64, 1, 90, 700, 576, 512));
}

/* Both back ends have the same backward kernel. */
static void add_backward(void) {
#define BACKWARD .backward = true, .learns = true, .with_dlse = true
  CASE("backward_keys", DENSE, BACKWARD, LISTS(300), SHAPE(2, 32, 2, 77, 900, 128));
  CASE("backward_shared_blocks", DENSE, BACKWARD, LISTS(7, 96, 100, .is_shared = true),
       SHAPE(2, 6, 2, 500, 950, 128));
  CASE("backward_no_keys", DENSE, BACKWARD, LISTS(5), SHAPE(1, 2, 1, 9, 0, 128));
  CASE("backward_no_queries", DENSE, BACKWARD, LISTS(5), SHAPE(1, 2, 1, 0, 9, 128));
  CASE("backward_latent", DENSE, BACKWARD, LATENT, LISTS(150), SHAPE(1, 128, 1, 12, 700, 576, 512));
  CASE("backward_padded", .source = EVERY_LEVEL_MOD, BACKWARD, .dropout = 0.25,
       LISTS(25, .key_block = 3), .queries.lengths = {61, 0, 71}, .keys.lengths = {130, 10, 203},
       .keys.position = 11, SHAPE(3, 6, 2, 75, 203, 72, 40));
  CASE("backward_packed_huge_rows", .source = LEFT_PADDING_MOD, BACKWARD, .deterministic = true,
       .once = true, LISTS(70, 2), .sequence_count = 2, .queries.starts = {0, 73, 124},
       .keys.starts = {0, 90, 170}, SHAPE(1, 2, 1, 124, 170, 64));
  CASE("backward_f32", .source = LONG_MOD, BACKWARD, .dtype = FM_F32, .once = true, LISTS(50, 32),
       .backend = FM_BACKEND_PORTABLE, .kv_layout = {"0132"}, SHAPE(1, 6, 2, 90, 90, 35));
}

int main(void) {
  add_forward("default", FM_BACKEND_GPU);
  add_forward("portable", FM_BACKEND_PORTABLE);
  CASE("portable_f32", .source = BY_HEAD_MOD, .dtype = FM_F32, .once = true, LISTS(50, 2),
       .kv_layout = {"0132"}, SHAPE(1, 6, 2, 90, 90, 35));
  CASE("portable_wide", .example = "causal", .backend = FM_BACKEND_PORTABLE, .config = 1,
       LISTS(70, 32), SHAPE(1, 2, 1, 170, 170, 512));
  CASE("values_are_keys", DENSE, LATENT, .once = true, LISTS(150), SHAPE(1, 64, 1, 70, 900, 512));
  add_backward();
  return suite_run("lists");
}
