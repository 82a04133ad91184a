/* Head dims, head counts, lengths and memory layouts. */
#include "tests/gpu/rig/suite.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

static void add_head_dims(void) {
  static const int dims[][2] = {{8, 8},     {16, 16},   {24, 24},   {40, 40},   {64, 64},
                                {72, 72},   {96, 96},   {120, 120}, {128, 128}, {136, 136},
                                {160, 160}, {192, 192}, {200, 200}, {256, 256}, {192, 128},
                                {64, 256},  {256, 8},   {24, 104},  {264, 264}, {320, 64},
                                {64, 408},  {512, 512}};
  for (size_t i = 0; i < COUNT(dims); i++) {
    gpu_case spec = {.example = "causal",
                     .dtype = i % 2 ? FM_BF16 : FM_F16,
                     SHAPE(2, 2, 1, 270, 301, dims[i][0], dims[i][1])};
    suite_add(spec, "head_dim_%d_%d", dims[i][0], dims[i][1]);
  }
}

/* Heads that share a tile may or may not share its mask. */
static void add_groups(void) {
  static const struct {
    const char *name, *source;
  } mods[] = {
      {"plain", MASK("q + KV_LEN - Q_LEN >= kv")},
      {"mask_by_head", MASK("abs(q - kv) < 20 + 23 * h")},
      {"mask_by_batch", MASK("kv < 100 + 150 * b")},
      {"score_by_both",
       "t: f32[B, H, KV_LEN]\n" MASK("q + 99 >= kv")
           SCORE("score + t[b, h, kv]") "def sink_mod(b, h, q): return h * 0.25 - b + q % 3\n"},
  };
  static const int ratios[] = {1, 2, 3, 4, 6, 8, 16};
  for (size_t i = 0; i < COUNT(ratios); i++) {
    for (size_t m = 0; m < COUNT(mods); m++) {
      int heads = 2 * ratios[i];
      gpu_case spec = {.source = mods[m].source, SHAPE(2, heads, 2, 19 + 260 / ratios[i], 310, 64)};
      suite_add(spec, "group_%d_%s", ratios[i], mods[m].name);
      spec.sizes[3] = 1;
      suite_add(spec, "group_%d_%s_one_query", ratios[i], mods[m].name);
    }
  }
}

static void add_lengths(void) {
  static const int lengths[][2] = {{0, 0},     {0, 70},    {5, 0},     {1, 1},
                                   {1, 3000},  {700, 1},   {63, 63},   {64, 64},
                                   {65, 65},   {127, 129}, {128, 128}, {129, 127},
                                   {192, 176}, {193, 177}, {256, 257}, {1025, 1025}};
  static const char *const examples[] = {"dense", "causal", "sinks"};
  for (size_t i = 0; i < COUNT(lengths); i++) {
    for (size_t m = 0; m < COUNT(examples); m++) {
      gpu_case spec = {.example = examples[m], SHAPE(1, 2, 2, lengths[i][0], lengths[i][1], 64)};
      suite_add(spec, "length_%d_%d_%s", lengths[i][0], lengths[i][1], examples[m]);
    }
  }
  CASE("no_batch", .example = "causal", SHAPE(0, 2, 2, 50, 50, 64));
  CASE("many_batches", .example = "causal", SHAPE(66000, 1, 1, 2, 3, 16), .dtype = FM_BF16);
  CASE("many_ragged_tiles", .example = "padding", SHAPE(40, 12, 12, 300, 300, 16));
  CASE("many_uneven_tiles", .example = "causal", SHAPE(9, 16, 4, 650, 650, 16), .dtype = FM_BF16);
}

static void add_layouts(void) {
#define BIASED                                                                       \
  .source = "t: f16[H, Q_LEN, KV_LEN]\npads: bool[B, KV_LEN]\n" MASK("~pads[b, kv]") \
      SCORE("score + t[h, q, kv]"),                                                  \
  SHAPE(3, 4, 2, 150, 270, 64)
  static const char *const orders[] = {"0213", "1023", "1203", "2013", "2103"};
  for (size_t i = 0; i < COUNT(orders); i++) {
    arrangement layout = {.order = orders[i]};
    suite_add((gpu_case){BIASED, .q_layout = layout, .kv_layout = layout, .out_layout = layout},
              "order_%s", orders[i]);
  }
  arrangement padded = {.padding = 8};
  CASE("padded", BIASED, .q_layout = padded, .kv_layout = padded, .out_layout = padded);
  CASE("padded_narrow_heads", .example = "causal", SHAPE(2, 4, 2, 150, 270, 40), .dtype = FM_BF16,
       .q_layout = padded, .kv_layout = padded, .out_layout = padded);
  CASE("mixed_orders", BIASED, .q_layout = {.order = "2013"}, .kv_layout = padded,
       .out_layout = {.order = "0213"});
  CASE("transposed_bindings", BIASED, .bound_layout = {.order = "210", .padding = 3});
  CASE("without_lse", BIASED, .without_lse = true);
  for (unsigned dim = 0; dim < 3; dim++) {
    arrangement layout = {.broadcast = 1U << dim};
    suite_add((gpu_case){BIASED, .q_layout = layout}, "broadcast_q_dim_%u", dim);
    suite_add((gpu_case){BIASED, .kv_layout = layout}, "broadcast_kv_dim_%u", dim);
    suite_add((gpu_case){BIASED, .bound_layout = layout}, "broadcast_bindings_dim_%u", dim);
  }
}

int main(void) {
  add_head_dims();
  add_lengths();
  add_groups();
  add_layouts();
  return suite_run("shapes");
}
