/* A tolerance skips something, and never more of a query's weight than it allows. */
#include <stdlib.h>

#include "tests/gpu/rig/rig_tolerance.h"
#include "tests/gpu/rig/suite.h"

int main(void) {
  if (setenv("FLASHMOD_TEST_BACKEND", "hopper", 1)) return 1;
#define PROPERTY                                                             \
  .source = DECAYING_MOD, .dtype = FM_BF16, .tolerance = 0.25F, .config = 1, \
  .check = check_skipped_weight, SHAPE(1, 4, 2, 400, 400, 8, 32)
  CASE("hopper_forward", PROPERTY);
  CASE("portable_backward", PROPERTY, .arch = 80, .backward = true);
  return suite_run("emulated tolerance");
}
