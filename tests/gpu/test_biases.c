/* Biases that kernels stage ahead of the scores: tiled reads, and diagonals that warps share. */
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/suite.h"

#define ALIGNED SHAPE(2, 2, 1, 264, 400, 64)
#define UNALIGNED SHAPE(1, 3, 3, 197, 397, 32)

static void add_both_passes(gpu_case spec, const char *name) {
  spec.learns = true;
  suite_add_both_passes(name, spec);
  spec.backward = true;
  spec.backend = FM_BACKEND_PORTABLE;
  suite_add(spec, "portable_backward_%s", name);
}

#define BOTH(name, ...) add_both_passes((gpu_case){__VA_ARGS__}, name)

static void add_tiled_reads(void) {
  BOTH("aligned", .source = DENSE_BIAS_MOD, ALIGNED);
  BOTH("unaligned", .source = DENSE_BIAS_MOD, SHAPE(1, 3, 3, 197, 397, 64));
  BOTH("offset", .source = DENSE_BIAS_MOD, ALIGNED, .bound_layout = {.offset = 3, .padding = 8});
  BOTH("transposed_view", .source = DENSE_BIAS_MOD, ALIGNED, .bound_layout.order = "0132");
  BOTH("broadcast_rows", .source = DENSE_BIAS_MOD, ALIGNED, .bound_layout.broadcast = 4);
  BOTH("reversed_rows", .source = DENSE_BIAS_MOD, ALIGNED, .bound_layout.reversed = 4);
  BOTH("skewed_with_bools", .source = SKEWED_BIAS_MOD, UNALIGNED);
  BOTH("keys_first_f32", UNALIGNED,
       .source = "bias: f32[H, KV_LEN, Q_LEN]\n" SCORE("score * (1 + bias[h, kv, q] / 8)"));
  /* Past its edges a table reads as zero, and negative indices count from its end. */
  BOTH("out_of_range", UNALIGNED,
       .source = "bias: f16[150, 300]\n" SCORE("score + bias[q - 20, kv - 140]"));
  BOTH("table_of_indices", UNALIGNED,
       .source = "index: i64[Q_LEN, KV_LEN]\ntable: f32[16, H]\n" SCORE(
           "score + table[index[q, kv], h]"));
  /* The tile after one is not always its neighbour. */
  BOTH("gaps_between_tiles", SHAPE(1, 1, 1, 700, 900, 128),
       .source = DENSE_BIAS_MOD MASK("(q // 128 + kv // 256) % 2 == 0"));
  BOTH("packed", .source = "bias: bf16[H, 160, 160]\n" SCORE("score + bias[h, q, kv]"),
       .sequence_count = 3, .queries.starts = {0, 70, 70, 141}, .keys.starts = {0, 150, 160, 203},
       SHAPE(1, 2, 1, 141, 203, 64));
}

/* With narrow heads, Hopper's producer adds dS to the gradient. */
#define PAIRS(name, ...) \
  CASE("pairs_" name, .once = true, .backward = true, .learns = true, __VA_ARGS__)
#define PAIR_BIAS_MOD "bias: bf16[H, Q_LEN, KV_LEN]\n" SCORE("score + bias[h, q, kv] / 4")

static void add_pair_biases(void) {
  for (int config = 1; config <= 2; config++) {
    suite_add((gpu_case){.source = PAIR_BIAS_MOD,
                         .backward = true,
                         .learns = true,
                         .config = config,
                         SHAPE(40, 4, 2, 260, 388, 32)},
              "pairs_aligned_%d", config);
  }
  PAIRS("unaligned", .source = PAIR_BIAS_MOD MASK("kv <= q + 100"), SHAPE(3, 2, 2, 197, 397, 32));
  PAIRS("one_step_each", .source = PAIR_BIAS_MOD, SHAPE(200, 2, 2, 40, 257, 32));
  PAIRS("out_of_range", SHAPE(2, 2, 1, 197, 397, 24),
        .source = "bias: f16[150, 300]\n" SCORE("score + bias[q - 20, kv - 140] / 4"));
  PAIRS("packed_with_dropout",
        .source = "bias: bf16[H, 160, 160]\n" SCORE("score + bias[h, q, kv]"), .dropout = 0.25,
        .sequence_count = 3, .queries.starts = {0, 70, 70, 141}, .keys.starts = {0, 150, 160, 203},
        SHAPE(1, 2, 1, 141, 203, 32));
}

static void add_shared_diagonals(void) {
  CASE("buckets", .source = BUCKETS_MOD, SHAPE(2, 2, 2, 333, 700, 64));
  CASE("buckets_packed_heads", .source = BUCKETS_MOD, SHAPE(1, 4, 1, 200, 300, 64));
  CASE("buckets_narrow_tiles", .source = BUCKETS_MOD, SHAPE(1, 1, 1, 300, 400, 256));
  CASE("buckets_with_gaps", .source = BUCKETS_MOD MASK("kv // 128 % 3 != 1"),
       SHAPE(1, 1, 1, 333, 900, 64));
}

int main(void) {
  add_tiled_reads();
  add_pair_biases();
  add_shared_diagonals();
  return suite_run("biases");
}
