/* Whatever its sizes, a call stays within the driver's limits on grids, shared memory and tensor
 * maps, which the fake driver enforces, or else is refused before anything is launched. */
#include <stdlib.h>

#include "tests/support/fake_driver.h"
#include "tests/support/fake_nvrtc.h"
#include "tests/support/full_call.h"

enum { CALLS = 3000, LARGEST_BITS = 30, TENSOR_BITS = 44 };

static unsigned short seed[3] = {8, 2, 5};

/* Next to a power of two, which uses up some of a tensor's bits. */
static int64_t draw_size(int *bits_left) {
  int most = *bits_left < LARGEST_BITS ? *bits_left : LARGEST_BITS;
  int bits = (int)(nrand48(seed) % (most + 1));
  if (nrand48(seed) % 2) bits /= 4;
  *bits_left -= bits;
  return bits ? ((int64_t)1 << bits) - nrand48(seed) % 2 : 1;
}

static api_shape draw_shape(int tensor_bits) {
  static const int dims[] = {8, 33, 64, 128, 200, 256, 512};
  int bits = LARGEST_BITS;
  api_shape shape = {.dim = dims[nrand48(seed) % COUNT_OF(dims)], .kv_heads = draw_size(&bits)};
  shape.heads = shape.kv_heads * draw_size(&bits);
  bits += tensor_bits - LARGEST_BITS;
  shape.batch = draw_size(&bits);
  shape.kv_len = draw_size(&(int){bits});
  shape.q_len = draw_size(&bits);
  return shape;
}

static void any_size_is_launched_or_refused(void **state) {
  (void)state;
  static const int archs[] = {70, 75, 80, 86, 90, 90, 90, 120};
  fm_runtime *runtime = api_runtime(NULL);
  fm_mod *mod = api_parse(runtime, FULL_SOURCE);
  int launched = 0;
  for (size_t i = 0; i < COUNT_OF(archs) * CALLS; i++) {
    if (i % CALLS == 0) fake_new_context(0, archs[i / CALLS]);
    full_call full;
    api_shape shape = draw_shape(TENSOR_BITS);
    full_call_make(&full, (full_kind)(i % FULL_KINDS), shape);
    if (nrand48(seed) % 4 == 0) full.call.split_keys = (int32_t)draw_size(&(int){LARGEST_BITS});
    fake_forget();
    fm_status status = fm_attention(mod, NULL, &full.call);
    launched += status == FM_OK;
    bool is_refused = status == FM_ERROR_LIMIT || status == FM_ERROR_UNSUPPORTED;
    if (status == FM_OK || (is_refused && !fake.kernel_count)) continue;
    fail_msg("kind %d of %ld,%ld,%ld,%ld,%ld,%ld on sm_%d: %s", (int)(i % FULL_KINDS), shape.batch,
             shape.heads, shape.kv_heads, shape.q_len, shape.kv_len, shape.dim, fake.arch,
             fm_last_error()->message);
  }
  assert_true(launched > (int)COUNT_OF(archs) * CALLS / 2);
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

/* These read no memory, so each size may be at its limit. */
static void a_workspace_is_sized_for_any_shape(void **state) {
  (void)state;
  fm_runtime *runtime = api_runtime(NULL);
  fm_mod *mod = api_parse(runtime, FULL_SOURCE);
  for (int i = 0; i < 2 * CALLS; i++) {
    if (i % CALLS == 0) fake_new_context(0, i ? 80 : 90);
    full_call full;
    api_shape shape = draw_shape(3 * LARGEST_BITS);
    shape.dim = 64;
    full_call_make(&full, (full_kind)(i % FULL_KINDS), shape);
    full.call.out.rank = 0;
    fm_kernel *kernel = NULL;
    size_t bytes = 0;
    fake_forget();
    fm_status status = fm_kernel_get(mod, NULL, &full.call, &kernel);
    if (status == FM_ERROR_LIMIT) continue;
    assert_ok(status);
    assert_ok(fm_workspace_size(kernel, &full.call, &bytes));
    assert_in_range(bytes, 1, INT64_MAX);
  }
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

static size_t decode_workspace(fm_mod *mod, int64_t longest, int32_t split_keys) {
  full_call full;
  full_call_make(
      &full, FULL_PAGED,
      (api_shape){
          .batch = 256, .heads = 32, .kv_heads = 8, .q_len = 1, .kv_len = longest, .dim = 128});
  full.call.binding_count = 0;
  full.call.split_keys = split_keys;
  full.call.keys.max_length = (int32_t)longest;
  fm_kernel *kernel = NULL;
  size_t bytes = 0;
  assert_ok(fm_kernel_get(mod, NULL, &full.call, &kernel));
  assert_ok(fm_workspace_size(kernel, &full.call, &bytes));
  return bytes;
}

static void a_decode_workspace_does_not_grow_with_the_longest_sequence(void **state) {
  (void)state;
  fm_runtime *runtime = api_runtime(NULL);
  fm_mod *mod = api_parse(runtime, "def mask_mod(b, h, q, kv): return q >= kv\n");
  for (int arch = 80; arch <= 90; arch += 10) {
    fake_new_context(0, arch);
    assert_int_equal(decode_workspace(mod, 1 << 17, 0), decode_workspace(mod, 1 << 20, 0));
    assert_in_range(decode_workspace(mod, 1 << 17, 0), 1, 4 << 20);
    assert_int_equal(decode_workspace(mod, 1 << 18, 4096), decode_workspace(mod, 1 << 20, 4096));
    assert_in_range(decode_workspace(mod, 1 << 20, 4096), 1, 256 << 20);
  }
  fm_mod_free(mod);
  fm_runtime_free(runtime);
}

int main(void) {
  fake_driver_install(99000);
  (void)fake_nvrtc_install();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_size_is_launched_or_refused),
      cmocka_unit_test(a_workspace_is_sized_for_any_shape),
      cmocka_unit_test(a_decode_workspace_does_not_grow_with_the_longest_sequence)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
