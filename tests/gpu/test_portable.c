/* What only the portable template takes: odd and wide heads, f32, and any alignment or stride. */
#include <math.h>

#include "cli/data/array.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/suite.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* A row of one number has no bound on its relative error where its terms cancel. */
static void make_values_positive(problem *host) {
  uint16_t *values = host->call.v.data;
  for (size_t i = 0; i < array_count(&host->call.v); i++) values[i] &= INT16_MAX;
}

static void add_head_dims(void) {
  static const int dims[][2] = {{1, 1},    {7, 7},     {31, 31},   {33, 100},
                                {65, 64},  {255, 255}, {264, 264}, {320, 128},
                                {64, 384}, {511, 509}, {512, 512}};
  for (size_t i = 0; i < COUNT(dims); i++) {
    gpu_case spec = {.example = "causal",
                     .dtype = i % 3 == 2 ? FM_BF16 : FM_F16,
                     SHAPE(2, 2, 1, 150, 203, dims[i][0], dims[i][1])};
    if (dims[i][1] == 1) spec.edit = make_values_positive;
    suite_add(spec, "head_dim_%d_%d", dims[i][0], dims[i][1]);
  }
}

static void scale_columns(const fm_tensor *array, float even, float odd) {
  float *values = array->data;
  for (size_t i = 0; i < array_count(array); i++) values[i] *= i % 2 ? odd : even;
}

/* The scores stay as they were. */
static void spread_magnitudes(problem *host) {
  scale_columns(&host->call.q, 0x1p100F, 0x1p-100F);
  scale_columns(&host->call.k, 0x1p-100F, 0x1p100F);
  scale_columns(&host->call.v, 0x1p-100F, 0x1p-100F);
}

/* Rounding the first of these to TF32 would make it infinite. */
static void use_largest_float(problem *host) {
  size_t width = (size_t)host->shape.head_dim;
  for (size_t i = 0; i < array_count(&host->call.q); i += width)
    array_store(&host->call.q, i, 0x1.fffffep127F);
  for (size_t i = 0; i < array_count(&host->call.k); i += width)
    array_store(&host->call.k, i, (float)(i / width % 7) * 0x1p-126F);
}

/* Key 9 scores -inf with every query, and column 3 of out is infinite. */
static void add_infinities(problem *host) {
  size_t width = (size_t)host->shape.head_dim;
  for (size_t i = 0; i < array_count(&host->call.q); i += width)
    array_store(&host->call.q, i, 1 + (float)(i / width % 3) / 3);
  array_store(&host->call.k, 9 * width, -INFINITY);
  array_store(&host->call.v, 20 * width + 3, INFINITY);
}

static void add_nan(problem *host) { ((uint32_t *)host->call.q.data)[70] = INT32_MAX; }

/* Sums of one sign, in which rounding toward zero would pile up. */
static void offset_values(problem *host) {
  float *values = host->call.v.data;
  for (size_t i = 0; i < array_count(&host->call.v); i++) values[i] += 10;
}

static void add_f32_numerics(void) {
#define DENSE_F32 .example = "dense", .dtype = FM_F32, SHAPE(1, 1, 1, 70, 130, 64)
  CASE("f32_magnitudes", DENSE_F32, .edit = spread_magnitudes);
  CASE("f32_largest", DENSE_F32, .edit = use_largest_float);
  CASE("f32_infinities", DENSE_F32, .edit = add_infinities);
  CASE("f32_nan", DENSE_F32, .edit = add_nan, .gives_nans = true);
  CASE("f32_large_scores", DENSE_F32, .scale = 1);
  CASE("f32_long_row", .example = "dense", .dtype = FM_F32, .edit = offset_values,
       SHAPE(1, 1, 1, 3, 100000, 64));
  CASE("f32_long_column", .example = "dense", .dtype = FM_F32, .backward = true,
       SHAPE(1, 1, 1, 30000, 20, 64));
}

static void add_f32(void) {
  static const int dims[][2] = {{1, 3}, {31, 31}, {128, 128}, {200, 72}, {512, 512}};
  for (size_t i = 0; i < COUNT(dims); i++) {
    gpu_case spec = {
        .example = "causal", .dtype = FM_F32, SHAPE(1, 2, 1, 150, 203, dims[i][0], dims[i][1])};
    suite_add(spec, "f32_head_dim_%d_%d", dims[i][0], dims[i][1]);
  }
  static const char *const examples[] = {"alibi", "document", "gemma2", "relative_bias", "sinks"};
  for (size_t i = 0; i < COUNT(examples); i++) {
    suite_add((gpu_case){.example = examples[i], .dtype = FM_F32, SHAPE(2, 4, 2, 333, 333, 64)},
              "f32_%s", examples[i]);
  }
}

/* Each architecture has room for another layout. */
static void add_wide_gradients(void) {
  static const struct {
    int arch;
    fm_dtype dtype;
    int head_dim, value_dim;
  } specs[] = {{0, FM_BF16, 512, 512}, {0, FM_F16, 264, 64},   {0, FM_F16, 100, 509},
               {0, FM_F32, 512, 512},  {80, FM_F16, 512, 512}, {86, FM_F16, 512, 512},
               {86, FM_F32, 512, 512}, {75, FM_F16, 512, 512}};
  for (size_t i = 0; i < COUNT(specs); i++) {
    gpu_case spec = {.example = "causal",
                     .backward = true,
                     .arch = specs[i].arch,
                     .dtype = specs[i].dtype,
                     SHAPE(1, 4, 2, 150, 139, specs[i].head_dim, specs[i].value_dim)};
    suite_add(spec, "gradients_sm_%d_%s_%d_%d", spec.arch, fm_dtype_name(spec.dtype),
              specs[i].head_dim, specs[i].value_dim);
  }
  CASE("gradients_packed_512", .source = POSITIONAL_MOD, .backward = true, .learns = true,
       .dropout = 0.25, .deterministic = true, .sequence_count = 3,
       .queries.starts = {0, 70, 70, 141}, .keys.starts = {0, 130, 140, 203},
       SHAPE(1, 2, 1, 141, 203, 512));
}

static void add_layouts(void) {
  static const struct {
    const char *name;
    arrangement layout;
  } layouts[] = {
      {"odd_address", {.offset = 1}},          {"odd_strides", {.padding = 1}},
      {"transposed", {.order = "0132"}},       {"reversed_rows", {.reversed = 0x7}},
      {"reversed_columns", {.reversed = 0x8}}, {"broadcast_columns", {.broadcast = 0x8}},
  };
  for (size_t i = 0; i < 2 * COUNT(layouts); i++) {
    arrangement layout = layouts[i / 2].layout;
    const gpu_case plain = {.example = "causal",
                            .backend = FM_BACKEND_PORTABLE,
                            .dtype = i % 2 ? FM_F32 : FM_F16,
                            SHAPE(2, 4, 2, 150, 270, 64)};
    const char *name = layouts[i / 2].name, *dtype = fm_dtype_name(plain.dtype);
    gpu_case spec = plain;
    spec.q_layout = layout;
    /* Equal columns of v would make a row of out one number, whose relative error has no bound. */
    if (!layout.broadcast) spec.kv_layout = layout;
    suite_add(spec, "%s_inputs_%s", name, dtype);
    spec = plain;
    spec.out_layout = layout;
    if (!layout.broadcast) suite_add(spec, "%s_outputs_%s", name, dtype);
  }
}

int main(void) {
  add_head_dims();
  add_f32();
  add_f32_numerics();
  add_wide_gradients();
  add_layouts();
  return suite_run("portable");
}
