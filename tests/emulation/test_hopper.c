/* The Hopper kernels, run on the host and compared with the CPU back end. Each new mod or target
 * costs a compile. */
#include <math.h>
#include <stdlib.h>

#include "cli/data/array.h"
#include "tests/gpu/language_mods.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/suite.h"

#define ONCE(name, ...) CASE(name, .once = true, __VA_ARGS__)
#define BACKWARD(name, ...) ONCE(name, .backward = true, __VA_ARGS__)
#define PACKED                                                          \
  .source = POSITIONAL_MOD, .dropout = 0.25, .sequence_count = 3,       \
  .queries.starts = {0, 70, 70, 90}, .keys.starts = {0, 130, 140, 170}, \
  SHAPE(1, 2, 1, 90, 170, 24)

static void negative_nan_in_a_query(problem *host) { array_store(&host->call.q, 5, -NAN); }

int main(void) {
  if (setenv("FLASHMOD_TEST_BACKEND", "hopper", 1)) return 1;
  ONCE("forward", .example = "causal", SHAPE(1, 3, 3, 200, 200, 72));
  /* Only some warps outgrow their offsets, and only some rows have a huge maximum. */
  ONCE("forward_uneven_warps", SHAPE(1, 1, 1, 64, 400, 16),
       .source = SCORE("score - (0.3 * kv if q < 16 else 1e9 if q > 50 and kv > 100 else 0)"));
  /* The host keeps a NaN's sign, as a GPU may. It must not reach a barrier's parity. */
  CASE("forward_negative_nan", .config = 3, .example = "dense", SHAPE(1, 1, 1, 64, 400, 16),
       .edit = negative_nan_in_a_query, .gives_nans = true);
  /* Masks weights, half of them found by polynomial, and has a loader each for K and V. */
  ONCE("forward_bounded_pages", .example = "softcap", .dtype = FM_BF16, .scale = 2, .page_size = 16,
       .keys.lengths = {700, 0, 17}, SHAPE(3, 2, 1, 3, 700, 16));
  CASE("forward_tiled_reads", .config = 1, .source = SKEWED_BIAS_MOD, SHAPE(1, 1, 1, 139, 397, 16));
  ONCE("forward_aligned_tiled_reads", .source = DENSE_BIAS_MOD, SHAPE(1, 3, 1, 70, 392, 16));
  CASE("forward_shared_diagonals", .config = 1, .source = BUCKETS_MOD,
       SHAPE(1, 1, 1, 139, 397, 16));
  CASE("forward_wide_values", .config = 1, .example = "causal", SHAPE(1, 2, 2, 70, 70, 328));
  /* The maximum keeps growing, and the ring of V goes round. */
  CASE("forward_e4m3", .config = 1, .dtype = FM_E4M3, .scales = SCALES_HEAD,
       .source = SCORE("score - kv / 300"), SHAPE(1, 2, 1, 70, 1400, 48));
  BACKWARD("backward_tiled_reads", .source = DENSE_BIAS_MOD, SHAPE(1, 1, 1, 269, 139, 16));
  ONCE("forward_packed_with_dropout", PACKED);
  BACKWARD("backward_d64", .example = "causal", SHAPE(1, 3, 3, 140, 300, 40),
           .dout_layout.broadcast = 0xF);
  CASE("backward_converts_early", .example = "causal", .backward = true, .config = 1,
       SHAPE(3, 4, 4, 150, 300, 72, 8));
  BACKWARD("backward_d128", .example = "softcap", SHAPE(1, 6, 2, 200, 100, 128, 72));
  CASE("backward_polynomial_weights", .source = CAPPED_SINK_MOD, .dtype = FM_BF16, .backward = true,
       .config = 1, SHAPE(1, 2, 1, 140, 130, 64));
  BACKWARD("backward_d256", .example = "causal", SHAPE(1, 2, 2, 130, 130, 192, 128));
  ONCE("forward_long_score", .source = LONG_MOD, SHAPE(1, 1, 1, 70, 140, 16));
  BACKWARD("backward_long_score", .source = LONG_MOD, .learns = true, SHAPE(1, 1, 1, 70, 140, 16));
  BACKWARD("backward_shared_tables", .source = SHARED_TABLES_MOD, .learns = true,
           SHAPE(1, 2, 1, 260, 330, 16));
  BACKWARD("backward_pair_bias", .learns = true, SHAPE(2, 1, 1, 140, 132, 16),
           .source = "t: f32[Q_LEN, KV_LEN]\n" SCORE("score + t[q, kv] / 2"));
  BACKWARD("backward_pair_bias_out_of_range", .learns = true, SHAPE(1, 2, 1, 140, 271, 16),
           .source = "t: f16[150, 301]\n" SCORE("score + t[q, kv - 100]"));
  BACKWARD("backward_skewed_tiles", .learns = true, SHAPE(2, 1, 1, 270, 40, 16),
           .source = "t: f32[Q_LEN, 300]\n" SCORE("score + t[q, q - kv] / 2"));
  BACKWARD("backward_shared_keys_in_turns", .example = "causal", .deterministic = true,
           SHAPE(1, 4, 1, 130, 130, 24, 136));
  BACKWARD("backward_spread_additions", .example = "causal", SHAPE(1, 4, 2, 130, 130, 200, 24));
  BACKWARD("backward_split_tail", .example = "dense", .config = 1, .deterministic = true,
           SHAPE(1, 2, 1, 1100, 20, 16));
  CASE("backward_whole_heads", .example = "dense", .backward = true, .config = 2,
       SHAPE(2, 4, 2, 70, 260, 72));
  CASE("backward_whole_heads_masked", .source = GAPS_MOD, .backward = true, .config = 2,
       SHAPE(3, 2, 1, 270, 390, 72));
  CASE("backward_whole_heads_packed", .example = "dense", .backward = true, .config = 2,
       .sequence_count = 4, .queries.starts = {0, 140, 140, 170, 200},
       .queries.lengths = {70, 0, 30, 30}, .queries.position = 100,
       .keys.starts = {0, 270, 280, 280, 300}, SHAPE(1, 2, 1, 200, 300, 72));
  CASE("backward_deterministic_without_sums", .example = "dense", .backward = true, .config = 2,
       .deterministic = true, SHAPE(1, 2, 1, 140, 77, 16));
  BACKWARD("backward_packed_with_dropout", PACKED, .learns = true, .deterministic = true);
  ONCE("language_sizes", .source = SIZES_MOD, LANGUAGE_PACKED, SHAPE(1, 2, 1, 90, 170, 24));
  ONCE("language_sigmoid", .source = SIGMOID_MOD, LANGUAGE_PACKED, SHAPE(1, 2, 1, 90, 170, 24));
  CASE("language_large_sigmoid", .config = 1, .source = LARGE_SIGMOID_MOD, .dtype = FM_BF16,
       SHAPE(1, 2, 1, 70, 400, 16));
  CASE("language_biased_sigmoid", .config = 1, .source = BIASED_SIGMOID_MOD,
       SHAPE(1, 1, 1, 70, 392, 16));
  CASE("language_hidden_sigmoid", .config = 1, .source = HIDDEN_SIGMOID_MOD, .dtype = FM_BF16,
       SHAPE(1, 1, 1, 70, 400, 16));
  BACKWARD("language_sigmoid_backward", .source = SIGMOID_MOD, .dout_layout.offset = 1,
           SHAPE(1, 1, 1, 140, 200, 16));
  ONCE("language_max_scores", .source = PEAKS_MOD, .max_scores = true,
       SHAPE(1, 2, 1, 200, 300, 16));
  ONCE("language_loops", .source = LOOPS_MOD, SHAPE(1, 1, 1, 140, 300, 16));
  BACKWARD("language_loops_backward", .source = LOOPS_MOD, .learns = true,
           SHAPE(1, 1, 1, 70, 140, 16));
  return suite_run("emulated Hopper");
}
