/* The portable backward kernel, and the parts that Hopper's shares with it, run on the host and
 * compared with the CPU back end. Each new mod or target costs a compile. */
#include "tests/emulation/host_driver.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

#define BACKWARD(name, ...) CASE(name, .backward = true, .once = true, __VA_ARGS__)

static void check_full_plan(rig *ready, fm_kernel *kernel) {
  host_driver_limit_plans(&(plan_limits){0, 1});
  rig_check(ready, kernel);
  host_driver_limit_plans(NULL);
}

int main(void) {
#define EVERY_LEVEL .source = EVERY_LEVEL_MOD, .learns = true, .with_dlse = true
  BACKWARD("every_level", EVERY_LEVEL, .arch = 80, SHAPE(2, 2, 1, 70, 139, 16));
  BACKWARD("full_plan", EVERY_LEVEL, .arch = 80, SHAPE(1, 1, 1, 140, 139, 16),
           .check = check_full_plan);
  BACKWARD("no_queries", EVERY_LEVEL, .arch = 80, SHAPE(1, 2, 1, 0, 20, 16));
  BACKWARD("no_keys", EVERY_LEVEL, .arch = 80, SHAPE(1, 2, 1, 20, 0, 16));
  BACKWARD("deterministic_on_volta", EVERY_LEVEL, .arch = 70, .deterministic = true,
           SHAPE(1, 2, 1, 70, 90, 24, 40));
  BACKWARD("packed_with_dropout", .source = POSITIONAL_MOD, .learns = true, .arch = 90,
           .backend = FM_BACKEND_PORTABLE, .dropout = 0.25, .sequence_count = 3,
           .queries.starts = {0, 70, 70, 90}, .keys.starts = {0, 130, 140, 170},
           .flags = FM_CALL_QUERIES_AT_END, SHAPE(1, 2, 1, 90, 170, 31, 17));
  BACKWARD("widest_f32_in_the_least_memory", .example = "dense", .arch = 75, .dtype = FM_F32,
           .dout_layout.broadcast = 0xF, SHAPE(1, 1, 1, 21, 19, 256));
  BACKWARD("widest_head", .example = "causal", .arch = 90, .backend = FM_BACKEND_PORTABLE,
           SHAPE(1, 2, 1, 70, 40, 512));
#define SHORT \
  .for_short_sequences = true, .config = 3, .source = POSITIONAL_MOD, .arch = 80, .dropout = 0.25
  BACKWARD("short_padded", SHORT, .queries.lengths = {300, 0, 7, 33}, .keys.lengths = {9, 5, 30, 0},
           SHAPE(4, 2, 1, 300, 30, 16));
  BACKWARD("short_but_too_long", SHORT, .keys.lengths = {50}, SHAPE(1, 1, 1, 40, 50, 16));
  BACKWARD("huge_logits", .source = HUGE_LOGITS_MOD, .arch = 80, SHAPE(1, 1, 1, 70, 40, 16));
  BACKWARD("left_padding", .source = LEFT_PADDING_MOD, .learns = true, .arch = 80, .dropout = 0.25,
           SHAPE(2, 2, 1, 40, 90, 40));
  BACKWARD("left_padding_misaligned", .source = LEFT_PADDING_MOD, .learns = true, .arch = 80,
           .dropout = 0.25, .kv_layout.offset = 1, SHAPE(2, 2, 1, 40, 90, 40));
  return suite_run("emulated backward");
}
