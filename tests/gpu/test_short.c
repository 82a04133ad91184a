/* The kernels for short sequences. Each case runs them all, so a kernel also meets sequences that
 * are longer than its tile. */
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/suite.h"

#define CAUSAL .example = "causal"
#define POSITIONAL .source = POSITIONAL_MOD

static void add_both_passes(const char *name, gpu_case spec) {
  spec.for_short_sequences = true;
  suite_add_both_passes(name, spec);
}

#define BOTH(name, ...) add_both_passes(name, (gpu_case){__VA_ARGS__})

static void add_shapes(void) {
  BOTH("one_token", CAUSAL, SHAPE(3, 2, 2, 1, 1, 64));
  BOTH("no_keys", CAUSAL, SHAPE(2, 2, 1, 9, 0, 64));
  BOTH("no_queries", CAUSAL, SHAPE(2, 2, 1, 0, 9, 64));
  BOTH("many", CAUSAL, SHAPE(700, 2, 2, 16, 16, 64));
  BOTH("grouped", CAUSAL, SHAPE(400, 6, 2, 13, 11, 64), .with_dlse = true);
  BOTH("few_groups", CAUSAL, SHAPE(2, 8, 1, 31, 32, 64));
  BOTH("many_queries", CAUSAL, SHAPE(1, 2, 2, 1500, 77, 64));
  BOTH("many_queries_few_keys", CAUSAL, SHAPE(1, 4, 2, 700, 5, 64));
  BOTH("whole_tiles", CAUSAL, SHAPE(3, 2, 2, 128, 128, 64));
  BOTH("too_long", CAUSAL, SHAPE(1, 2, 1, 150, 210, 64));
  const arrangement misaligned = {.offset = 1, .padding = 3};
  BOTH("misaligned", CAUSAL, SHAPE(2, 2, 1, 40, 15, 64), .arch = 80, .q_layout = misaligned,
       .kv_layout = misaligned, .out_layout = misaligned, .dout_layout = misaligned);
  BOTH("dout_broadcast", CAUSAL, SHAPE(2, 2, 1, 40, 15, 64), .dout_layout.broadcast = 0xF);
}

static void add_specs(void) {
#define FEW 3, 2, 1, 37, 14
  BOTH("head_dim_40", CAUSAL, SHAPE(FEW, 40), .dtype = FM_BF16);
  BOTH("head_dim_128", CAUSAL, SHAPE(FEW, 128));
  BOTH("head_dim_256", CAUSAL, SHAPE(FEW, 256), .dtype = FM_BF16);
  BOTH("head_dim_31_77", CAUSAL, SHAPE(FEW, 31, 77));
  BOTH("f32", CAUSAL, SHAPE(FEW, 32), .dtype = FM_F32);
  BOTH("sm_75", CAUSAL, SHAPE(FEW, 64), .arch = 75);
  BOTH("sm_70", CAUSAL, SHAPE(FEW, 32), .arch = 70);
}

static void add_mods(void) {
  static const char windows[] =
      "bias: bf16[H, Q_LEN, KV_LEN]\nshifts: bool[4, Q_LEN, KV_LEN]\n" MASK("~shifts[b % 4, q, kv]")
          SCORE("score + bias[h, q, kv]");
  BOTH("shifted_windows", .source = windows, .learns = true, SHAPE(300, 3, 3, 49, 49, 32));
  BOTH("learned_sink", .source = EVERY_LEVEL_MOD, .learns = true, SHAPE(2, 2, 1, 37, 14, 32));
  BOTH("bounded_scores", .example = "gemma2", .dtype = FM_BF16, SHAPE(2, 2, 1, 37, 14, 32));
  BOTH("huge_bias", .source = LEFT_PADDING_MOD, SHAPE(2, 2, 1, 37, 14, 32));
  BOTH("deterministic", .example = "relative_bias", .learns = true, .deterministic = true,
       .check = rig_check_repeatable, SHAPE(2, 2, 1, 300, 14, 32));
}

static void add_sequences(void) {
#define RAGGED POSITIONAL, .dropout = 0.25
  BOTH("packed", RAGGED, .sequence_count = 6, .queries.starts = {0, 13, 13, 14, 30, 70, 80},
       .keys.starts = {0, 13, 17, 18, 34, 34, 44}, .keys.max_length = 16,
       SHAPE(1, 4, 2, 80, 44, 32));
  BOTH("packed_long_queries", RAGGED, .sequence_count = 3, .queries.starts = {0, 600, 603, 650},
       .keys.starts = {0, 9, 50, 50}, SHAPE(1, 2, 2, 650, 50, 32));
  BOTH("padded", RAGGED, .queries.lengths = {500, 0, 7, 33}, .keys.lengths = {9, 5, 16, 0},
       .flags = FM_CALL_QUERIES_AT_END, SHAPE(4, 2, 1, 500, 16, 32));
  CASE("forward_pages", RAGGED, .for_short_sequences = true, .flags = FM_CALL_QUERIES_AT_END,
       .keys.lengths = {61, 17}, .page_size = 16, SHAPE(2, 4, 1, 2, 61, 32));
}

int main(void) {
  add_shapes();
  add_specs();
  add_mods();
  add_sequences();
  return suite_run("short");
}
