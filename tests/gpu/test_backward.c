/* Gradients: example mods, shapes and layouts, learned tensors, and the deterministic mode. */
#include <math.h>
#include <string.h>

#include "cli/data/array.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/graph.h"
#include "tests/gpu/rig/suite.h"

#define BACKWARD(name, ...) CASE(name, .backward = true, __VA_ARGS__)
#define CAUSAL .example = "causal"
#define BY_HEAD .source = MASK("(q + 37 * h) % 200 >= kv % 170")
#define POSITIONAL .source = POSITIONAL_MOD, .learns = true
#define SMALL SHAPE(2, 2, 1, 150, 210, 64)

static void add_examples(void) {
  static const gpu_case examples[] = EXAMPLE_MODS(100, 18, 90);
  for (size_t i = 0; i < sizeof examples / sizeof *examples; i++) {
    gpu_case spec = examples[i];
    spec.backward = spec.learns = true;
    spec.with_dlse = i % 2;
    memcpy(spec.sizes, (int64_t[7]){2, 4, 2, 277, 301, 64}, sizeof spec.sizes);
    suite_add(spec, "%s_f16_d64", spec.example);
    if (i % 3 == 2 && i != 2) continue;
    spec.dtype = FM_BF16;
    memcpy(spec.sizes, (int64_t[7]){1, 2, 2, 391, 391, i % 3 == 1 ? 256 : 128}, sizeof spec.sizes);
    suite_add(spec, "%s_bf16_d%d", spec.example, (int)spec.sizes[5]);
  }
}

static void add_shapes(void) {
  static const int shapes[][5] = {
      {1, 1, 1, 1, 1},     {2, 2, 1, 40, 1},     {2, 2, 1, 0, 70},     {2, 2, 1, 70, 0},
      {0, 2, 1, 9, 9},     {1, 6, 2, 1, 300},    {1, 8, 1, 65, 63},    {1, 3, 3, 128, 256},
      {3, 5, 1, 300, 129}, {5, 32, 32, 20, 130}, {12, 48, 16, 9, 130}, {1, 1, 1, 1500, 1500}};
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
    const int *n = shapes[i];
    suite_add((gpu_case){CAUSAL, .backward = true, SHAPE(n[0], n[1], n[2], n[3], n[4], 64)},
              "shape_%d_%d_%d_%d_%d", n[0], n[1], n[2], n[3], n[4]);
  }
  static const int dims[][2] = {{8, 8},     {40, 72},  {96, 96}, {192, 128},
                                {160, 160}, {136, 64}, {64, 256}};
  for (size_t i = 0; i < sizeof dims / sizeof *dims; i++) {
    suite_add((gpu_case){CAUSAL, .backward = true, .once = true,
                         SHAPE(1, 2, 1, 140, 170, dims[i][0], dims[i][1])},
              "head_dim_%d_%d", dims[i][0], dims[i][1]);
  }
#define PORTABLE .arch = 80, .once = true
  BACKWARD("head_dim_31_77", CAUSAL, PORTABLE, SHAPE(1, 2, 1, 70, 90, 31, 77));
  BACKWARD("f32", .example = "relative_bias", .learns = true, .dtype = FM_F32, PORTABLE, SMALL);
  BACKWARD("f32_d256", CAUSAL, .dtype = FM_F32, PORTABLE, SHAPE(1, 1, 1, 70, 90, 256));
  BACKWARD("sm_75", CAUSAL, .arch = 75, .once = true, SMALL);
  BACKWARD("sm_70", CAUSAL, .arch = 70, .once = true, SMALL);
}

static void add_layouts(void) {
  const arrangement token_major = {.order = "0213", .padding = 8},
                    misaligned = {.offset = 1, .padding = 3};
  BACKWARD("token_major", CAUSAL, SMALL, .with_dlse = true, .q_layout = token_major,
           .kv_layout = token_major, .out_layout = token_major, .dout_layout = token_major);
  BACKWARD("misaligned", CAUSAL, SMALL, PORTABLE, .q_layout = misaligned, .kv_layout = misaligned,
           .out_layout = misaligned, .dout_layout = misaligned);
  BACKWARD("dout_broadcast_over_rows", CAUSAL, SMALL, .dout_layout.broadcast = 0x7,
           .with_dlse = true);
}

/* Such a dout may suit only one template, so the library chooses. */
static void check_own_choice(rig *ready, fm_kernel *kernel) {
  EXPECT_OK(fm_kernel_get(ready->host.mod, &ready->desc, &ready->call, &kernel));
  rig_new_workspace(ready, kernel, INPUT_POISON);
  rig_check(ready, kernel);
}

/* Q = 0, V = [0, 1] and loss = out[0]. */
static void make_exact_case(problem *host) {
  const fm_tensor *zeroed[] = {&host->call.q, &host->call.v, &host->gradients.of.dout,
                               &host->tensors[0]};
  for (size_t i = 0; i < sizeof zeroed / sizeof(fm_tensor *); i++)
    memset(zeroed[i]->data, 0, array_bytes(zeroed[i]));
  array_store(&host->call.v, (size_t)host->shape.value_dim, 1);
  array_store(&host->gradients.of.dout, 0, 1);
}

static void check_exact_case(rig *ready, fm_kernel *kernel) {
  rig_check(ready, kernel);
  const float *dt = ready->host.gradients.tensors[0].data;
  assert_true(fabsf(dt[0] + 0.25F) < 1e-6F && fabsf(dt[1] - 0.25F) < 1e-6F);
}

static const char every_operator[] = "t: f32[H, 4]\n" SCORE(
    "sigmoid(score) * t[h, 0] + erf(score / 2) + sin(score + t[h, 1]) / 4 + cos(score) / 4"
    " + log1p(score * score) / 2 + log2(2 + exp(-score * score)) + sqrt(4 + exp2(t[h, 2]))"
    " * rsqrt(4 + score * score) + log(3 + tanh(score)) + (2 + sigmoid(score)) ** (t[h, 3] / 4)"
    " + max(t[h, 0], kv / 100) * score / 8 + abs(t[h, 1]) * (kv % 2) + t[h, 2] % (0.7 + kv % 2)");

static void add_mods(void) {
#define LEARNED(name, text, ...) \
  BACKWARD(name, .learns = true, .once = true, .source = text, __VA_ARGS__)
  LEARNED("exact", "t: f32[KV_LEN]\n" SCORE("score + t[kv]"), SHAPE(1, 1, 1, 1, 2, 64),
          .edit = make_exact_case, .check = check_exact_case);
  LEARNED("learned_keys", "t: f32[KV_LEN]\n" SCORE("score + t[kv]"), SMALL);
  LEARNED("learned_without_queries", "t: f32[KV_LEN]\n" SCORE("score + t[kv]"),
          SHAPE(2, 2, 1, 0, 70, 64));
  LEARNED("learned_slopes",
          "slopes: f32[H]\n" SCORE("score + slopes[h] * (kv - q) / 64") MASK("kv <= q"), SMALL);
  LEARNED("learned_scalar_and_rows",
          "gain: f32[1]\nt: bf16[B, Q_LEN]\n" SCORE("score * gain[0] * t[b, q] / 2"), SMALL);
  LEARNED("learned_pairs",
          "t: f16[H, Q_LEN, KV_LEN]\n" SCORE("score + t[h, q, kv]") MASK("kv <= q + 9"), SMALL,
          .bound_layout.order = "021");
  LEARNED("learned_buckets",
          "t: f32[9]\n" SCORE("score + t[clamp((q - kv) // 16, -3, 12)] + t[q * kv % 9]"), SMALL);
  LEARNED(
      "learned_skewed_tiles",
      "t: f32[H, Q_LEN, 330]\nu: f32[400, 400]\n" SCORE("score + t[h, q, q - kv] / 2 + u[kv, q]"),
      SHAPE(2, 2, 2, 300, 390, 64));
  LEARNED("shared_tables", SHARED_TABLES_MOD, SHAPE(3, 2, 1, 400, 600, 64));
  LEARNED("shared_tables_d128", SHARED_TABLES_MOD MASK("kv <= q"), SHAPE(1, 2, 2, 500, 500, 128));
  LEARNED("shared_tables_portable", SHARED_TABLES_MOD, .arch = 80, SMALL, .dropout = 0.25);
  LEARNED("shared_gain", "t: f32[7]\n" SCORE("score * t[(q + kv // 30) % 7]"), SMALL);
  LEARNED("every_operator", every_operator, SMALL, .math = FM_MATH_PRECISE);
  LEARNED("branch_not_taken",
          "t: f32[KV_LEN]\n" SCORE("score * sqrt(t[kv] - 0.1) if t[kv] > 0.5 else score + t[kv]"),
          SMALL);
  LEARNED("every_level", EVERY_LEVEL_MOD, SMALL, .with_dlse = true);
  LEARNED("every_level_d128", EVERY_LEVEL_MOD, SHAPE(1, 2, 1, 150, 210, 128));
  BACKWARD("huge_logits", .source = HUGE_LOGITS_MOD, .once = true, SMALL);
  BACKWARD("polynomial_weights", .source = CAPPED_SINK_MOD, .dtype = FM_BF16,
           SHAPE(1, 2, 1, 300, 390, 64));
  BACKWARD("mask_by_head", BY_HEAD, .once = true, SMALL);
  BACKWARD("not_learned", .example = "relative_bias", .once = true, SMALL);
  BACKWARD("long_score", .source = LONG_MOD, .learns = true, SMALL);
  BACKWARD("long_score_d256", .source = LONG_MOD, SHAPE(1, 2, 1, 140, 150, 256));
  BACKWARD("long_score_portable", .source = LONG_MOD, .learns = true, PORTABLE, SMALL);
  BACKWARD("without_the_sink", .example = "sinks", .learns = true, .flags = FM_CALL_NO_SINK, SMALL);
  BACKWARD("empty_rows_and_masked_nans", .once = true, SMALL, .with_dlse = true,
           .source = MASK("kv < q - 70") SCORE("score * sqrt((q - kv - 70) / 64)"));
  BACKWARD("scores_of_minus_infinity", .once = true, SMALL,
           .source = SCORE("score if kv < q - 70 else -inf"));
  BACKWARD("score_ignored", .once = true, SMALL, .source = SCORE("sin(q - kv)"));
  BACKWARD("dout_broadcast", CAUSAL, SMALL, .once = true, .dout_layout.broadcast = 0xF,
           .check = check_own_choice);
}

static void add_sequences(void) {
#define PACKED                                                              \
  .sequence_count = 6, .queries.starts = {0, 130, 130, 131, 300, 317, 380}, \
  .keys.starts = {0, 130, 170, 171, 400, 400, 500}
#define PADDED .queries.lengths = {150, 0, 77, 129}, .keys.lengths = {129, 50, 210, 0}
  BACKWARD("packed", POSITIONAL, PACKED, SHAPE(1, 4, 2, 380, 500, 64), .with_dlse = true);
  BACKWARD("packed_at_end", CAUSAL, PACKED, SHAPE(1, 2, 2, 380, 500, 128), .dtype = FM_BF16,
           .flags = FM_CALL_QUERIES_AT_END);
  BACKWARD("padded", POSITIONAL, PADDED, SHAPE(4, 2, 1, 150, 210, 64));
  BACKWARD("padded_dense", .example = "dense", PADDED, SHAPE(4, 2, 2, 150, 210, 64));
  BACKWARD("positions", POSITIONAL, SMALL,
           .queries = {.positions = {1033, 960}, .global_length = 5000}, .keys.position = 907);
  BACKWARD("graph", POSITIONAL, PADDED, SHAPE(4, 2, 1, 150, 210, 64), .check = graph_check_changes);
}

/* More work tiles than a GPU has blocks, so that the last are split and others wait for turns. */
static void add_schedules(void) {
#define DENSE .example = "dense"
#define WINDOW .example = "window", .setting = "window=129"
  for (int repeats = 0; repeats < 2; repeats++) {
#define SCHEDULE(name, ...)                                            \
  suite_add((gpu_case){.backward = true,                               \
                       .deterministic = repeats,                       \
                       .check = repeats ? rig_check_repeatable : NULL, \
                       __VA_ARGS__},                                   \
            "schedule_" name "%s", repeats ? "_deterministic" : "")
    SCHEDULE("last_wave", DENSE, .config = 1, SHAPE(1, 67, 67, 1100, 130, 8));
    SCHEDULE("last_wave_by_heads", DENSE, .config = 1, SHAPE(1, 32, 2, 100, 130, 72));
    SCHEDULE("last_heads", CAUSAL, .config = 1, SHAPE(19, 32, 8, 300, 300, 8));
    SCHEDULE("short_rows", WINDOW, .config = 1, SHAPE(7, 16, 8, 1000, 1000, 8));
    SCHEDULE("unmet_keys", CAUSAL, .config = 1, SHAPE(repeats ? 5 : 40, 8, 8, 270, 530, 72, 8));
    SCHEDULE("mask_by_head", BY_HEAD, .config = 1, SHAPE(2, 6, 2, 300, 400, 64));
    SCHEDULE("wide_heads", CAUSAL, .config = 1, SHAPE(1, 4, 1, 330, 330, 256));
    SCHEDULE("cramped", CAUSAL, .config = 1, .dtype = FM_BF16, SHAPE(1, 4, 2, 330, 400, 192, 128));
    SCHEDULE("whole_heads", DENSE, .config = 2, SHAPE(50, 6, 3, 140, 270, 8));
    SCHEDULE("whole_heads_causal", CAUSAL, .config = 2, SHAPE(50, 6, 3, 270, 400, 8));
    SCHEDULE("whole_heads_with_gaps", .source = GAPS_MOD, .config = 2,
             SHAPE(70, 4, 2, 400, 520, 8));
    SCHEDULE("whole_heads_learned", .source = SHARED_TABLES_MOD, .learns = true, .config = 2,
             SHAPE(2, 2, 1, 140, 270, 72));
    /* These have no sums in the workspace. */
    SCHEDULE("whole_heads_without_keys", DENSE, .config = 2, SHAPE(2, 2, 1, 70, 0, 8));
    SCHEDULE("whole_heads_of_one_tile", DENSE, .config = 2, SHAPE(2, 2, 1, 300, 77, 8));
    SCHEDULE("no_queries", DENSE, .config = 1, SHAPE(2, 2, 1, 0, 77, 8));
  }
  BACKWARD("whole_heads_of_many_tiles", .source = GAPS_MOD, .config = 2,
           SHAPE(3, 1, 1, 400, 4500, 8));
}

static void check_after_forward(rig *ready, fm_kernel *kernel) {
  rig_run_forward(ready);
  rig_check(ready, kernel);
}

static void add_launches(void) {
#define REPEATED .deterministic = true, .check = rig_check_repeatable
  BACKWARD("deterministic", CAUSAL, REPEATED, .dtype = FM_BF16, SHAPE(1, 4, 1, 700, 700, 128));
  BACKWARD("deterministic_table", .example = "relative_bias", .learns = true, REPEATED,
           SHAPE(3, 2, 1, 400, 600, 64));
  BACKWARD("deterministic_shared_tables", .source = SHARED_TABLES_MOD, .learns = true, REPEATED,
           SHAPE(3, 2, 1, 400, 600, 64));
  BACKWARD("deterministic_packed", POSITIONAL, PACKED, REPEATED, SHAPE(1, 4, 2, 380, 500, 64));
#define LEFT_PADDING .source = LEFT_PADDING_MOD, .learns = true, .check = check_after_forward
  BACKWARD("left_padding", LEFT_PADDING, SMALL, .with_dlse = true);
  BACKWARD("left_padding_packed", LEFT_PADDING, PACKED, SHAPE(1, 4, 2, 380, 500, 128),
           .dropout = 0.25);
  BACKWARD("left_padding_f32", LEFT_PADDING, SMALL, PORTABLE, .dtype = FM_F32);
  BACKWARD("after_forward", .example = "gemma2", .setting = "window=100", SMALL,
           .check = check_after_forward);
}

int main(void) {
  add_examples();
  add_shapes();
  add_layouts();
  add_mods();
  add_sequences();
  add_schedules();
  add_launches();
  return suite_run("backward");
}
