/* 8-bit tensors and their scales, against the same call on the floats that they stand for. */
#include <math.h>

#include "tests/support/host_call.h"

#define CAPPED SCORE("2 * tanh(s) + 0.1 * h")

enum { BATCH = 2, HEADS = 4, KV_HEADS = 2, QUERIES = 3, KEYS = 6, WIDTH = 4 };

static fm_call new_call(void) {
  return host_call((api_shape){BATCH, HEADS, KV_HEADS, QUERIES, KEYS, WIDTH});
}

static fm_tensor new_scales(const fm_tensor *scaled, int rank) {
  fm_tensor scales = host_floats(rank, scaled->sizes + (rank == 1));
  for (size_t i = 0; i < host_count(&scales); i++) ((float *)scales.data)[i] /= 50;
  return scales;
}

/* Returns an 8-bit tensor, and leaves in `floats` what it stands for. */
static fm_tensor quantise(const fm_tensor *floats, fm_dtype dtype, const fm_tensor *scales) {
  fm_tensor stored = host_floats(4, floats->sizes);
  stored.dtype = dtype;
  size_t count = host_count(floats);
  for (size_t i = 0; i < count; i++) {
    float *value = (float *)floats->data + i, wide = rintf(*value * 100);
    int8_t *byte = (int8_t *)stored.data + i;
    *byte = (int8_t)wide;
    if (dtype != FM_I8) {
      assert_ok(fm_floats_narrow(&wide, 1, dtype, byte));
      assert_ok(fm_floats_widen(byte, 1, dtype, &wide));
    }
    size_t row = i / WIDTH, head = row / (size_t)floats->sizes[2];
    *value = wide * ((float *)scales->data)[(scales->rank == 3 ? row : head) % host_count(scales)];
  }
  return stored;
}

static void scales_of_every_rank_apply(void **state) {
  (void)state;
  static const fm_dtype caches[] = {FM_E4M3, FM_E5M2, FM_I8};
  for (int i = 0; i < 9; i++) {
    int rank = 1 + i % 3;
    fm_call wide = new_call(), narrow = new_call();
    narrow.q_scale = new_scales(&wide.q, rank);
    narrow.k_scale = new_scales(&wide.k, rank);
    narrow.v_scale = i == 0 ? FLOATS(1) : new_scales(&wide.v, rank);
    narrow.q = quantise(&wide.q, caches[i % 2], &narrow.q_scale);
    narrow.k = quantise(&wide.k, caches[i / 3], &narrow.k_scale);
    narrow.v = quantise(&wide.v, caches[i / 3], &narrow.v_scale);
    assert_ok(host_attend(CAPPED, &wide));
    assert_ok(host_attend(CAPPED, &narrow));
    host_expect_same(narrow.out, wide.out, 1e-4);
    host_expect_same(narrow.lse, wide.lse, 1e-5);
  }
}

/* The batch elements serve as each other's page. Scales of rank 2 still go by sequence. */
static void token_scales_follow_their_pages(void **state) {
  (void)state;
  fm_call wide = new_call(), narrow = new_call();
  narrow.q = wide.q;
  narrow.k_scale = new_scales(&wide.k, 3);
  narrow.v_scale = new_scales(&wide.v, 2);
  narrow.k = quantise(&wide.k, FM_I8, &narrow.k_scale);
  narrow.v = quantise(&wide.v, FM_I8, &narrow.v_scale);
  narrow.v_scale.data = (float *)narrow.v_scale.data + KV_HEADS;
  narrow.v_scale.strides[0] *= -1;
  wide.page_table = narrow.page_table =
      fm_tensor_contiguous((int32_t[]){1, 0}, FM_I32, 2, (int64_t[]){BATCH, 1});
  assert_ok(host_attend(CAPPED, &wide));
  assert_ok(host_attend(CAPPED, &narrow));
  host_expect_same(narrow.out, wide.out, 1e-5);
}

#define BAD(edit, status, words)                                          \
  do {                                                                    \
    fm_call call = new_call();                                            \
    call.k.dtype = call.v.dtype = FM_E4M3;                                \
    edit;                                                                 \
    assert_refused(host_attend(CAPPED, &call), FM_ERROR_##status, words); \
  } while (0)

static void bad_combinations_are_refused(void **state) {
  (void)state;
  fm_gradients gradients = {.struct_size = sizeof gradients};
  BAD(call.gradients = &gradients, UNSUPPORTED, "8-bit inputs have no gradients");
  BAD((call.gradients = &gradients, call.k.dtype = call.v.dtype = FM_F16), UNSUPPORTED,
      "in one dtype");
  BAD(call.v.dtype = FM_I8, ARGUMENT, "v is i8; expected e4m3");
  BAD(call.q.dtype = FM_I8, ARGUMENT, "q is i8");
  BAD((call.q.dtype = FM_E4M3, call.k.dtype = FM_F16), ARGUMENT, "k is f16; expected e4m3");
  BAD(call.q.dtype = call.out.dtype = FM_E4M3, ARGUMENT, "out is e4m3; expected bf16");
  BAD(call.q_scale = FLOATS(1), ARGUMENT, "q_scale is for an 8-bit tensor");
  BAD(call.k_scale = FLOATS(HEADS), ARGUMENT, "k_scale.sizes[0] is 4; expected 2 or 1");
  BAD(call.v_scale = FLOATS(BATCH, KV_HEADS, 1), ARGUMENT, "v_scale.sizes[2] is 1; expected 6");
  BAD(call.v_scale = FLOATS(1, 1, 1, 1), ARGUMENT, "expected f32 of rank 1, 2 or 3");
  BAD((call.k_scale = FLOATS(1), call.k_scale.data = NULL), ARGUMENT, "k_scale.data is NULL");
}

int main(void) {
  const struct CMUnitTest tests[] = {HOST_TEST(scales_of_every_rank_apply),
                                     HOST_TEST(token_scales_follow_their_pages),
                                     HOST_TEST(bad_combinations_are_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
