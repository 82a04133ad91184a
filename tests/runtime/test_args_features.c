/* Bad extents, pages, dropout, gradients and merges, and misfit kernels, are refused by name. */
#include <math.h>

#include "runtime/args/validate.h"
#include "runtime/kernels/utilities.h"
#include "tests/support/host_call.h"

static int32_t numbers[8];

#define REFUSED(change, status, words)                         \
  do {                                                         \
    fm_call call = good;                                       \
    fm_gradients gradients = good_gradients;                   \
    call.gradients = good.gradients ? &gradients : NULL;       \
    change;                                                    \
    assert_refused(host_attend(source, &call), status, words); \
  } while (0)
#define BAD(change, words) REFUSED(change, FM_ERROR_ARGUMENT, words)

static fm_tensor table_of(int64_t sequences, int64_t pages) {
  return (fm_tensor){numbers, FM_I32, 2, {sequences, pages}, {0}};
}

static void bad_sequences_and_dropout_are_named(void **state) {
  (void)state;
  const char *source = "";
  const fm_call good = host_call((api_shape){2, 2, 1, 3, 4, 2});
  const fm_gradients good_gradients = {0};
  BAD(call.queries.starts = numbers, "q.sizes[0] is 2; expected 1");
  BAD(call.keys.starts = numbers, "k.sizes[0] is 2; expected 1");
  BAD(call.sequence_count = 3, "sequence_count");
  BAD(call.sequence_count = -1, "sequence_count");
  BAD(call.keys.lengths = (void *)((char *)numbers + 1), "keys.lengths is not aligned");
  BAD(call.queries.position = -1, "queries.position");
  BAD(call.keys.max_length = -1, "keys.max_length");
  BAD(call.keys.global_length = -1, "keys.global_length");
  BAD(call.queries.reserved = 1, "queries.reserved");
  REFUSED(call.keys.position = 1 << 30, FM_ERROR_LIMIT, "keys.position");
  BAD(call.tolerance = 1, "tolerance");
  BAD(call.tolerance = -0.5F, "tolerance");
  BAD(call.tolerance = NAN, "tolerance");
  BAD(call.split_keys = -1, "split_keys");
  BAD(call.page_table = good.lse, "page_table is f32");
  BAD(call.page_table = table_of(3, 1), "page_table.sizes[0]");
  BAD(call.page_table = table_of(2, -1), "page_table.sizes[1]");
  BAD((call.page_table = table_of(2, 1), call.page_table.data = NULL), "page_table.data");
  BAD((call.page_table = table_of(2, 1), call.keys.starts = numbers), "keys.starts");
  BAD((call.page_table = table_of(2, 1), call.k.sizes[2] = call.v.sizes[2] = 0), "page size");
  REFUSED(call.page_table = table_of(2, 1 << 29), FM_ERROR_LIMIT, "keys.max_length");
  BAD(call.dropout.probability = 1.5, "dropout.probability");
  BAD(call.dropout.probability = NAN, "dropout.probability");
  BAD((call.dropout = (fm_dropout){0.5, .device_seed = (void *)((char *)numbers + 1)}),
      "dropout.device_seed");
}

static void declared_lengths_are_global(void **state) {
  (void)state;
  const char *source = "t: f32[Q_LEN, KV_LEN]";
  fm_tensor t = FLOATS(14, 14);
  fm_call good = host_call((api_shape){2, 2, 1, 3, 4, 2});
  const fm_gradients good_gradients = {0};
  good.bindings = &(fm_binding){.name = "t", .tensor = &t};
  good.binding_count = 1;
  good.keys.position = 10;
  BAD((void)0, "Q_LEN = 3");
  good.flags = FM_CALL_QUERIES_AT_END;
  REFUSED((void)0, FM_OK, "");
  BAD(call.keys.global_length = 20, "KV_LEN = 20");
  BAD(call.keys.position = 11, "Q_LEN = 15");
  REFUSED((call.keys = (fm_extent){.lengths = numbers}), FM_OK, "");
}

static void bad_gradients_are_named(void **state) {
  (void)state;
  const char *source = "t: f32[2, 2]\nn: i32[_]\ngain: float = 1";
  fm_tensor t = FLOATS(2, 2), dt = FLOATS(2, 2), n = {numbers, FM_I32, 1, {1}, {1}};
  fm_call good = host_call((api_shape){2, 2, 1, 3, 4, 2});
  fm_gradients good_gradients = host_gradients(&good);
  good.bindings = (fm_binding[]){{.name = "t", .tensor = &t}, {.name = "n", .tensor = &n}};
  good.binding_count = 2;
  good.gradients = &good_gradients;
  BAD(gradients.struct_size = 0, "fm_gradients.struct_size");
  REFUSED((gradients.struct_size = offsetof(fm_gradients, flags), gradients.flags = 2), FM_OK, "");
  BAD(gradients.flags = 2, "gradients.flags");
  BAD(call.lse.rank = 0, "needs the lse");
  BAD(gradients.dout.rank = 0, "dout has rank 0");
  BAD(gradients.dlse.dtype = FM_F16, "dlse is f16");
  BAD(gradients.dk.sizes[2] = 3, "dk.sizes[2]");
  BAD(gradients.dv.strides[2] = 0, "dv overlaps itself");
  BAD(gradients.dq = gradients.dout, "dq overlaps dout");
  BAD(gradients.dv = gradients.dk, "dv overlaps dk");
  REFUSED(call.page_table = table_of(2, 1), FM_ERROR_UNSUPPORTED, "page_table");
  BAD(gradients.learned_count = 1, "learned is NULL");
  fm_binding learned[] = {{.name = "t", .tensor = &dt}, {.name = "t", .tensor = &dt}};
  good_gradients.learned = learned;
  good_gradients.learned_count = 1;
  REFUSED((void)0, FM_OK, "");
  BAD(gradients.learned_count = 2, "learned twice");
  BAD(dt.strides[0] = 3, "gradient of 't' must be a contiguous f32");
  BAD(dt = FLOATS(2, 3), "gradient of 't' must be a contiguous f32");
  BAD(dt = t, "memory of its own");
  BAD(learned[0].name = "n", "'n' has no gradient");
  BAD(learned[0].name = "gain", "'gain' has no gradient");
  BAD(learned[0].name = "gian", "did you mean 'gain'");
}

static void a_kernel_must_have_what_the_call_needs(void **state) {
  (void)state;
  fm_call call = host_call((api_shape){1, 1, 1, 1, 1, 2});
  fm_kernel_spec spec = {
      .dtype = FM_F32, .head_dim = 2, .value_dim = 2, .features = FM_FEATURE_DROPOUT};
  fm_job job = {.call = &call};
  fm_fault fault;
  assert_int_equal(fm_validate_fit(&spec, &job, &fault), FM_OK);
  job.features = FM_FEATURE_RAGGED;
  assert_int_equal(fm_validate_fit(&spec, &job, &fault), FM_ERROR_ARGUMENT);
  assert_string_equal(
      fault.message,
      "the call needs FM_FEATURE_RAGGED, which the kernel lacks; get a kernel for this call");
  spec.features = FM_FEATURE_RAGGED | FM_FEATURE_BACKWARD;
  assert_int_equal(fm_validate_fit(&spec, &job, &fault), FM_ERROR_ARGUMENT);
  job.features = FM_FEATURE_BACKWARD;
  job.learned = (const fm_tensor *[]){NULL, &call.q};
  job.declaration_count = 2;
  assert_int_equal(fm_validate_fit(&spec, &job, &fault), FM_ERROR_ARGUMENT);
  FM_LEARNED_ADD(spec.learned, 1);
  assert_int_equal(fm_validate_fit(&spec, &job, &fault), FM_OK);
}

static void a_plan_fits_only_its_own_extents(void **state) {
  (void)state;
  fm_mod *mod = api_parse(NULL, MASK("kv <= q"));
  fm_call call = host_call((api_shape){2, 2, 1, 3, 4, 2});
  call.keys.lengths = numbers;
  fm_kernel *kernel = NULL;
  fm_plan *plan = NULL;
  assert_ok(fm_kernel_get(mod, &(fm_kernel_desc){sizeof(fm_kernel_desc), .backend = FM_BACKEND_CPU},
                          NULL, &kernel));
  assert_ok(fm_plan_create(kernel, &call, NULL, 0, &plan));
  call.plan = plan;
  assert_ok(fm_launch(kernel, &call));
  call.flags = FM_CALL_QUERIES_AT_END;
  assert_refused(fm_launch(kernel, &call), FM_ERROR_ARGUMENT, "differs in FM_CALL_QUERIES_AT_END");
  call.keys.lengths = numbers + 2;
  assert_refused(fm_launch(kernel, &call), FM_ERROR_ARGUMENT, "differs in keys");
  fm_gradients gradients = host_gradients(&call);
  call.gradients = &gradients;
  assert_ok(fm_launch(kernel, &call));
  assert_refused(fm_plan_size(kernel, &call, &(size_t){0}), FM_ERROR_ARGUMENT, "forward pass");
  fm_plan_free(plan);
  fm_mod_free(mod);
}

static void bad_merges_are_named(void **state) {
  (void)state;
  fm_tensor outs[] = {FLOATS(1, 2, 2, 4), FLOATS(1, 2, 2, 5)},
            lses[] = {FLOATS(1, 2, 2), FLOATS(1, 2, 2)};
  fm_merge_desc desc = {sizeof desc, outs, lses, 2, outs[0], .backend = FM_BACKEND_CPU};
  assert_refused(fm_merge(&desc), FM_ERROR_ARGUMENT, "outs[1].sizes[3] is 5");
  desc.count = 1;
  assert_ok(fm_merge(&desc));
  desc.out.dtype = FM_F16;
  assert_refused(fm_merge(&desc), FM_ERROR_ARGUMENT, "overlaps part 0");
  desc.out.dtype = FM_I32;
  assert_refused(fm_merge(&desc), FM_ERROR_ARGUMENT, "out is i32");
  desc.count = FM_MAX_MERGED + 1;
  assert_refused(fm_merge(&desc), FM_ERROR_LIMIT, "count");
  assert_refused(fm_merge(NULL), FM_ERROR_ARGUMENT, "count");
}

static void the_merge_compiles_once_for_each_target(void **state) {
  (void)state;
  fm_runtime *runtime = api_runtime(NULL);
  const int targets[][2] = {{75, FM_F16}, {80, FM_F32}, {90, FM_BF16}, {90, FM_BF16}};
  fm_binary *binary = NULL;
  fm_fault fault;
  for (size_t i = 0; i < COUNT_OF(targets); i++) {
    if (fm_utility_binary(runtime, (fm_utility_key){FM_UTILITY_MERGE, targets[i][0], targets[i][1]},
                          &binary, &fault))
      fail_msg("%s", fault.message);
  }
  assert_int_equal(api_stats(runtime).compiles, 3);
  assert_int_equal(
      fm_utility_binary(runtime, (fm_utility_key){FM_UTILITY_MERGE, 75, FM_BF16}, &binary, &fault),
      FM_ERROR_UNSUPPORTED);
  fm_runtime_free(runtime);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      HOST_TEST(bad_sequences_and_dropout_are_named),
      HOST_TEST(declared_lengths_are_global),
      HOST_TEST(bad_gradients_are_named),
      HOST_TEST(a_kernel_must_have_what_the_call_needs),
      HOST_TEST(a_plan_fits_only_its_own_extents),
      HOST_TEST(bad_merges_are_named),
      HOST_TEST(the_merge_compiles_once_for_each_target),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
