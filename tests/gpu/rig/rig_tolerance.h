/* Inputs on which a tolerance's bounds are tight, and the check that what it skips is within it. */
#ifndef FM_TESTS_GPU_RIG_RIG_TOLERANCE_H
#define FM_TESTS_GPU_RIG_RIG_TOLERANCE_H

#include "tests/gpu/rig/rig.h"

/* Scores fall with distance and at each step of `gate`. Odd heads also see keys ahead. */
#define DECAYING_MOD                                                              \
  "gate: f32[H, 1024]\nslopes: f32[H]\nsinks: f32[H]\n"                           \
  "def mask_mod(b, h, q, kv): return kv <= q + h % 2 * 300 and kv % 97 != 5\n"    \
  "def score_mod(score, b, h, q, kv):\n"                                          \
  "    capped = 60 * tanh(score / 60) - slopes[h] * abs(q - kv)\n"                \
  "    return capped + min(gate[h, q] - gate[h, kv], gate[h, kv] - gate[h, q])\n" \
  "def sink_mod(b, h, q): return sinks[h]\n"

/* A case's `edit`, for DECAYING_MOD with at most 16 keys for each column of v. */
void seed_decay(problem *host);

/* A case's `check`, for bf16 and whole tensors. It tries several seeds and tolerances. */
void check_skipped_weight(rig *ready, fm_kernel *kernel);

#endif
