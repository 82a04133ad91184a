/* HEAD_DIM, Q_OFFSET and computed dimensions, through the public API. */
#include "tests/support/host_call.h"

#define BLOCKS                                                        \
  "block: int = 4\nblocks: f32[H, (Q_LEN + block - 1) // block, _]\n" \
  "other: f32[blocks.shape[2] + 1, HEAD_DIM]\n" SCORE(                \
      "s + blocks[h, q // block, 0] + other[0, 0]")

static void a_launch_checks_computed_dimensions(void **state) {
  (void)state;
  fm_call call = host_call((api_shape){1, 2, 1, 9, 5, 6});
  fm_tensor blocks = FLOATS(2, 3, 7), other = FLOATS(8, 6);
  fm_binding bindings[] = {
      {"blocks", .tensor = &blocks}, {"other", .tensor = &other}, {"block", .value = 2}};
  call.bindings = bindings;
  call.binding_count = 2;
  assert_ok(host_attend(BLOCKS, &call));
  other.sizes[0] = 7;
  assert_refused(host_attend(BLOCKS, &call), FM_ERROR_ARGUMENT,
                 "'other' has size 7; expected its formula's 8");
  other.sizes[0] = 8;
  call.binding_count = 3;
  assert_refused(host_attend(BLOCKS, &call), FM_ERROR_ARGUMENT,
                 "'blocks' has size 3; expected its formula's 5");
  /* Q_LEN now differs between sequences, so any size will do. */
  call.queries.lengths = (int32_t[]){6};
  assert_ok(host_attend(BLOCKS, &call));
}

static void sizes_are_known_once_earlier_names_are_bound(void **state) {
  (void)state;
  fm_mod *mod = api_parse(NULL, BLOCKS);
  fm_call call = host_call((api_shape){1, 2, 1, 9, 5, 6});
  int64_t sizes[FM_MAX_RANK];
  assert_ok(fm_mod_tensor_sizes(mod, &call, 1, sizes));
  assert_memory_equal(sizes, ((int64_t[]){2, 3, FM_DIM_ANY}), 3 * sizeof *sizes);
  assert_ok(fm_mod_tensor_sizes(mod, &call, 2, sizes));
  assert_int_equal(sizes[0], FM_DIM_ANY);
  fm_tensor blocks = FLOATS(2, 3, 7);
  call.bindings = &(fm_binding){"blocks", .tensor = &blocks};
  call.binding_count = 1;
  assert_ok(fm_mod_tensor_sizes(mod, &call, 2, sizes));
  assert_memory_equal(sizes, ((int64_t[]){8, 6}), 2 * sizeof *sizes);
  assert_refused(fm_mod_tensor_sizes(mod, &call, 3, sizes), FM_ERROR_ARGUMENT, "no declaration 3");
  fm_mod_free(mod);
}

static void q_offset_is_each_sequences_own(void **state) {
  (void)state;
  fm_call call = host_call((api_shape){2, 1, 1, 2, 9, 6});
  const char *source = MASK("kv == 0") SCORE("100 * Q_OFFSET + 10 * (q - Q_OFFSET) + HEAD_DIM");
  assert_ok(host_attend(source, &call));
  assert_close(*host_at(&call.lse, 1, 0, 1, 0), 16, 0);
  call.flags = FM_CALL_QUERIES_AT_END;
  call.keys.lengths = (int32_t[]){9, 5};
  assert_ok(host_attend(source, &call));
  assert_close(*host_at(&call.lse, 0, 0, 0, 0), 706, 0);
  assert_close(*host_at(&call.lse, 1, 0, 1, 0), 316, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {HOST_TEST(a_launch_checks_computed_dimensions),
                                     HOST_TEST(sizes_are_known_once_earlier_names_are_bound),
                                     HOST_TEST(q_offset_is_each_sequences_own)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
