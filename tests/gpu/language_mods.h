/* Mods that use the language's sizes, lists, searches, loops and weight_mod. */
#ifndef FM_TESTS_GPU_LANGUAGE_MODS_H
#define FM_TESTS_GPU_LANGUAGE_MODS_H

#include "tests/gpu/rig/rig.h"

/* Shows a wrong HEAD_DIM, Q_OFFSET, size or list, in the mask and in the score. */
#define SIZES_MOD                                                                    \
  "blocks: f32[H, (HEAD_DIM + 7) // 8]\ntable: f32[len(blocks) + 1, 37]\n"           \
  "WINDOWS = [40, 90]\nSLOPES = [sin(i) for i in range(11)]\n" MASK(                 \
      "kv <= q + HEAD_DIM and q - kv < WINDOWS[h % 2] + Q_OFFSET % 7 + len(table)")  \
      SCORE(                                                                         \
          "score + SLOPES[(q - Q_OFFSET + kv) % 13] + table[h, kv % table.shape[1]]" \
          " + blocks[h, q % len(blocks[h])]")

#define SIGMOID_MOD                                                                 \
  "def weight_mod(score, b, h, q, kv): return sigmoid(score - log(KV_LEN))\n" MASK( \
      "kv <= q + 30 and q != 7")

/* Tiles whose weights are all tiny, tiles with weights near 1, and every size between. */
#define SLOPED_SIGMOID_MOD \
  "def weight_mod(score, b, h, q, kv): return sigmoid(score + 0.125 * (kv // 16 - q) + 8 * h)\n"

/* Tiny weights but for one key in a tile, which lies in each part of a tile in turn. */
#define SPIKED_SIGMOID_MOD                \
  "def weight_mod(score, b, h, q, kv):\n" \
  "    return sigmoid(score / 8 + (q // 16 % 3 - 2.6 if kv % 150 == 40 else -12))\n"

/* Rows of weights that are exactly 0 or 1 beside ordinary ones, and a NaN that the mask drops. */
#define EXTREME_SIGMOID_MOD                                                       \
  "def weight_mod(score, b, h, q, kv):\n"                                         \
  "    bias = -inf if q % 4 == 0 else inf if q % 4 == 1 else 30 * (kv % 7 - 3)\n" \
  "    return sigmoid(score + (float('nan') if kv == 8 else bias))\n" MASK("kv != 8")

/* Weights that pay for tanh on Hopper, under a bias for each row or for each pair. */
#define LARGE_SIGMOID_MOD \
  "def weight_mod(score, b, h, q, kv): return sigmoid(score + h - q / 64)\n" MASK("kv % 200 != 9")
#define BIASED_SIGMOID_MOD      \
  "bias: bf16[Q_LEN, KV_LEN]\n" \
  "def weight_mod(score, b, h, q, kv): return sigmoid(score + bias[q, kv])\n"

/* Weights that tanh would round to 0, beside large ones that are dropped and so pay for nothing. */
#define HIDDEN_SIGMOID_MOD                \
  "def weight_mod(score, b, h, q, kv):\n" \
  "    return sigmoid(score - 20 * (kv % 2))\n" MASK("kv % 2 == 1")

/* Weights that are negative, and zero where their derivative is not; after a score_mod. */
#define WEIGHTS_MOD \
  "gain: f32[H]\nbias: f32[H, _]\n" SCORE("score * (kv % 5 > 0) + bias[h, kv]") \
  "def weight_mod(score, b, h, q, kv): return gain[h] * (score - detach(score) * (q % 3 == 0)) / 16\n"

/* For max_scores: rows that are empty, huge or led by their sink, and maxima that keep growing. */
#define PEAKS_MOD                                      \
  MASK("kv <= q + 99 and q % 16 != 7")                 \
  SCORE("(score - kv / 40 - (q % 16 == 3) * 1e9) * 3") \
  "def sink_mod(b, h, q): return where(h == 1, q % 9, -inf)\n"

#define FUNCTIONS_MOD                                                                              \
  "edges: i32[B, KV_LEN]\nlevels: f32[9]\n" MASK(                                                  \
      "bucketize(q // 40, edges[b], right=True) >= kv or atan2(kv, q + 1) < 0.4")                  \
      SCORE(                                                                                       \
          "softplus(score) + atan(score) * detach(tanh(score)) + atan2(score, 2 + levels[0] ** 2)" \
          " + logaddexp(score, levels[abs(q - kv).bit_length() % 9]) / 2"                          \
          " + nan_to_num(sqrt(q - kv), 1) / 8 + searchsorted(levels, (q - kv) / 50) / 8")

/* A mask over spans, and learned reads in loops: by key, query, diagonal, head and element, in
 * nested loops, with bounds from the launch and from the key, and in the sink. */
#define LOOPS_MOD \
  "spans: i32[20]\nu: f32[H, _, 17]\nw: f32[3, _]\nn: int = 3\n" \
  MASK("any(abs(q - 2 * s + KV_LEN) < 30 and abs(kv - 2 * s + KV_LEN) < 40 for s in spans)") \
  SCORE("score + tanh(sum(u[h, q, i] * u[h, kv, i] for i in range(17)) / 4)" \
        " + sum(w[i, q - kv] * score / 4 + w[i, q + kv] for i in range(kv % n)) / 2" \
        " + sum(sum(w[i, j] for j in range(i)) for i in range(n)) * score / 8") \
  "def sink_mod(b, h, q): return sum(w[i, h] * u[h, q, i] for i in range(n))\n"

#define LANGUAGE_PACKED                                                                      \
  .sequence_count = 3, .queries.starts = {0, 70, 70, 90}, .keys.starts = {0, 130, 140, 170}, \
  .flags = FM_CALL_QUERIES_AT_END

#endif
