/* What a server sends: uneven batches, any grouping of heads, any page size, and latent attention.
 * Most cases run on both templates, with NaN wherever no kernel may look. */
#include <stdio.h>
#include <string.h>

#include "tests/gpu/language_mods.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/graph.h"
#include "tests/gpu/rig/rig_sequences.h"
#include "tests/gpu/rig/suite.h"

#define CAUSAL .example = "causal"
#define WINDOW .source = SINK_WINDOW_MOD
#define BY_HEAD .source = BY_HEAD_MOD
#define POSITIONAL .source = POSITIONAL_MOD
#define DECODING .config = LAST_CONFIG
#define FEW_ROWS DECODING, .for_few_rows = true
#define TOKEN_MAJOR .q_layout.order = "0213", .kv_layout.order = "0213", .out_layout.order = "0213"

#define STEP(...) ((gpu_case){.flags = FM_CALL_QUERIES_AT_END, __VA_ARGS__})
#define ON_BOTH(spec, ...)                                               \
  for (int portable = 0; portable < 2; portable++) {                     \
    gpu_case on_one = spec;                                              \
    on_one.backend = portable ? FM_BACKEND_PORTABLE : FM_BACKEND_GPU;    \
    char name[48];                                                       \
    snprintf(name, sizeof name, __VA_ARGS__);                            \
    suite_add(on_one, "%s_%s", portable ? "portable" : "default", name); \
  }

static void add_uneven_batches(void) {
  gpu_case skewed = STEP(WINDOW, TOKEN_MAJOR, .page_size = 16, SHAPE(40, 8, 2, 1, 9000, 64));
  for (int b = 0; b < 40; b++) skewed.keys.lengths[b] = b == 17 ? 9000 : b * b % 301;
  ON_BOTH(skewed, "skewed");
  skewed.source = POSITIONAL_MOD;
  ON_BOTH(skewed, "skewed_with_a_plan");
  ON_BOTH(STEP(WINDOW, DECODING, SHAPE(1, 4, 1, 1, 100000, 64)), "one_long_sequence");
  ON_BOTH(STEP(WINDOW, SHAPE(4, 6, 2, 9, 2000, 64), .queries.lengths = {9, 0, 4, 1},
               .keys.lengths = {2000, 700, 1900, 0}),
          "padded_queries");
#define MIXED                                                                                   \
  .page_size = 16, .sequence_count = 7, .queries.starts = {2, 3, 303, 304, 304, 308, 400, 401}, \
  .keys.lengths = {6000, 900, 1, 77, 2500, 92, 3000}
  ON_BOTH(STEP(WINDOW, MIXED, SHAPE(7, 7, 1, 410, 6000, 64)), "mixed");
  ON_BOTH(STEP(POSITIONAL, MIXED, SHAPE(7, 4, 2, 410, 6000, 64)), "mixed_with_a_plan");
  ON_BOTH(STEP(WINDOW, MIXED, .split_keys = 64, SHAPE(7, 4, 2, 410, 6000, 64)),
          "mixed_fixed_split");
  gpu_case gaps = STEP(WINDOW, MIXED, .queries.max_length = 200, SHAPE(7, 7, 1, 700, 6000, 64));
  gaps.flags |= FM_CALL_FILL_GAPS;
  ON_BOTH(gaps, "gaps_filled");
  /* Enough tiles for each block to take several shares. */
  ON_BOTH(STEP(CAUSAL, .config = 4, .heads_agree = true, .q_layout.broadcast = 2,
               .keys.lengths = {30000}, SHAPE(1, 128, 1, 600, 30000, 64)),
          "rounds");
}

static void add_groupings(void) {
  static const int shapes[][2] = {{1, 1},  {64, 1}, {71, 1}, {128, 2}, {7, 3},
                                  {48, 4}, {5, 13}, {16, 9}, {3, 16}};
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
    int group = shapes[i][0], queries = shapes[i][1];
    gpu_case spec = STEP(BY_HEAD, DECODING, .page_size = 16, .keys.lengths = {1300, 5, 400},
                         SHAPE(3, 2L * group, 2, queries, 1300, 64));
    ON_BOTH(spec, "group_of_%d_by_%d_queries", group, queries);
  }
  ON_BOTH(STEP(BY_HEAD, DECODING, .dropout = 0.25, SHAPE(2, 12, 2, 5, 700, 64)), "group_dropout");
  ON_BOTH(
      ((gpu_case){.example = "alibi", DECODING, .dtype = FM_BF16, SHAPE(3, 40, 2, 3, 900, 128)}),
      "group_of_a_plain_call");
}

static void add_small_pages(void) {
  static const int sizes[] = {1, 2, 7, 8, 24};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    gpu_case spec = STEP(CAUSAL, TOKEN_MAJOR, .page_size = sizes[i], .has_stray_pages = i % 2,
                         .keys.lengths = {1500, 333}, SHAPE(2, 4, 2, 200, 1500, 136, 72));
    ON_BOTH(spec, "pages_of_%d", sizes[i]);
  }
}

static void add_latent(void) {
#define LATENT .latent = true, .keys.lengths = { 1500, 0, 65, 700 }
  static const int shapes[][3] = {{1, 1, 64}, {16, 1, 1}, {128, 1, 64}, {40, 3, 16}};
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
    int heads = shapes[i][0], queries = shapes[i][1];
    gpu_case spec = STEP(CAUSAL, LATENT, .dtype = FM_BF16, .page_size = shapes[i][2],
                         SHAPE(4, heads, 1, queries, 1500, 576, 512));
    ON_BOTH(spec, "latent_%d_heads", heads);
  }
  ON_BOTH(STEP(BY_HEAD, LATENT, DECODING, .dropout = 0.25, .page_size = 32, .has_stray_pages = true,
               SHAPE(4, 20, 1, 5, 1500, 576, 512)),
          "latent_mod_by_head");
  ON_BOTH(STEP(WINDOW, LATENT, DECODING, .sequence_count = 4, .queries.starts = {0, 1, 1, 41, 43},
               .page_size = 16, .split_keys = 128, SHAPE(4, 8, 1, 45, 1500, 288, 256)),
          "latent_mixed_288");
  ON_BOTH(((gpu_case){.source = SCORE("score + 0.3 * kv * (h % 2) - 0.3 * kv"),
                      .latent = true,
                      DECODING,
                      SHAPE(2, 6, 2, 30, 700, 520, 200)}),
          "latent_plain_call");
  suite_add(STEP(CAUSAL, LATENT, .arch = 86, .page_size = 64, SHAPE(4, 24, 1, 2, 1500, 576, 512)),
            "latent_in_100_kb");
  suite_add(STEP(CAUSAL, .once = true, SHAPE(1, 2, 1, 20, 300, 576, 512), .arch = 80),
            "wide_keys_with_values_of_their_own");
}

/* Parts of rows are joined otherwise without a softmax, and carry each row's greatest score. */
static void add_other_results(void) {
#define UNEVEN DECODING, .page_size = 16, .keys.lengths = { 1500, 0, 65, 700 }
  for (int latent = 0; latent < 2; latent++) {
    gpu_case spec = STEP(.source = WEIGHTS_MOD, UNEVEN, .latent = latent,
                         SHAPE(4, 2, 1, 3, 1500, latent ? 576 : 64, latent ? 512 : 64));
    ON_BOTH(spec, "weights%s", latent ? "_latent" : "");
    spec.source = PEAKS_MOD;
    spec.max_scores = true;
    ON_BOTH(spec, "max_scores%s", latent ? "_latent" : "");
  }
}

/* Hopper's kernel for one warp tile, whose warps each take some of a tile's keys. */
static void add_few_rows(void) {
#define ADD(name, ...) suite_add(STEP(FEW_ROWS, __VA_ARGS__), "few_rows_" name)
#define SOME_EMPTY .keys.lengths = {2500, 0, 3, 700}
  ADD("window", WINDOW, SOME_EMPTY, TOKEN_MAJOR, .page_size = 16, SHAPE(4, 8, 2, 4, 2500, 64));
  ADD("long_sequence", WINDOW, SHAPE(1, 4, 1, 1, 100000, 64));
  ADD("mixed", WINDOW, MIXED, SHAPE(7, 3, 1, 410, 6000, 64));
#define PLAIN(name, ...) CASE("few_rows_plain_" name, FEW_ROWS, __VA_ARGS__)
  PLAIN("dense", .example = "dense", TOKEN_MAJOR, .dtype = FM_BF16, SHAPE(3, 14, 2, 1, 2500, 128));
  PLAIN("no_keys", .example = "dense", .dtype = FM_BF16, SHAPE(2, 4, 2, 1, 0, 128));
  PLAIN("every_level", .source = EVERY_LEVEL_MOD, SHAPE(40, 4, 2, 5, 700, 96));
  PLAIN("with_a_plan", .example = "key_padding", .dropout = 0.25, SHAPE(5, 8, 2, 3, 1300, 64));
  /* What a mask keeps of a tile's first keys says nothing of the other warps' keys. */
#define SCATTERED .source = SCATTERED_KEYS_MOD, SHAPE(4, 8, 2, 3, 2500, 64)
  PLAIN("scattered_keys", SCATTERED);
  ADD("scattered_keys", SCATTERED, SOME_EMPTY, .page_size = 16);
  ADD("scattered_keys_in_i8", SCATTERED, .kv_dtype = FM_I8, .scales = SCALES_HEAD);
  static const gpu_case examples[] = EXAMPLE_MODS(300, 18, 90);
  for (size_t i = 0; i < sizeof examples / sizeof *examples; i++) {
    gpu_case spec = examples[i];
    spec.config = LAST_CONFIG;
    spec.for_few_rows = true;
    memcpy(spec.sizes, (int64_t[7]){2, 4, 2, 277, 301, 64}, sizeof spec.sizes);
    suite_add(spec, "few_rows_%s_example", spec.example);
  }
  ADD("pages_of_1", CAUSAL, SOME_EMPTY, .dtype = FM_BF16, .page_size = 1, .has_stray_pages = true,
      SHAPE(4, 10, 2, 3, 2500, 136, 232));
  ADD("mod_by_head", BY_HEAD, SOME_EMPTY, .dropout = 0.25, SHAPE(4, 12, 2, 2, 2500, 128));
  ADD("weights", .source = WEIGHTS_MOD, SOME_EMPTY, SHAPE(4, 2, 1, 3, 2500, 64));
  ADD("max_scores", .source = PEAKS_MOD, SOME_EMPTY, .max_scores = true,
      SHAPE(4, 2, 1, 3, 2500, 40));
}

/* Even lengths give way to ever more skewed ones, and the long sequence moves. */
static void skew(rig *ready, uint64_t *state) {
  int32_t *lengths = ready->spec.keys.lengths;
  int64_t batch = ready->spec.sizes[0], longest = (int64_t)(*state += 5) % batch;
  for (int b = 0; b < batch; b++) {
    lengths[b] = b == longest ? (int32_t)ready->spec.sizes[4] : 1 + lengths[b] / 5;
  }
  rig_sequences_arrange(ready);
}

static void check_skewing(rig *ready, fm_kernel *kernel) {
  for (int b = 0; b < ready->spec.sizes[0]; b++) ready->spec.keys.lengths[b] = 1000;
  rig_sequences_arrange(ready);
  rig_update_reference(ready);
  rig_write_inputs(ready);
  graph_check_replays(ready, kernel, skew);
}

/* The decode kernel reads the lengths before the kernel ahead of it has ended. Here that one writes
 * them, slowly: it averages many rows of v whose bits are the lengths. */
static void check_late_lengths(rig *ready, fm_kernel *kernel) {
  enum { KEYS = 1 << 14, DIM = 64, ROW_BYTES = 2 * DIM };
  static char rows[2 + KEYS][ROW_BYTES]; /* q, out, and then k and v */
  for (int i = 2; i < 2 + KEYS; i++) memcpy(rows[i], ready->spec.keys.lengths, ROW_BYTES);
  bool on_device = ready->q.on_device;
  fm_tensor host = fm_tensor_contiguous(rows, FM_F16, 2, (const int64_t[]){2 + KEYS, DIM});
  buffer placed;
  assert_true(buffer_create(&host, (arrangement){0}, on_device, &placed));
  buffer_write(&placed);
  char(*memory)[ROW_BYTES] = placed.view.data;
  const int64_t row[] = {1, 1, 1, DIM}, cache[] = {1, 1, KEYS, DIM};
  fm_device_info device = {.struct_size = sizeof device, .multiprocessors = 1};
  if (on_device) EXPECT_OK(fm_device_get_info(&device));
  fm_call writer = {sizeof writer,
                    .q = fm_tensor_contiguous(memory[0], FM_F16, 4, row),
                    .out = fm_tensor_contiguous(memory[1], FM_F16, 4, row),
                    .k = fm_tensor_contiguous(memory[2], FM_F16, 4, cache),
                    .v = fm_tensor_contiguous(memory[2], FM_F16, 4, cache),
                    .flags = FM_CALL_QUERIES_AT_END,
                    .workspace = ready->call.workspace,
                    .workspace_size = ready->call.workspace_size,
                    .spare_multiprocessors = device.multiprocessors - 1};
  fm_call reader = ready->call;
  reader.keys.lengths = writer.out.data;
  rig_clear_outputs(ready);
  graph_launch_pair(ready, kernel, writer, reader);
  rig_expect_outputs(ready, "lengths from the kernel before");
  buffer_free(&placed);
}

int main(void) {
  add_uneven_batches();
  add_groupings();
  add_small_pages();
  add_latent();
  add_other_results();
  add_few_rows();
  ON_BOTH(STEP(WINDOW, FEW_ROWS, .page_size = 16, .keys.lengths = {1}, .check = check_skewing,
               SHAPE(16, 8, 2, 1, 12000, 64)),
          "graph_from_even_to_skewed");
  suite_add(
      STEP(CAUSAL, FEW_ROWS, SOME_EMPTY, .check = check_late_lengths, SHAPE(4, 8, 2, 1, 20000, 64)),
      "graph_with_late_lengths");
  return suite_run("traffic");
}
