/* Bad descriptors, tensors and bindings, through the CPU back end. */
#include <math.h>
#include <string.h>

#include "tests/support/api.h"

static const fm_kernel_desc on_cpu = {sizeof on_cpu, .backend = FM_BACKEND_CPU};
static const api_shape small = {2, 4, 2, 3, 5, 8};
static float memory[6 * API_TENSOR_SPACING / sizeof(float)];
static fm_mod *plain, *declaring;

static fm_call good_call(void) { return api_call(small, FM_F32, (char *)memory); }

static int set_up(void **state) {
  (void)state;
  plain = api_parse(NULL, "");
  declaring = api_parse(NULL,
                        "window: int\n"
                        "reach: int = window * KV_LEN\n"
                        "gain: float = 1.0\n"
                        "on: bool = True\n"
                        "table: f32[H, 3]\n"
                        "def score_mod(s, b, h, q, kv): return reach * gain + table[h, 0] + on\n");
  return 0;
}

static int tear_down(void **state) {
  (void)state;
  fm_mod_free(plain);
  fm_mod_free(declaring);
  return 0;
}

#define REFUSES(change, status, words)                                  \
  do {                                                                  \
    fm_call call = good_call();                                         \
    change;                                                             \
    assert_refused(fm_attention(plain, &on_cpu, &call), status, words); \
  } while (0)
#define BAD(change, words) REFUSES(change, FM_ERROR_ARGUMENT, words)
#define GOOD(change) REFUSES(change, FM_OK, "")

static void bad_tensors_are_named(void **state) {
  (void)state;
  BAD(call.q.rank = 3, "q has rank 3; expected 4");
  BAD(call.out.rank = 0, "out has rank 0");
  BAD(call.lse.rank = 77, "lse has rank 77; expected 3");
  BAD(call.q.dtype = FM_I32, "q is i32; expected bf16, f16 or f32");
  BAD(call.k.dtype = -4, "k is an unknown dtype; expected f32");
  BAD(call.out.dtype = FM_F16, "out is f16; expected f32");
  BAD(call.lse.dtype = FM_BF16, "lse is bf16; expected f32");
  BAD(call.k.sizes[0] = 1, "k.sizes[0] is 1; expected 2");
  BAD(call.k.sizes[3] = 4, "k.sizes[3] is 4; expected 8");
  BAD(call.v.sizes[2] = 4, "v.sizes[2] is 4; expected 5");
  BAD(call.v.sizes[3] = 4, "out.sizes[3] is 8; expected 4");
  BAD(call.lse.sizes[2] = 5, "lse.sizes[2] is 5; expected 3");
  BAD(call.q.sizes[2] = -1, "q.sizes[2] is -1");
  BAD(call.q.sizes[3] = 0, "q.sizes[3] is 0");
  REFUSES(call.k.sizes[2] = (1 << 30) + 1, FM_ERROR_LIMIT, "k.sizes[2]");
  BAD(call.k.sizes[1] = call.v.sizes[1] = 3, "4 heads, which is not a multiple of the 3");
  BAD(call.k.sizes[1] = call.v.sizes[1] = 0, "not a multiple of the 0");
  BAD(call.v.data = NULL, "v.data is NULL");
  BAD(call.q.data = (char *)memory + 2, "q.data is not aligned to 4 bytes");
  BAD(call.k.strides[2] = INT64_MIN, "k.strides");
  BAD(call.scale = NAN, "scale");
  BAD(call.flags = 1U << 30, "flags");
}

static void outputs_may_not_overlap(void **state) {
  (void)state;
  BAD(call.out.strides[0] = 0, "out overlaps itself");
  BAD(call.out.strides[2] = 7, "out overlaps itself");
  BAD(call.out.strides[1] = call.out.strides[0], "out overlaps itself");
  BAD(call.lse.strides[1] = 2, "lse overlaps itself");
  BAD(call.out.data = call.v.data, "out overlaps v");
  BAD(call.lse.data = call.out.data, "lse overlaps out");
  GOOD((call.out.strides[1] = 8, call.out.strides[2] = 32));
  GOOD(call.k.strides[0] = 0);
  GOOD(call.lse.rank = 0);
}

static void empty_tensors_need_no_memory(void **state) {
  (void)state;
  GOOD(call = api_call((api_shape){0, 4, 2, 3, 0, 8}, FM_F16, NULL));
  GOOD(call = api_call((api_shape){2, 0, 0, 3, 5, 8}, FM_F16, NULL));
  fm_call call = api_call((api_shape){1, 1, 1, 1, 0, 8}, FM_F32, (char *)memory);
  call.k.data = call.v.data = NULL;
  assert_ok(fm_attention(plain, &on_cpu, &call));
  assert_true(*(float *)call.lse.data == -INFINITY);
}

static void descriptors_may_be_older_or_newer(void **state) {
  (void)state;
  BAD(call.struct_size = 0, "fm_call.struct_size is 0");
  GOOD((call.struct_size = offsetof(fm_call, bindings), call.flags = 255));
  struct {
    fm_call call;
    uint64_t added;
  } newer = {good_call(), 0};
  newer.call.struct_size = sizeof newer;
  assert_ok(fm_attention(plain, &on_cpu, &newer.call));
  newer.added = 1;
  assert_refused(fm_attention(plain, &on_cpu, &newer.call), FM_ERROR_UNSUPPORTED,
                 "fm_call sets a field");

  fm_runtime_stats older = {offsetof(fm_runtime_stats, disk_hits), .compiles = 7, .disk_hits = 7};
  assert_ok(fm_runtime_get_stats(NULL, &older));
  assert_int_equal(older.struct_size, offsetof(fm_runtime_stats, disk_hits));
  assert_int_equal(older.compiles, 0);
  assert_int_equal(older.disk_hits, 7);
}

#define BAD_DESC(words, ...)                                                             \
  assert_refused(                                                                        \
      fm_emit(plain, &(fm_kernel_desc){sizeof(fm_kernel_desc), .arch = 90, __VA_ARGS__}, \
              FM_FORMAT_CUDA, &code, NULL),                                              \
      FM_ERROR_ARGUMENT, words)

static void bad_requests_are_named(void **state) {
  (void)state;
  void *code = NULL;
  fm_mod *mod = NULL;
  fm_call call = good_call();
  BAD_DESC("backend is 4", .backend = 4);
  BAD_DESC("math is -1", .math = -1);
  BAD_DESC("config is -1", .config = -1);
  BAD_DESC("dtype is 8", .dtype = FM_I32);
  BAD_DESC("dtype must be set", .head_dim = 64);
  BAD_DESC("head_dim must be set", .dtype = FM_F16);
  assert_refused(fm_attention(NULL, NULL, &call), FM_ERROR_ARGUMENT, "mod is NULL");
  assert_refused(fm_attention(plain, &on_cpu, NULL), FM_ERROR_ARGUMENT, "call is NULL");
  assert_refused(fm_launch(NULL, &call), FM_ERROR_ARGUMENT, "kernel is NULL");
  fm_mod_desc desc = {.struct_size = sizeof desc};
  assert_refused(fm_mod_parse(&desc, &mod), FM_ERROR_ARGUMENT, "source is NULL");
  desc.source = "\nx = y";
  desc.file_name = "f.mod";
  assert_refused(fm_mod_parse(&desc, &mod), FM_ERROR_SOURCE, "'y'");
  assert_null(mod);
  assert_int_equal(fm_last_error()->line, 2);
  assert_non_null(strstr(fm_last_error()->report, "f.mod:2:5: error"));
}

static fm_tensor table;

static fm_status bind(fm_binding first, fm_binding second, float *lse) {
  const fm_binding bindings[] = {first, second, {"table", &table, 0}};
  fm_call call = good_call();
  call.bindings = bindings;
  call.binding_count = COUNT_OF(bindings);
  fm_status status = fm_attention(declaring, &on_cpu, &call);
  if (lse) *lse = *(float *)call.lse.data;
  return status;
}

#define VALUE(name, value) ((fm_binding){name, NULL, value})
#define BAD_PAIR(first, second, words) \
  assert_refused(bind(first, second, NULL), FM_ERROR_ARGUMENT, words)

static void bindings_are_checked_and_defaults_follow_them(void **state) {
  (void)state;
  static float zeros[12];
  const fm_binding window = VALUE("window", 2), gain = VALUE("gain", 0.5);
  const fm_tensor good = table = fm_tensor_contiguous(zeros, FM_F32, 2, (int64_t[]){4, 3});
  float lse = 0;
  assert_ok(bind(gain, window, &lse));
  assert_true(fabsf(lse - (2 * 5 * 0.5F + 1 + logf(5))) < 1e-5F);

  BAD_PAIR(gain, VALUE("on", 1), "parameter 'window' is not bound");
  BAD_PAIR(gain, VALUE("widnow", 1), "'widnow'; did you mean 'window'?");
  BAD_PAIR(gain, VALUE(NULL, 1), "bindings[1].name is NULL");
  BAD_PAIR(window, window, "'window' is bound twice");
  BAD_PAIR(gain, VALUE("window", 1.5), "'window' must be a whole number");
  BAD_PAIR(gain, VALUE("window", 0x1p31), "fits 32 bits");
  BAD_PAIR(gain, VALUE("window", NAN), "fits 32 bits");
  BAD_PAIR(gain, VALUE("window", 0x1p30), "the default of parameter 'reach' is 5368709120");
  BAD_PAIR(window, VALUE("gain", 1e39), "'gain' must be a number within");
  BAD_PAIR(window, VALUE("on", 2), "'on' must be 0 or 1");
  BAD_PAIR(window, ((fm_binding){"gain", &table, 0}), "a value, not a tensor");

  table.dtype = FM_F16;
  BAD_PAIR(window, gain, "'table' is f16; expected f32");
  table = good, table.rank = 1;
  BAD_PAIR(window, gain, "'table' has rank 1; expected 2");
  table = good, table.sizes[0] = 2;
  BAD_PAIR(window, gain, "dimension 0 of tensor 'table' has size 2; expected H = 4");
  table = good, table.sizes[1] = 2;
  BAD_PAIR(window, gain, "has size 2; expected 3");
  table = good, table.data = NULL;
  BAD_PAIR(window, gain, "table.data is NULL");

  fm_call call = good_call();
  call.binding_count = 1;
  assert_refused(fm_attention(declaring, &on_cpu, &call), FM_ERROR_ARGUMENT, "bindings is NULL");
  call.bindings = &window;
  assert_refused(fm_attention(declaring, &on_cpu, &call), FM_ERROR_ARGUMENT,
                 "'table' is not bound");
}

static void a_plan_without_a_mask_is_empty_and_fits_no_masked_mod(void **state) {
  (void)state;
  fm_kernel *kernel = NULL;
  fm_plan *plan = NULL;
  fm_call call = good_call();
  size_t bytes = 1;
  assert_ok(fm_kernel_get(plain, &on_cpu, NULL, &kernel));
  assert_ok(fm_plan_size(kernel, &call, &bytes));
  assert_int_equal(bytes, 0);
  assert_ok(fm_plan_create(kernel, &call, NULL, 0, &plan));
  call.plan = plan;
  assert_ok(fm_launch(kernel, &call));
  fm_mod *masked = api_parse(NULL, "def mask_mod(b, h, q, kv): return kv <= q");
  assert_refused(fm_attention(masked, &on_cpu, &call), FM_ERROR_ARGUMENT, "another mask");
  fm_mod_free(masked);
  fm_plan_free(plan);
}

static void floats_round_to_even(void **state) {
  (void)state;
  const float given[] = {1 + 0x1p-8F, 1 + 0x3p-8F}, expected[] = {1, 1 + 0x1p-6F};
  uint16_t narrow[2];
  float back[2];
  assert_ok(fm_floats_narrow(given, 2, FM_BF16, narrow));
  assert_ok(fm_floats_widen(narrow, 2, FM_BF16, back));
  assert_true(back[0] == expected[0] && back[1] == expected[1]);
  assert_refused(fm_floats_widen(narrow, 2, FM_I16, back), FM_ERROR_ARGUMENT, "dtype is i16");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(bad_tensors_are_named),
      cmocka_unit_test(outputs_may_not_overlap),
      cmocka_unit_test(empty_tensors_need_no_memory),
      cmocka_unit_test(descriptors_may_be_older_or_newer),
      cmocka_unit_test(bad_requests_are_named),
      cmocka_unit_test(bindings_are_checked_and_defaults_follow_them),
      cmocka_unit_test(a_plan_without_a_mask_is_empty_and_fits_no_masked_mod),
      cmocka_unit_test(floats_round_to_even),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
