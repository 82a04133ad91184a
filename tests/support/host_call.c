/* Makes, runs and compares small problems in host memory. */
#include "tests/support/host_call.h"

#include <math.h>

#include "base/arena.h"

static fm_arena memory;
static uint32_t random_state;

size_t host_count(const fm_tensor *tensor) {
  size_t count = 1;
  for (int i = 0; i < tensor->rank; i++) count *= (size_t)tensor->sizes[i];
  return count;
}

fm_tensor host_floats(int rank, const int64_t *sizes) {
  fm_tensor made = fm_tensor_contiguous(NULL, FM_F32, rank, sizes);
  float *values = made.data = FM_ARENA_NEW(&memory, float, host_count(&made) + 1);
  assert_non_null(values);
  for (size_t i = 0; values && i < host_count(&made); i++) {
    random_state = random_state * 1664525U + 1013904223U;
    values[i] = (float)(random_state >> 8) * 0x1p-23F - 1;
  }
  return made;
}

int host_release(void **state) {
  (void)state;
  fm_arena_free(&memory);
  random_state = 0;
  return 0;
}

float *host_at(const fm_tensor *tensor, int64_t b, int64_t h, int64_t row, int64_t column) {
  const int64_t index[] = {b, h, row, column};
  float *element = tensor->data;
  for (int i = 0; i < tensor->rank && i < 4; i++) element += index[i] * tensor->strides[i];
  return element;
}

static float *nth(const fm_tensor *tensor, size_t index) {
  float *element = tensor->data;
  for (int i = tensor->rank - 1; i >= 0; index /= (size_t)tensor->sizes[i--]) {
    element += (int64_t)index % tensor->sizes[i] * tensor->strides[i];
  }
  return element;
}

void host_fill(const fm_tensor *tensor, float value) {
  for (size_t i = 0; i < host_count(tensor); i++) *nth(tensor, i) = value;
}

fm_tensor host_slice(fm_tensor tensor, int64_t b, int64_t first, int64_t count) {
  tensor.data = host_at(&tensor, b, 0, first, 0);
  tensor.sizes[0] = 1;
  tensor.sizes[2] = count;
  return tensor;
}

fm_call host_call(api_shape shape) {
  fm_call call = {.struct_size = sizeof call};
  call.q = FLOATS(shape.batch, shape.heads, shape.q_len, shape.dim);
  call.k = FLOATS(shape.batch, shape.kv_heads, shape.kv_len, shape.dim);
  call.v = host_floats(4, call.k.sizes);
  call.out = host_floats(4, call.q.sizes);
  call.lse = host_floats(3, call.q.sizes);
  return call;
}

fm_gradients host_gradients(const fm_call *call) {
  fm_gradients made = {.struct_size = sizeof made};
  made.dout = host_floats(4, call->out.sizes);
  made.dlse = host_floats(3, call->out.sizes);
  made.dq = host_floats(4, call->q.sizes);
  made.dk = host_floats(4, call->k.sizes);
  made.dv = host_floats(4, call->v.sizes);
  return made;
}

fm_status host_attend(const char *source, const fm_call *call) {
  fm_mod *mod = api_parse(NULL, source);
  fm_kernel_desc desc = {.struct_size = sizeof desc, .backend = FM_BACKEND_CPU};
  fm_status status = fm_attention(mod, &desc, call);
  fm_mod_free(mod);
  return status;
}

void host_expect(double got, double wanted, double tolerance, const char *file, int line) {
  if (got == wanted || fabs(got - wanted) <= tolerance) return;
  fail_msg("%s:%d: %.9g is not %.9g", file, line, got, wanted);
}

void host_expect_same(fm_tensor got, fm_tensor wanted, double tolerance) {
  assert_int_equal(host_count(&got), host_count(&wanted));
  for (size_t i = 0; i < host_count(&got); i++)
    assert_close(*nth(&got, i), *nth(&wanted, i), tolerance);
}
