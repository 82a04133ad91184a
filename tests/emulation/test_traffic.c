/* The kernels that split their keys, on both templates: uneven batches, packed heads, small pages,
 * latent attention and 8-bit caches. Cases share their kernels, since each costs a compile. */
#include <stdlib.h>

#include "tests/gpu/mods.h"
#include "tests/gpu/rig/suite.h"

static void add_cases(const char *template_name, fm_backend backend, int config, bool few_rows) {
#define ADD(name, ...)                                                      \
  suite_add((gpu_case){.backend = backend,                                  \
                       .config = config,                                    \
                       .for_few_rows = few_rows,                            \
                       .flags = FM_CALL_QUERIES_AT_END | FM_CALL_FILL_GAPS, \
                       __VA_ARGS__},                                        \
            "%s_" name, template_name)
#define WINDOW .source = SINK_WINDOW_MOD
  ADD("skewed", WINDOW, .page_size = 1, .has_stray_pages = true, SHAPE(4, 6, 2, 2, 1100, 24),
      .keys.lengths = {3, 1100, 0, 130});
  ADD("many_sequences", WINDOW, SHAPE(35, 2, 1, 2, 300, 24), .queries.lengths = {1, 0, [33] = 2, 2},
      .keys.lengths = {300, 9, [33] = 290, 300});
  ADD("mixed", WINDOW, .page_size = 16, .sequence_count = 5, SHAPE(5, 5, 1, 60, 700, 24),
      .queries.starts = {1, 2, 2, 55, 56, 58}, .keys.lengths = {700, 5, 300, 0, 400});
  ADD("fixed_split", WINDOW, .split_keys = 1, SHAPE(3, 2, 1, 30, 1400, 24),
      .queries.lengths = {1, 30, 20}, .keys.lengths = {1400, 300, 800});
  if (config != LAST_CONFIG) return;
  if (few_rows) ADD("one_sequence", WINDOW, SHAPE(1, 4, 2, 2, 5000, 24));
  ADD("mod_by_head", .source = BY_HEAD_MOD, .dropout = 0.25, .page_size = 3,
      SHAPE(2, 12, 2, 13, 600, 24), .keys.lengths = {600, 150});
  if (!few_rows)
    ADD("latent", .source = SINK_WINDOW_MOD, .latent = true, .page_size = 16, .scale = 1,
        SHAPE(3, 5, 1, 2, 330, 576, 512), .keys.lengths = {330, 0, 70});
  ADD("token_scales", WINDOW, .dtype = FM_BF16, .kv_dtype = FM_E4M3, .scales = SCALES_TOKEN,
      .arch = backend == FM_BACKEND_PORTABLE ? 80 : 0, .page_size = 16, .has_stray_pages = true,
      SHAPE(3, 4, 2, 2, 600, 80), .keys.lengths = {600, 0, 70});
}

int main(void) {
  if (setenv("FLASHMOD_TEST_BACKEND", "hopper", 1)) return 1;
  add_cases("hopper", FM_BACKEND_HOPPER, LAST_CONFIG, false);
  add_cases("hopper_decode", FM_BACKEND_HOPPER, LAST_CONFIG, true);
  add_cases("hopper_tall", FM_BACKEND_HOPPER, 4, false);
  add_cases("portable", FM_BACKEND_PORTABLE, LAST_CONFIG, false);
  CASE("hopper_decode_plain", .source = SCATTERED_KEYS_MOD, .config = LAST_CONFIG,
       .for_few_rows = true, SHAPE(2, 4, 2, 3, 400, 24));
  CASE("hopper_latent_i8", WINDOW, .config = LAST_CONFIG, .latent = true, .kv_dtype = FM_I8,
       .scales = SCALES_TOKEN, .page_size = 2, .flags = FM_CALL_QUERIES_AT_END,
       SHAPE(2, 5, 1, 1, 200, 320, 256), .keys.lengths = {200, 70});
  /* This kernel leaves no byte of shared memory to spare. */
  CASE("hopper_latent_widest", WINDOW, .config = LAST_CONFIG, .latent = true, .kv_dtype = FM_I8,
       .scales = SCALES_TOKEN, .max_scores = true, .page_size = 2, .flags = FM_CALL_QUERIES_AT_END,
       SHAPE(2, 5, 1, 1, 200, 576, 512), .keys.lengths = {200, 70});
  return suite_run("emulated traffic");
}
