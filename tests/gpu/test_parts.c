/* A result put together from parts, token by token or by fm_merge, equals that of one launch. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/data/array.h"
#include "cli/data/seeded.h"
#include "tests/gpu/mods.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

enum { LENGTH = 200, PARTS = 4 };

static fm_tensor rows_of(fm_tensor tensor, int64_t first, int64_t count) {
  tensor.data =
      (char *)tensor.data + (size_t)(first * tensor.strides[2]) * fm_dtype_size(tensor.dtype);
  tensor.sizes[2] = count;
  return tensor;
}

static void launch_part(rig *ready, fm_kernel *kernel, fm_call part, bool new_workspace) {
  const fm_call whole = ready->call;
  if (new_workspace) {
    if (ready->q.on_device) EXPECT_OK(fm_device_synchronize());
    ready->call = part;
    rig_new_workspace(ready, kernel, INPUT_POISON);
  }
  part.workspace = ready->call.workspace;
  part.workspace_size = ready->call.workspace_size;
  EXPECT_OK(fm_launch(kernel, &part));
  ready->call = whole;
  ready->call.workspace = part.workspace;
  ready->call.workspace_size = part.workspace_size;
}

/* The case is a prefill. Each step sees one more key of the same cache. */
static void check_token_by_token(rig *ready, fm_kernel *kernel) {
  int32_t lengths[LENGTH];
  for (int i = 0; i < LENGTH; i++) lengths[i] = i + 1;
  fm_tensor host_lengths = fm_tensor_contiguous(lengths, FM_I32, 1, &(int64_t){LENGTH});
  buffer placed;
  assert_true(buffer_create(&host_lengths, (arrangement){0}, ready->q.on_device, &placed));
  buffer_write(&placed);
  for (int token = 0; token < LENGTH; token++) {
    fm_call step = ready->call;
    step.q = rows_of(step.q, token, 1);
    step.out = rows_of(step.out, token, 1);
    step.lse = rows_of(step.lse, token, 1);
    step.keys.lengths = (const int32_t *)placed.view.data + token;
    launch_part(ready, kernel, step, token == 0);
  }
  rig_expect_outputs(ready, fm_kernel_get_info(kernel)->label);
  buffer_free(&placed);
}

static fm_merge_desc merge_into_outputs(const rig *ready, const fm_tensor *outs,
                                        const fm_tensor *lses, size_t count) {
  return (fm_merge_desc){sizeof(fm_merge_desc),
                         outs,
                         lses,
                         count,
                         ready->call.out,
                         ready->call.lse,
                         .backend = ready->q.on_device ? FM_BACKEND_GPU : FM_BACKEND_CPU};
}

/* The first part lies in the outputs themselves, the second has no keys, and the third the sink. */
static void check_merged_ranges(rig *ready, fm_kernel *kernel) {
  static const int32_t bounds[PARTS + 1] = {0, 61, 61, 190, LENGTH};
  buffer buffers[PARTS][2] = {0};
  fm_tensor outs[PARTS] = {ready->call.out}, lses[PARTS] = {ready->call.lse};
  for (int i = 0; i < PARTS; i++) {
    for (int j = 0; i && j < 2; j++) {
      const fm_tensor *like = j ? &ready->host.call.lse : &ready->host.call.out;
      assert_true(
          buffer_create(like, (arrangement){.order = "0213"}, ready->q.on_device, &buffers[i][j]));
      buffer_poison(&buffers[i][j], INPUT_POISON);
      (j ? lses : outs)[i] = buffers[i][j].view;
    }
    fm_call part = ready->call;
    part.k = rows_of(part.k, bounds[i], bounds[i + 1] - bounds[i]);
    part.v = rows_of(part.v, bounds[i], bounds[i + 1] - bounds[i]);
    part.keys.position = bounds[i];
    part.flags = i == 2 ? 0 : FM_CALL_NO_SINK;
    part.out = outs[i];
    part.lse = lses[i];
    launch_part(ready, kernel, part, true);
  }
  fm_merge_desc desc = merge_into_outputs(ready, outs, lses, PARTS);
  EXPECT_OK(fm_merge(&desc));
  rig_expect_outputs(ready, fm_kernel_get_info(kernel)->label);
  for (int i = 0; i < 2 * PARTS; i++) buffer_free(&buffers[i / 2][i % 2]);
}

/* Row 0 is empty in every part, row 1 has a NaN, and an empty part's out is NaN. */
static void seed_part(const fm_call *like, int index, fm_tensor *out, fm_tensor *lse) {
  uint64_t state = (uint64_t)index;
  assert_true(array_create("out", (fm_dtype)(FM_BF16 + index % 3), 4, like->out.sizes, out));
  assert_true(array_create("lse", FM_F32, 3, like->out.sizes, lse));
  fill_normal(&state, 1, out);
  fill_normal(&state, 3, lse);
  size_t row_bytes = (size_t)out->sizes[3] * fm_dtype_size(out->dtype);
  for (size_t row = 0; row < array_count(lse); row++) {
    float *value = (float *)lse->data + row;
    *value = row == 1 && !index ? NAN : *value + (float)(row % 3) * 500 - 500;
    if (row == 1 || (row && (row + (size_t)index) % 4)) continue;
    *value = -INFINITY;
    memset((char *)out->data + row * row_bytes, INPUT_POISON, row_bytes);
  }
}

static void check_merged_values(rig *ready, fm_kernel *kernel) {
  (void)kernel;
  fm_tensor host[2][FM_MAX_MERGED], views[2][FM_MAX_MERGED];
  buffer buffers[2][FM_MAX_MERGED];
  for (int i = 0; i < FM_MAX_MERGED; i++) {
    seed_part(&ready->host.call, i, &host[0][i], &host[1][i]);
    for (int j = 0; j < 2; j++) {
      arrangement layout = {.order = i % 2 ? "3021" : NULL, .offset = i};
      assert_true(buffer_create(&host[j][i], layout, ready->q.on_device, &buffers[j][i]));
      buffer_write(&buffers[j][i]);
      views[j][i] = buffers[j][i].view;
    }
  }
  for (size_t count = 1; count <= FM_MAX_MERGED; count += 5) {
    fm_merge_desc exact = {sizeof exact,
                           host[0],
                           host[1],
                           count,
                           ready->reference.out,
                           ready->reference.lse,
                           .backend = FM_BACKEND_CPU};
    EXPECT_OK(fm_merge(&exact));
    rig_clear_outputs(ready);
    fm_merge_desc desc = merge_into_outputs(ready, views[0], views[1], count);
    EXPECT_OK(fm_merge(&desc));
    rig_expect_outputs(ready, "fm_merge");
  }
  for (int i = 0; i < 2 * FM_MAX_MERGED; i++) {
    buffer_free(&buffers[i % 2][i / 2]);
    free(host[i % 2][i / 2].data);
  }
}

int main(void) {
  static const gpu_case examples[] = {{.example = "causal"},
                                      {.example = "window", .setting = "window=70"},
                                      {.example = "alibi"},
                                      {.example = "sinks"}};
  for (size_t i = 0; i < sizeof examples / sizeof *examples; i++) {
    gpu_case spec = examples[i];
    memcpy(spec.sizes, (int64_t[7]){1, 4, 2, LENGTH, LENGTH, 64}, sizeof spec.sizes);
    spec.flags = FM_CALL_QUERIES_AT_END;
    spec.page_size = i % 2 ? 16 : 0;
    spec.keys.lengths[0] = LENGTH;
    spec.check = check_token_by_token;
    suite_add(spec, "decode_equals_prefill_%s", spec.example);
  }
#define RANGES \
  SHAPE(2, 4, 2, LENGTH, LENGTH, 64), .keys.global_length = LENGTH, .check = check_merged_ranges
  CASE("merge_counts_a_sink_once", .example = "sinks", RANGES);
  CASE("merge_of_positions", .source = POSITIONAL_MOD, RANGES);
#define VALUES \
  .example = "dense", .once = true, .arch = 80, .gives_nans = true, .check = check_merged_values
  CASE("merge_into_f16", VALUES, SHAPE(2, 3, 1, 7, 1, 16, 130),
       .out_layout = {.order = "0312", .offset = 1});
  CASE("merge_into_bf16", VALUES, SHAPE(1, 2, 1, 33, 1, 16), .dtype = FM_BF16);
  CASE("merge_into_f32", VALUES, SHAPE(1, 2, 1, 33, 1, 16), .dtype = FM_F32);
  return suite_run("parts");
}
