/* Skipping by bounds on the score, in both passes and on both templates. */
#include <math.h>

#include "cli/data/array.h"
#include "tests/gpu/rig/rig_tolerance.h"
#include "tests/gpu/rig/suite.h"

/* However far away it is, a key that is not finite spoils the rows that keep it. */
static void spoil_a_key(problem *host) {
  array_store(&host->call.k, 3 * (size_t)host->call.k.sizes[3], NAN);
}

static void add_cases(const char *template_name, fm_backend backend, bool backward) {
#define ADD(name, ...)                                                                      \
  suite_add((gpu_case){.backend = backend, .backward = backward, .config = 1, __VA_ARGS__}, \
            "%s_%s_" name, template_name, backward ? "backward" : "forward")
#define DECAYING .source = DECAYING_MOD, .dtype = FM_BF16, .tolerance = 0x1p-20F, .edit = seed_decay
  ADD("skipped_weight", DECAYING, .check = check_skipped_weight, SHAPE(1, 4, 2, 640, 640, 8, 64));
  ADD("results", DECAYING, SHAPE(2, 4, 2, 700, 833, 8, 64));
  ADD("few_queries", DECAYING, SHAPE(1, 2, 1, 5, 300, 8, 64));
#define UNMASKED .source = SCORE("score - abs(q - kv) / (h + 2)"), .tolerance = 0x1p-20F
  ADD("packed", UNMASKED, .deterministic = true, .sequence_count = 4,
      .queries = {.starts = {0, 500, 500, 570, 900}, .position = 40},
      .keys.starts = {0, 600, 700, 700, 1300}, SHAPE(1, 2, 1, 900, 1300, 64));
  if (backward) return;
  ADD("pages", UNMASKED, .flags = FM_CALL_QUERIES_AT_END, .page_size = 16, .has_stray_pages = true,
      .keys.lengths = {900, 333}, SHAPE(2, 2, 1, 200, 900, 64));
  ADD("nan_key", UNMASKED, .edit = spoil_a_key, .gives_nans = true, .keys.lengths = {700},
      SHAPE(1, 1, 1, 700, 700, 64));
}

int main(void) {
  for (int backward = 0; backward < 2; backward++) {
    add_cases("default", FM_BACKEND_GPU, backward);
    add_cases("portable", FM_BACKEND_PORTABLE, backward);
  }
  return suite_run("tolerance");
}
