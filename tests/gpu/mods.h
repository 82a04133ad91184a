/* Mods that several programs test, so that they share compiled kernels. */
#ifndef FM_TESTS_GPU_MODS_H
#define FM_TESTS_GPU_MODS_H

#include "tests/gpu/rig.h"

/* Shows any wrong b, h, position or length: it has a mask that reads a tensor, a staged column, a
 * staged diagonal and a sink. */
#define POSITIONAL_MOD                                                                            \
  "gate: f32[64]\nbias: f32[H, 128]\nsinks: f32[H]\n" MASK(                                       \
      "kv <= q + 20 and (kv > q - 90 or gate[kv // 48 % 64] > -0.5)")                             \
      SCORE(                                                                                      \
          "score + bias[h, kv % 128] + sin(0.3 * (q - kv)) + (kv % 3) * sin(KV_LEN % 11 + Q_LEN " \
          "% 7 + b)") "def sink_mod(b, h, q): return sinks[h] + q % 3\n"

#endif
