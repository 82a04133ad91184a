/* Dropout in both passes. Agreeing with the CPU back end means dropping the very same pairs. */
#include <math.h>
#include <string.h>

#include "cli/data/array.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/graph.h"
#include "tests/gpu/rig/suite.h"

/* With equal scores and V the identity, out shows which pairs are kept. */
static void show_the_pattern(problem *host) {
  const fm_tensor *v = &host->call.v;
  size_t side = (size_t)v->sizes[3];
  memset(host->call.q.data, 0, array_bytes(&host->call.q));
  for (size_t i = 0; i < array_count(v); i++) array_store(v, i, i / side % side == i % side);
}

static void expect_share(size_t count, size_t of, double share) {
  assert_true(fabs((double)count - (double)of * share) <
              5 * sqrt((double)of * share * (1 - share)));
}

static void check_statistics(rig *ready, fm_kernel *kernel) {
  rig_check(ready, kernel);
  const fm_tensor *out = &ready->host.call.out;
  const uint16_t *bits = out->data;
  double share = 1 - ready->spec.dropout;
  for (int axis = 0; axis < 4; axis++) {
    size_t step = (size_t)out->strides[axis], kept = 0, both = 0, pairs = array_count(out) / 2;
    for (size_t i = 0; i < array_count(out); i++) {
      kept += bits[i] != 0;
      both += i / step % 2 && bits[i] && bits[i - step];
    }
    expect_share(kept, 2 * pairs, share);
    expect_share(both, pairs, share * share);
  }
}

static void add_both_passes(gpu_case spec, const char *name) {
  if (spec.dropout == 0) spec.dropout = 0.3;
  spec.learns = true;
  suite_add_both_passes(name, spec);
}

#define BOTH(name, ...) add_both_passes((gpu_case){__VA_ARGS__}, name)

int main(void) {
#define DENSE .example = "dense"
  CASE("statistics", DENSE, .dropout = 0.1, SHAPE(2, 4, 2, 512, 64, 64), .edit = show_the_pattern,
       .check = check_statistics);
  CASE("paged_decode", .source = POSITIONAL_MOD, .dropout = 0.2, SHAPE(2, 4, 1, 2, 2000, 64),
       .page_size = 16, .keys.lengths = {2000, 130}, .flags = FM_CALL_QUERIES_AT_END);
  BOTH("dense", DENSE, SHAPE(2, 4, 2, 277, 301, 64));
  BOTH("everything_dropped", DENSE, .dropout = 1, SHAPE(1, 2, 1, 70, 90, 64));
  BOTH("bf16_d128", DENSE, .dropout = 0.1, .dtype = FM_BF16, SHAPE(1, 2, 2, 300, 400, 128));
  BOTH("bf16_d256", .example = "gemma2", .dtype = FM_BF16, .once = true,
       SHAPE(1, 2, 1, 150, 200, 256));
  BOTH("f32", .example = "causal", .dtype = FM_F32, .arch = 80, .once = true,
       SHAPE(1, 2, 1, 70, 90, 32));
  BOTH("sm_70", DENSE, .arch = 70, .once = true, SHAPE(1, 2, 1, 70, 90, 32));
  BOTH("packed_at_odd_positions", .source = POSITIONAL_MOD, SHAPE(1, 4, 2, 200, 300, 64),
       .with_dlse = true, .sequence_count = 3,
       .queries = {.starts = {0, 131, 131, 200}, .position = 1001},
       .keys = {.starts = {0, 150, 170, 300}, .positions = {993, 0, 941}});
  BOTH("graph_with_a_moving_offset", DENSE, SHAPE(1, 2, 1, 100, 140, 64),
       .check = graph_check_changes);
  return suite_run("dropout");
}
