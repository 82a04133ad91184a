/* Sizes, lists, searches and loops in the portable template, run on the host. */
#include "tests/gpu/language_mods.h"
#include "tests/gpu/rig/suite.h"

#define ONCE(name, ...) CASE(name, .once = true, .arch = 80, __VA_ARGS__)
#define BACKWARD(name, ...) ONCE(name, .backward = true, .learns = true, __VA_ARGS__)

int main(void) {
  BACKWARD("sizes_backward", .source = SIZES_MOD, LANGUAGE_PACKED, SHAPE(1, 2, 1, 90, 170, 17));
  ONCE("functions", .source = FUNCTIONS_MOD, SHAPE(2, 1, 1, 90, 140, 16));
  BACKWARD("loops_backward", .source = LOOPS_MOD, SHAPE(1, 2, 1, 70, 90, 16));
  ONCE("weights", .source = WEIGHTS_MOD, .dropout = 0.2, SHAPE(1, 2, 1, 70, 90, 16));
  BACKWARD("weights_backward", .source = WEIGHTS_MOD, SHAPE(1, 2, 1, 70, 90, 16));
  ONCE("sloped_sigmoid", .source = SLOPED_SIGMOID_MOD, .dtype = FM_BF16,
       SHAPE(1, 2, 1, 170, 90, 16));
  ONCE("spiked_sigmoid", .source = SPIKED_SIGMOID_MOD, .dtype = FM_BF16,
       SHAPE(1, 1, 1, 48, 520, 32));
  ONCE("extreme_sigmoid", .source = EXTREME_SIGMOID_MOD, .dtype = FM_BF16,
       SHAPE(1, 1, 1, 70, 90, 16));
  ONCE("split_sigmoid", .source = SIGMOID_MOD, .split_keys = 128, .flags = FM_CALL_QUERIES_AT_END,
       .keys.lengths = {400, 17, 0}, SHAPE(3, 2, 1, 2, 400, 16));
  ONCE("max_scores", .source = PEAKS_MOD, .max_scores = true, SHAPE(1, 2, 1, 90, 200, 16));
  ONCE("split_max_scores", .source = PEAKS_MOD, .max_scores = true, .split_keys = 128,
       .flags = FM_CALL_QUERIES_AT_END, .keys.lengths = {400, 17, 0}, SHAPE(3, 2, 1, 2, 400, 16));
  return suite_run("emulated language");
}
