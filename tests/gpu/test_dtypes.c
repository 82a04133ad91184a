/* Queries in f32 or in eight bits beside a narrower cache, and the scales of whole heads. */
#include "tests/gpu/mods.h"
#include "tests/gpu/suite.h"

#define ONCE(name, ...) CASE(name, .once = true, __VA_ARGS__)
#define PAGED .page_size = 16, .keys.lengths = {700, 0, 17}, .flags = FM_CALL_QUERIES_AT_END
#define PACKED                                                                               \
  .sequence_count = 3, .queries.starts = {0, 70, 70, 85}, .keys.starts = {0, 130, 140, 170}, \
  .flags = FM_CALL_FILL_GAPS

int main(void) {
  CASE("f32_beside_f16", .example = "causal", .dtype = FM_F32, .kv_dtype = FM_F16,
       SHAPE(2, 4, 2, 200, 330, 72));
  ONCE("f32_beside_bf16_packed", .source = POSITIONAL_MOD, .dtype = FM_F32, .kv_dtype = FM_BF16,
       PACKED, SHAPE(1, 2, 1, 90, 170, 24));
  CASE("f32_beside_i8_pages", .config = LAST_CONFIG, .example = "softcap", .dtype = FM_F32,
       .kv_dtype = FM_I8, .scales = SCALES_HEAD, PAGED, SHAPE(3, 6, 2, 3, 700, 32));
  ONCE("f32_any_layout", .backend = FM_BACKEND_PORTABLE, .example = "dense", .dtype = FM_F32,
       .kv_dtype = FM_F16, .q_layout = {.order = "0132", .offset = 1}, .out_layout.padding = 1,
       SHAPE(1, 2, 2, 40, 70, 20));
  CASE("e5m2_sequence_scales", .example = "softcap", .dtype = FM_E5M2, .out_dtype = FM_F16,
       .scales = SCALES_SEQUENCE, SHAPE(2, 6, 2, 21, 330, 48));
  ONCE("e5m2_tiled_reads", .source = DENSE_BIAS_MOD, .dtype = FM_E5M2, .kv_dtype = FM_I8,
       .scales = SCALES_TENSOR, SHAPE(1, 3, 1, 200, 392, 16));
  ONCE("e5m2_token_scales", .source = POSITIONAL_MOD, .dtype = FM_E5M2, .kv_dtype = FM_E4M3,
       .out_dtype = FM_F16, .scales = SCALES_TOKEN, PACKED, SHAPE(1, 2, 1, 90, 170, 32));
  CASE("f32_latent", .config = LAST_CONFIG, .example = "causal", .dtype = FM_F32,
       .kv_dtype = FM_E4M3, .scales = SCALES_TENSOR, .latent = true, PAGED,
       SHAPE(3, 16, 1, 2, 700, 576, 512));
  return suite_run("queries");
}
