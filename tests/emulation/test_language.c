/* Sizes, lists, searches and loops in the portable template, run on the host. */
#include "tests/gpu/language_mods.h"
#include "tests/gpu/suite.h"

#define ONCE(name, ...) CASE(name, .once = true, .arch = 80, __VA_ARGS__)
#define BACKWARD(name, ...) ONCE(name, .backward = true, .learns = true, __VA_ARGS__)

int main(void) {
  BACKWARD("sizes_backward", .source = SIZES_MOD, LANGUAGE_PACKED, SHAPE(1, 2, 1, 90, 170, 17));
  ONCE("functions", .source = FUNCTIONS_MOD, SHAPE(2, 1, 1, 90, 140, 16));
  BACKWARD("loops_backward", .source = LOOPS_MOD, SHAPE(1, 2, 1, 70, 90, 16));
  return suite_run("emulated language");
}
