/* Every kernel once, on shapes that end in the middle of a tile and are small enough for
 * compute-sanitizer. tools/sanitize_gpu.py runs the cases in groups, by their first two words. */
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/suite.h"

static void add_cases(const char *template_name, fm_backend backend) {
#define ADD(name, ...) \
  suite_add((gpu_case){.backend = backend, __VA_ARGS__}, "%s_" name, template_name)
#define CAUSAL .example = "causal"
#define POSITIONAL .source = POSITIONAL_MOD
#define PACKED \
  .sequence_count = 3, .queries.starts = {0, 70, 70, 141}, .keys.starts = {0, 130, 140, 203}
#define PAGED .flags = FM_CALL_QUERIES_AT_END, .keys.lengths = {601, 17}, SHAPE(2, 4, 1, 1, 601, 64)
  ADD("forward_linear_mask", CAUSAL, .config = 1, SHAPE(1, 2, 1, 197, 269, 64));
  ADD("forward_long_rows", .example = "dense", .config = 1, SHAPE(1, 1, 1, 70, 1300, 64));
  ADD("forward_growing_scores", .source = SCORE("score + 0.3 * kv * (q % 32 < 16) - 0.3 * kv"),
      .config = 3, SHAPE(1, 1, 1, 70, 700, 64));
  ADD("forward_bounded_scores", .example = "gemma2", .dtype = FM_BF16, .config = 2,
      SHAPE(1, 1, 1, 700, 700, 64));
  ADD("forward_planned_mask", .example = "document", .config = 2, SHAPE(1, 2, 1, 139, 269, 64));
  ADD("forward_tiled_reads", .source = SKEWED_BIAS_MOD, .config = 1, SHAPE(1, 1, 1, 139, 397, 64));
  ADD("forward_shared_diagonals", .source = BUCKETS_MOD, .config = 1, SHAPE(1, 1, 1, 139, 397, 64));
  ADD("forward_wide_values", CAUSAL, .config = 1, SHAPE(1, 1, 1, 139, 141, 512));
  ADD("backward_tiled_reads", .source = DENSE_BIAS_MOD, .backward = true, .once = true,
      SHAPE(1, 1, 1, 269, 139, 64));
  ADD("forward_packed", POSITIONAL, PACKED, .config = 2, SHAPE(1, 2, 1, 141, 203, 64));
  ADD("decode_pages_of_16", POSITIONAL, PAGED, .config = 4, .page_size = 16);
  ADD("decode_pages_of_64", POSITIONAL, PAGED, .config = LAST_CONFIG, .page_size = 64);
  ADD("decode_stray_pages_of_3", POSITIONAL, PAGED, .config = 2, .page_size = 3,
      .has_stray_pages = true);
#define LAST .config = LAST_CONFIG
#define LATENT .latent = true, .keys.lengths = {201, 17}, SHAPE(2, 5, 1, 2, 201, 576, 512)
#define BY_TOKEN .kv_dtype = FM_E4M3, .scales = SCALES_TOKEN
  ADD("serving_mixed", CAUSAL, LAST, .flags = FM_CALL_QUERIES_AT_END | FM_CALL_FILL_GAPS,
      .page_size = 1, .sequence_count = 3, .queries.starts = {1, 2, 2, 45},
      .keys.lengths = {601, 0, 77}, SHAPE(3, 3, 1, 47, 601, 64));
  ADD("serving_latent", CAUSAL, LAST, LATENT, .page_size = 16);
  ADD("quantised_pages", CAUSAL, LAST, PAGED, BY_TOKEN, .page_size = 16);
  ADD("quantised_latent", CAUSAL, LAST, LATENT, BY_TOKEN, .page_size = 3);
  ADD("quantised_f32_queries", CAUSAL, LAST, PAGED, .dtype = FM_F32, .kv_dtype = FM_I8,
      .scales = SCALES_HEAD, .page_size = 16);
  ADD("quantised_e4m3", .example = "dense", .config = 1, .dtype = FM_E4M3, .scales = SCALES_HEAD,
      SHAPE(1, 1, 1, 139, 701, 128));
  ADD("backward_linear_mask", CAUSAL, .backward = true, .once = true, .dtype = FM_BF16,
      SHAPE(1, 2, 2, 333, 141, 128));
  ADD("backward_shared_tables", .source = SHARED_TABLES_MOD, .backward = true, .once = true,
      .learns = true, SHAPE(1, 2, 1, 197, 269, 64));
  ADD("backward_pair_bias", .source = DENSE_BIAS_MOD, .backward = true, .once = true,
      .learns = true, SHAPE(1, 2, 1, 269, 396, 32));
#define LISTS .lists = {45, .key_block = 3}
  ADD("forward_lists", POSITIONAL, PAGED, LISTS, .config = 1, .page_size = 16);
  ADD("forward_lists_by_warp", CAUSAL, .lists = {200}, .config = 3, SHAPE(1, 4, 1, 7, 139, 64));
  ADD("forward_latent_lists", CAUSAL, LISTS, .latent = true, .config = LAST_CONFIG,
      SHAPE(1, 4, 1, 7, 139, 576, 512));
  ADD("backward_lists", CAUSAL, LISTS, .backward = true, .once = true, SHAPE(1, 4, 1, 7, 139, 64));
#define SKIPS .source = SCORE("score - abs(q - kv)"), .tolerance = 0x1p-20F, .config = 1
  ADD("forward_tolerance", SKIPS, SHAPE(1, 2, 1, 269, 397, 64));
  ADD("forward_blocks", .source = BLOCKS_MOD, LAST, SHAPE(1, 2, 1, 197, 269, 64));
  ADD("backward_blocks", .source = BLOCKS_MOD, LAST, .backward = true,
      SHAPE(1, 2, 1, 197, 269, 64));
#define ORDERED .source = GLOBAL_TOKENS_MOD, .ordered = true, .config = 1
  ADD("forward_ordered", ORDERED, SHAPE(2, 1, 1, 197, 269, 64));
  ADD("backward_ordered", ORDERED, .backward = true, SHAPE(2, 1, 1, 197, 269, 64));
#define SHORT .for_short_sequences = true, .config = 2
  ADD("forward_short_sequences", CAUSAL, SHORT, SHAPE(3, 2, 1, 49, 49, 32));
  ADD("backward_short_sequences", CAUSAL, SHORT, .backward = true, SHAPE(3, 2, 1, 49, 49, 32));
  ADD("backward_whole_heads", CAUSAL, .backward = true, .config = 2, SHAPE(1, 2, 1, 141, 269, 72));
  ADD("backward_cramped", CAUSAL, .backward = true, .config = 1,
      SHAPE(1, 2, 1, 141, 141, 192, 128));
  ADD("backward_packed", POSITIONAL, PACKED, .backward = true, .once = true, .learns = true,
      .deterministic = true, SHAPE(1, 2, 1, 141, 203, 64));
}

int main(void) {
  add_cases("default", FM_BACKEND_GPU);
  CASE("default_serving_few_rows", CAUSAL, LAST, PAGED, .for_few_rows = true, .page_size = 16);
  CASE("default_quantised_few_rows", CAUSAL, LAST, PAGED, BY_TOKEN, .for_few_rows = true,
       .page_size = 3);
  add_cases("portable", FM_BACKEND_PORTABLE);
  CASE("portable_forward_f32", CAUSAL, .dtype = FM_F32, .once = true, SHAPE(1, 1, 1, 139, 77, 64));
  CASE("portable_backward_f32", CAUSAL, .dtype = FM_F32, .backward = true, .once = true,
       SHAPE(1, 1, 1, 139, 77, 64));
  CASE("portable_backward_wide", CAUSAL, .backward = true, .once = true,
       SHAPE(1, 2, 1, 139, 77, 512));
  return suite_run("small");
}
