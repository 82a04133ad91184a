/* Sizes, lists, searches and loops, forward and backward, in both templates. */
#include "tests/gpu/language_mods.h"
#include "tests/gpu/rig/suite.h"

static void add_cases(const char *name, gpu_case spec) {
  for (int i = 0; i < 4; i++) {
    spec.backend = i / 2 ? FM_BACKEND_PORTABLE : FM_BACKEND_GPU;
    spec.backward = spec.learns = i % 2;
    spec.once = true;
    suite_add(spec, "%s_%s_%s", name, i % 2 ? "backward" : "forward",
              i / 2 ? "portable" : "default");
  }
}

#define CASES(name, ...) add_cases(name, (gpu_case){__VA_ARGS__})

int main(void) {
  CASES("sizes", .source = SIZES_MOD, SHAPE(2, 2, 1, 270, 301, 72));
  CASES("packed_sizes", .source = SIZES_MOD, LANGUAGE_PACKED, SHAPE(1, 2, 1, 90, 170, 64));
  CASES("functions", .source = FUNCTIONS_MOD, SHAPE(2, 2, 1, 270, 301, 64));
  CASES("loops", .source = LOOPS_MOD, SHAPE(1, 2, 1, 270, 401, 64));
  CASES("weights", .source = WEIGHTS_MOD, .dropout = 0.2, SHAPE(2, 2, 1, 270, 301, 64));
  CASES("packed_sigmoid", .source = SIGMOID_MOD, LANGUAGE_PACKED, SHAPE(1, 2, 1, 90, 170, 64));
  CASE("sigmoid", .source = SIGMOID_MOD, SHAPE(2, 4, 2, 300, 700, 128));
  CASE("sloped_sigmoid", .source = SLOPED_SIGMOID_MOD, .dtype = FM_BF16,
       SHAPE(1, 2, 2, 260, 520, 128));
  CASE("spiked_sigmoid", .source = SPIKED_SIGMOID_MOD, .dtype = FM_BF16, .once = true,
       SHAPE(1, 1, 1, 130, 700, 128));
  CASE("extreme_sigmoid", .source = EXTREME_SIGMOID_MOD, .dtype = FM_BF16, .once = true,
       SHAPE(1, 2, 2, 260, 520, 128));
  CASE("large_sigmoid", .source = LARGE_SIGMOID_MOD, .dtype = FM_BF16,
       SHAPE(1, 4, 2, 260, 900, 128));
  CASE("large_sigmoid_few_queries", .source = LARGE_SIGMOID_MOD, SHAPE(1, 8, 2, 30, 3000, 64));
  CASE("biased_sigmoid", .source = BIASED_SIGMOID_MOD, .config = 1, SHAPE(1, 1, 1, 130, 704, 64));
  CASE("hidden_sigmoid", .source = HIDDEN_SIGMOID_MOD, .dtype = FM_BF16, .config = 1,
       SHAPE(1, 1, 1, 130, 700, 128));
  CASE("sigmoid_backward", .source = SIGMOID_MOD, .backward = true, .dtype = FM_BF16,
       .dout_layout.offset = 1, SHAPE(2, 4, 2, 300, 700, 128));
  CASE("decode_sigmoid", .source = SIGMOID_MOD, .flags = FM_CALL_QUERIES_AT_END, .page_size = 16,
       .keys.lengths = {4001, 17, 0}, SHAPE(3, 4, 1, 2, 4001, 128));
  CASE("precise_functions", .source = FUNCTIONS_MOD, .once = true, .dtype = FM_F32,
       SHAPE(1, 2, 1, 150, 203, 32));
  CASE("deterministic_loops", .source = LOOPS_MOD, .once = true, .backward = true, .learns = true,
       .deterministic = true, SHAPE(1, 2, 1, 140, 170, 128));
  CASE("max_scores", .source = PEAKS_MOD, .max_scores = true, SHAPE(2, 4, 2, 300, 700, 128));
  CASE("bounded_max_scores", .example = "softcap", .max_scores = true, .once = true,
       .dtype = FM_BF16, LANGUAGE_PACKED, SHAPE(1, 2, 1, 90, 170, 64));
  CASE("decode_max_scores", .source = PEAKS_MOD, .max_scores = true, .once = true,
       .flags = FM_CALL_QUERIES_AT_END, .page_size = 16, .keys.lengths = {4001, 17, 0},
       SHAPE(3, 4, 1, 2, 4001, 128));
  CASE("decode_sizes", .source = SIZES_MOD, .once = true, .flags = FM_CALL_QUERIES_AT_END,
       .page_size = 16, .keys.lengths = {2001, 17}, SHAPE(2, 4, 1, 5, 2001, 64));
  return suite_run("language");
}
