/* Mods that several programs test, so that they share compiled kernels. */
#ifndef FM_TESTS_GPU_MODS_H
#define FM_TESTS_GPU_MODS_H

#include "tests/gpu/rig/rig.h"

/* A case for each kind of example mod, with its reach cut to suit a test's lengths. */
/* clang-format off */
#define EXAMPLE_MODS(window, side, prefix) { \
    {.example = "alibi"}, \
    {.example = "causal"}, \
    {.example = "dense"}, \
    {.example = "document"}, \
    {.example = "gemma2", .setting = "window=" #window}, \
    {.example = "key_padding"}, \
    {.example = "natten", .define = "SIDE=" #side}, \
    {.example = "padding"}, \
    {.example = "prefix_lm", .setting = "prefix=" #prefix}, \
    {.example = "relative_bias"}, \
    {.example = "sinks"}, \
    {.example = "softcap"}, \
    {.example = "window", .setting = "window=129"}, \
  }
/* clang-format on */

/* Shows any wrong b, h, position or length: it has a mask that reads a tensor, a staged column, a
 * staged diagonal and a sink. */
#define POSITIONAL_MOD                                                                            \
  "gate: f32[64]\nbias: f32[H, 128]\nsinks: f32[H]\n" MASK(                                       \
      "kv <= q + 20 and (kv > q - 90 or gate[kv // 48 % 64] > -0.5)")                             \
      SCORE(                                                                                      \
          "score + bias[h, kv % 128] + sin(0.3 * (q - kv)) + (kv % 3) * sin(KV_LEN % 11 + Q_LEN " \
          "% 7 + b)") "def sink_mod(b, h, q): return sinks[h] + q % 3\n"

/* Neighbours in a grid that follows a few tokens of text, with a score and a sink that show any
 * wrong position. Some queries keep no key. */
#define GRID_MOD \
  "width: int = 20\nheight: int = 1000\ntext: int = 7\nbias: f32[H, 128]\n" \
  "def near(a, c, reach): return abs(a - c) <= reach\n" \
  MASK("q % 97 != 5 and (kv < text or near((q - text) % width, (kv - text) % width, 2) and " \
       "near((q - text) // width % height, (kv - text) // width % height, 3))") \
  SCORE("score + bias[h, kv % 128] + sin(0.3 * (q - kv)) + KV_LEN % 3 * (kv % 3)") \
  "def sink_mod(b, h, q): return h + q % 3\n"

/* A dilated window, and global tokens that differ from sequence to sequence. */
#define GLOBAL_TOKENS_MOD                                                                   \
  "step: int = 3\nrank: f32[B, _]\n" MASK(                                                  \
      "abs(q - kv) <= 90 and (q - kv) % step == 0 or rank[b, q] > 1.5 or rank[b, kv] < -2") \
      SCORE("score + (kv - q) / 256")

/* Along the longer axis, a few rows of tiles are full, and the rest hold a tile or two. */
#define LONG_ROWS_MOD \
  MASK("(q < 200 or q // 11 == kv) if Q_LEN > KV_LEN else (kv < 200 or kv // 11 == q)")

/* A table of blocks for each head, whose size need not suit any tile, under a causal edge. */
#define BLOCKS_MOD                                                                    \
  "block: int = 64\nworth: f32[H, 16, 80]\n" MASK(                                    \
      "worth[h, q // block % 16, kv // block % 80] > 0.3 and kv <= q + KV_LEN - 150") \
      SCORE("score + (kv - q) / 1024")

/* Blocks of a constant size that are listed, within documents. */
#define LISTED_BLOCKS_MOD                                                                         \
  "ROWS, KEYS = 64, 32\npicks: f32[8, 3]\nrank: f32[B, KV_LEN]\n" MASK(                           \
      "any(int(abs(pick) * 5) == kv // KEYS for pick in picks[q // ROWS % 8]) and rank[b, kv] < " \
      "2")

/* A mask of linear comparisons with a gap in it, and a score and a sink that differ by head. */
#define SINK_WINDOW_MOD                                      \
  MASK("kv <= q and (kv < 4 or q - kv < 700 + KV_LEN // 2)") \
  SCORE("score + (kv - q) / (64 + 32 * h)") "def sink_mod(b, h, q): return h / 4 + q % 3\n"

/* Every part of it differs from head to head: the tiles kept, the pairs, and the score's factor. */
#define BY_HEAD_MOD \
  "gate: f32[H, 64]\ngain: f32[H]\n" \
  MASK("kv <= q and (q - kv < 40 * (h // 2) or gate[h, kv // 160 % 64] > 1 and (kv + h) % 3 > 0)") \
  SCORE("gain[h] * (score + gate[h, kv % 64] + sin(0.3 * (q - kv) + h))") \
  "def sink_mod(b, h, q): return gain[h] + q % 3\n"

/* Reads a learned tensor by head, query, key, diagonal and pair, and in the sink. Its score is NaN
 * where it is masked, and one query keeps no key. */
#define EVERY_LEVEL_MOD \
  "gain: f32[H]\nrows: f32[H, Q_LEN]\nkeys: f32[B, KV_LEN]\ntable: f32[H, _]\n" \
  "pairs: f32[Q_LEN, KV_LEN]\nsinks: f32[H]\n" MASK("kv <= q + 60 and q != 3") \
  SCORE("3 * tanh(score * (1 + gain[h] / 8) / 3 + keys[b, kv] / 4) + score * rows[h, q] / 8" \
        " + table[h, kv - q + Q_LEN - 1] + pairs[q, kv] + log(q + 61 - kv) / 64") \
  "def sink_mod(b, h, q): return sinks[h] + rows[h, q] / 2\n"

/* Small tables that many scores share: one by distance, and one that each score looks up. */
#define SHARED_TABLES_MOD                      \
  "near: f32[H, 5]\nboxes: f32[3, H]\n" SCORE( \
      "score + near[h, clamp((kv - q) // 24, -2, 3)] - 2 * boxes[(q // 40 + kv // 12) % 4, h]")

/* Too long to be unrolled. It has a staged column and diagonal, and learned reads. */
#define LONG_MOD                                                            \
  "gain: f32[H]\nkeys: f32[KV_LEN]\n" MASK("kv <= q + 70") SCORE(           \
      "score + sin(0.3 * (q - kv)) + (kv - q) / 64 + keys[kv] + gain[h] * " \
      "sum(tanh(score * (1 + i / 32) - i / 16) for i in range(60)) / 128")

/* Tiles of queries begin and end at different tiles of keys, and some of each meet none. */
#define GAPS_MOD                                                                                   \
  MASK(                                                                                            \
      "(q // 128 + kv // 128 + b) % 3 < 2 and q // 128 != b % 4 and kv // 128 != 2 - b and q % 7 " \
      "> 0")

/* The second head's sink leaves its weights smaller than a float can hold. */
#define CAPPED_SINK_MOD SCORE("30 * tanh(score / 30)") "def sink_mod(b, h, q): return 200.0 * h\n"

/* In each 128 keys, the first 40 are all kept or all dropped, and the rest are the reverse. */
#define SCATTERED_KEYS_MOD MASK("(kv % 128 < 40) == ((kv // 128 + b) % 2 == 0)")

#define DENSE_BIAS_MOD "bias: bf16[B, H, Q_LEN, KV_LEN]\n" SCORE("score + bias[b, h, q, kv]")

/* Two tiled reads: one runs backwards and wraps at the diagonal, and one is of single bytes. */
#define SKEWED_BIAS_MOD                                         \
  "bias: f16[H, Q_LEN, _]\nflags: bool[Q_LEN, KV_LEN]\n" SCORE( \
      "score + bias[h, q, q - kv] - 2 * flags[q, kv]")

/* T5's buckets, whose value for a diagonal is dear. */
#define BUCKETS_MOD \
  "table: f32[64, H]\n" SCORE("score + table[32 * (kv > q) + int(log(abs(kv - q) + 1) * 4.1), h]")

/* Two rows in three have only logits that would overflow if multiplied by log2(e). */
#define HUGE_LOGITS_MOD SCORE("score + (q % 3 - 1) * (1.5 * 2.0 ** 127 + kv * 2.0 ** 110)")

/* Left padding by an additive mask: all the keys of the first rows carry the same huge bias, and so
 * do their sinks. In the second head the bias is small enough to leave some of each score. */
#define LEFT_PADDING_MOD                                                                        \
  "keys: f32[KV_LEN]\nsinks: f32[H]\n"                                                          \
  "def pad(b, h): return -2.0 ** 23 if h == 1 else -1e9 if b == 0 else -3.4028234e38\n" MASK(   \
      "kv <= q + 50")                                                                           \
      SCORE(                                                                                    \
          "(floor(2 * keys[kv]) if h == 1 else score + keys[kv]) + (pad(b, h) if kv < 70 else " \
          "0)") "def sink_mod(b, h, q): return sinks[h] + pad(b, h)\n"

#endif
