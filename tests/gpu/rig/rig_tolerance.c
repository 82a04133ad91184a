/* v and dout are made so that out and dv are the weights themselves. A bf16 has an f32's range, so
 * a weight that comes out as 0 was skipped, and the reference says how much it was. */
#include "tests/gpu/rig/rig_tolerance.h"

#include <assert.h>
#include <math.h>

#include "cli/data/array.h"
#include "cli/data/seeded.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/suite.h"

enum { KEYS_PER_COLUMN = 16, ALIGNMENT = 64, ROUNDS = 4 };

static double uniform(uint64_t *state) { return (double)(random_bits(state) >> 11) * 0x1p-53; }

/* Rows lie near one line, so that some scores do reach the product of the norms. A few are much
 * longer than the rest, and so is the first in some heads, like an attention sink. */
static void seed_rows(uint64_t *state, const fm_tensor *rows, double outliers) {
  size_t width = (size_t)rows->sizes[3], length = (size_t)rows->sizes[2];
  double usual = 0;
  for (size_t row = 0; row < array_count(rows) / width; row++) {
    if (row % length == 0) usual = 0.7 * uniform(state);
    bool is_long = uniform(state) < (row % length ? outliers : 0.3);
    double size = (is_long ? 1 + 24 * uniform(state) : usual) * (uniform(state) < 0.2 ? -1 : 1);
    for (size_t i = 0; i < width; i++)
      array_store(rows, row * width + i, size * (0.95 + 0.1 * uniform(state)));
  }
}

/* The bound is tightest for a query just after a step that starts a tile: it has one key near, and
 * all the earlier ones are equally far. */
static void seed_gate(uint64_t *state, const fm_tensor *gate) {
  double level = 0;
  for (size_t i = 0; i < array_count(gate); i++) {
    if (i % (size_t)gate->sizes[1] == 0) level = 0;
    if (uniform(state) < (i % ALIGNMENT ? 0.001 : 0.5)) level -= 16 * uniform(state);
    array_store(gate, i, level);
  }
}

static int64_t watched_query(const fm_tensor *q, int64_t column) {
  int64_t places = q->sizes[2] / ALIGNMENT;
  return column % places * ALIGNMENT + column / places * (column / places);
}

static void seed_all(problem *host, uint64_t state) {
  const fm_call *call = &host->call;
  seed_rows(&state, &call->q, 0.002);
  seed_rows(&state, &call->k, 0.002);
  seed_gate(&state, call->bindings[0].tensor);
  for (size_t h = 0; h < (size_t)call->q.sizes[1]; h++) {
    array_store(call->bindings[1].tensor, h, uniform(&state) < 0.5 ? 0 : 0.1 * uniform(&state));
    array_store(call->bindings[2].tensor, h, 12 * uniform(&state) - 8);
  }
}

void seed_decay(problem *host) { seed_all(host, 1); }

/* A column of out weighs 16 keys. A column of dv has the weights of one query in one head. */
static void show_the_weights(const problem *host) {
  const fm_tensor *v = &host->call.v, *q = &host->call.q, *dout = &host->gradients.of.dout;
  int64_t width = v->sizes[3], group = q->sizes[1] / v->sizes[1];
  assert(group > 0);
  for (int64_t i = 0; i < (int64_t)array_count(v); i++)
    array_store(v, (size_t)i, i / width % v->sizes[2] / KEYS_PER_COLUMN == i % width);
  for (int64_t i = 0; dout->rank && i < (int64_t)array_count(dout); i++) {
    int64_t column = i % width, query = i / width % q->sizes[2], head = i / width / q->sizes[2];
    array_store(dout, (size_t)i,
                query == watched_query(q, column) && head % group == column % group);
  }
}

/* Each query's weights lie along `axis`. Returns how many were skipped. */
static size_t expect_within(const fm_tensor *got, const fm_tensor *exact, int axis,
                            double tolerance) {
  const uint16_t *bits = got->data;
  const float *weights = exact->data;
  size_t step = (size_t)got->strides[axis], length = (size_t)got->sizes[axis], skipped = 0;
  for (size_t first = 0; first < array_count(got); first++) {
    if (first / step % length) continue;
    double lost = 0;
    for (size_t i = first; i < first + length * step; i += step) {
      if (bits[i] & 0x7fff) continue;
      lost += weights[i];
      skipped += weights[i] > 1e-20F;
    }
    if (!(lost < tolerance)) fail_msg("a query lost %g of its weight, past %g", lost, tolerance);
  }
  return skipped;
}

void check_skipped_weight(rig *ready, fm_kernel *kernel) {
  bool is_backward = ready->spec.backward;
  buffer *shown = is_backward ? &ready->gradients.outputs[2] : &ready->out;
  const fm_tensor *got = is_backward ? &ready->host.gradients.of.dv : &ready->host.call.out;
  const fm_tensor *exact = is_backward ? &ready->gradients.reference.of.dv : &ready->reference.out;
  size_t skipped = 0;
  for (int round = 0; round < (ready->out.on_device ? ROUNDS : 0); round++) {
    seed_all(&ready->host, (uint64_t)suite_number("FLASHMOD_TEST_SEED") * ROUNDS + (uint64_t)round);
    show_the_weights(&ready->host);
    rig_update_reference(ready);
    rig_write_inputs(ready);
    rig_clear_outputs(ready);
    ready->call.tolerance = ldexpf(1, -2 - round * round);
    EXPECT_OK(fm_launch(kernel, &ready->call));
    EXPECT_OK(fm_device_synchronize());
    buffer_read(shown, OUTPUT_POISON, "the weights");
    skipped += expect_within(got, exact, is_backward ? 2 : 3, ready->call.tolerance);
  }
  assert_true(skipped || !ready->out.on_device);
}
