/* 2^20 tokens. Some rows are compared with the CPU back end, and all of them must be written. */
#include <math.h>
#include <stdio.h>

#include "cli/data/array.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

enum { DOCUMENT = 333, SAMPLES = 6 };

typedef struct span {
  int64_t first, count;
} span;

static void make_documents(problem *host) {
  int32_t *documents = host->tensors[0].data;
  for (int32_t i = 0; i < host->shape.kv_len; i++) documents[i] = i / DOCUMENT;
}

/* The cases have one batch element and one head, so the view is contiguous. */
static void narrow(fm_tensor *tensor, span rows) {
  tensor->data = (char *)tensor->data +
                 (size_t)(rows.first * tensor->strides[2]) * fm_dtype_size(tensor->dtype);
  tensor->sizes[2] = rows.count;
}

static fm_extent extent_of(span rows, int64_t length) {
  return (fm_extent){.position = (int32_t)rows.first, .global_length = (int32_t)length};
}

/* These queries keep no other keys. In a backward case, no other query keeps these keys either. */
static void expect_part(const rig *ready, span queries, span keys) {
  fm_call got = ready->host.call;
  narrow(&got.q, queries);
  narrow(&got.out, queries);
  narrow(&got.lse, queries);
  narrow(&got.k, keys);
  narrow(&got.v, keys);
  got.queries = extent_of(queries, ready->host.shape.q_len);
  got.keys = extent_of(keys, ready->host.shape.kv_len);
  fm_call exact = got;
  assert_true(compute_on_cpu(ready->host.mod, &exact));
  char label[64];
  snprintf(label, sizeof label, "the rows from %ld", (long)queries.first);
  expect_accurate(&got, &exact, false, label);
  outputs_free(&exact);
  if (!ready->spec.backward) return;

  gradient_set part = ready->host.gradients, wanted = {0};
  narrow(&part.of.dout, queries);
  narrow(&part.of.dq, queries);
  narrow(&part.of.dk, keys);
  narrow(&part.of.dv, keys);
  assert_true(gradients_on_cpu(ready->host.mod, &got, &part, &wanted));
  expect_accurate_gradients(&part.of, &wanted.of, label);
  gradients_free(&wanted);
}

/* The first element of each row is neither poison nor NaN. */
static void expect_written(const fm_tensor *output) {
  size_t row_bytes = (size_t)output->strides[2] * fm_dtype_size(output->dtype);
  for (int64_t row = 0; row < output->sizes[2]; row++) {
    float value = NAN;
    fm_floats_widen((char *)output->data + (size_t)row * row_bytes, 1, output->dtype, &value);
    if (!(fabsf(value) < 1000)) fail_msg("row %ld of an output holds %g", (long)row, value);
  }
}

static void launch_and_read(rig *ready, fm_kernel *kernel) {
  bool backward = ready->spec.backward;
  if (backward) rig_run_forward(ready);
  EXPECT_OK(fm_launch(kernel, &ready->call));
  if (ready->q.on_device) EXPECT_OK(fm_device_synchronize());
  buffer_read(&ready->workspace, INPUT_POISON, "the workspace");
  buffer_read(&ready->out, backward ? INPUT_POISON : OUTPUT_POISON, "out");
  buffer_read(&ready->lse, backward ? INPUT_POISON : OUTPUT_POISON, "lse");
  for (size_t i = 0; rig_host_output(ready, i); i++) {
    if (backward) buffer_read(&ready->gradients.outputs[i], OUTPUT_POISON, "a gradient");
    expect_written(rig_host_output(ready, i));
  }
}

static void check_causal(rig *ready, fm_kernel *kernel) {
  launch_and_read(ready, kernel);
  for (int64_t i = 0, end = ready->host.shape.q_len; i < SAMPLES && end > 2; i++, end = end * 2 / 5)
    expect_part(ready, (span){end - 2, 2}, (span){0, end});
}

static void check_documents(rig *ready, fm_kernel *kernel) {
  launch_and_read(ready, kernel);
  int64_t length = ready->host.shape.q_len;
  for (int i = 0; i < SAMPLES; i++) {
    int64_t first = (length - 1) / DOCUMENT * i / (SAMPLES - 1) * DOCUMENT;
    span document = {first, length - first < DOCUMENT ? length - first : DOCUMENT};
    expect_part(ready, document, document);
  }
}

static void add_cases(const char *name, fm_backend backend) {
  int tokens = (1 << 20) / suite_number("FLASHMOD_TEST_SHRINK");
#define SAMPLED \
  .backend = backend, .once = true, .without_reference = true, SHAPE(1, 1, 1, tokens, tokens, 32)
#define DOCUMENTS SAMPLED, .example = "document", .edit = make_documents, .check = check_documents
  suite_add((gpu_case){SAMPLED, .example = "causal", .dtype = FM_BF16, .check = check_causal},
            "%s_causal", name);
  suite_add((gpu_case){DOCUMENTS}, "%s_documents", name);
  suite_add((gpu_case){DOCUMENTS, .backward = true}, "%s_documents_backward", name);
  suite_add((gpu_case){.backend = backend,
                       .example = "causal",
                       .dtype = FM_BF16,
                       .config = LAST_CONFIG,
                       .flags = FM_CALL_QUERIES_AT_END,
                       .page_size = 16,
                       .keys.lengths = {tokens - 5},
                       SHAPE(1, 2, 1, 1, tokens, 64)},
            "%s_paged_decode", name);
}

int main(void) {
  add_cases("default", FM_BACKEND_GPU);
  add_cases("portable", FM_BACKEND_PORTABLE);
  return suite_run("million");
}
