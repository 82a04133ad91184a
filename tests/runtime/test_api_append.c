/* fm_append: results known by hand, refusals, and what a warm call asks of the driver. */
#include <string.h>

#include "tests/support/api.h"
#include "tests/support/fake_driver.h"
#include "tests/support/fake_nvrtc.h"

#define VIEW(data, dtype, ...) \
  fm_tensor_contiguous(data, dtype, COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

/* One new row of six columns, four of them rotated. Position 2 turns the first pair by a quarter,
 * and the second by a half. */
typedef struct memory {
  float q[6], k[6], v[2], k_pool[3][2][6], v_pool[3][2][2], cos[3][2], sin[3][2], scales[3][2];
  int32_t pages[2], length;
} memory;

static fm_append_desc describe(memory *at) {
  *at = (memory){{10, 20, 30, 40, 50, 60}, {1, 2, 3, 4, 5, 6}, {7, 8},     .cos[2] = {0, -1},
                 .sin[2] = {1, 0},         .pages = {2, 1},    .length = 3};
  return (fm_append_desc){.struct_size = sizeof(fm_append_desc),
                          .k = VIEW(at->k, FM_F32, 1, 1, 1, 6),
                          .v = VIEW(at->v, FM_F32, 1, 1, 1, 2),
                          .k_cache = VIEW(at->k_pool, FM_F32, 3, 1, 2, 6),
                          .v_cache = VIEW(at->v_pool, FM_F32, 3, 1, 2, 2),
                          .page_table = VIEW(at->pages, FM_I32, 1, 2),
                          .keys.lengths = &at->length,
                          .cos = VIEW(at->cos, FM_F32, 3, 2),
                          .sin = VIEW(at->sin, FM_F32, 3, 2),
                          .q = VIEW(at->q, FM_F32, 1, 1, 1, 6),
                          .backend = FM_BACKEND_CPU};
}

static void rows_are_rotated_and_placed(void **state) {
  (void)state;
  const struct {
    uint32_t flags;
    int rotary_start, length;
    float k[6];
  } cases[] = {{0, 0, 3, {-3, -2, 1, -4, 5, 6}},
               {FM_APPEND_INTERLEAVED, 0, 3, {-2, 1, -3, -4, 5, 6}},
               {FM_APPEND_AFTER_LENGTHS, 2, 2, {1, 2, -5, -4, 3, -6}}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    memory at, wanted;
    (void)describe(&wanted);
    fm_append_desc desc = describe(&at);
    desc.flags = cases[i].flags;
    desc.rotary_start = cases[i].rotary_start;
    at.length = wanted.length = cases[i].length;
    assert_ok(fm_append(&desc));
    for (int d = 0; d < 6; d++) {
      wanted.k_pool[1][0][d] = cases[i].k[d];
      wanted.q[d] = 10 * cases[i].k[d];
    }
    memcpy(wanted.v_pool[1][0], at.v, sizeof at.v);
    assert_memory_equal(&at, &wanted, sizeof at);
  }
}

static void a_row_without_room_changes_no_other(void **state) {
  (void)state;
  const int32_t cases[][2] = {{0, 1}, {5, 1}, {-7, 1}, {3, 3}, {3, -1}}; /* a length, and a page */
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    memory at;
    fm_append_desc desc = describe(&at);
    desc.q.rank = 0;
    at.length = cases[i][0];
    at.pages[1] = cases[i][1];
    memory before = at;
    assert_ok(fm_append(&desc));
    assert_memory_equal(&at, &before, sizeof at);
  }
}

#define BAD(change, words)                                      \
  do {                                                          \
    fm_append_desc desc = describe(&at);                        \
    change;                                                     \
    assert_refused(fm_append(&desc), FM_ERROR_ARGUMENT, words); \
  } while (0)

static void bad_descriptors_are_named(void **state) {
  (void)state;
  memory at;
  assert_refused(fm_append(NULL), FM_ERROR_ARGUMENT, "k has rank 0");
  BAD(desc.flags = 4, "flags is 0x4");
  BAD(desc.k.dtype = FM_I32, "k is i32");
  BAD(desc.k_cache.dtype = FM_U8, "k_cache is u8; expected f32");
  BAD(desc.k_cache.dtype = FM_F16, "v_cache is f32; expected f16");
  BAD(desc.k_scale = VIEW(at.cos, FM_F32, 1), "k_scale is for an 8-bit tensor");
  BAD((desc.k_cache.dtype = desc.v_cache.dtype = FM_I8,
       desc.k_scale = desc.v_scale = VIEW(at.scales, FM_F32, 3, 1, 2)),
      "v_scale overlaps k_scale");
  BAD(desc.k_cache.sizes[3] = 5, "k_cache.sizes[3] is 5");
  BAD(desc.k_cache.strides[0] = 0, "k_cache overlaps itself");
  BAD(desc.v.rank = 0, "both of v and v_cache");
  BAD(desc.v_cache.data = at.k_pool, "for a latent cache");
  BAD(desc.page_table.rank = 0, "k_cache.sizes[0] is 3; expected 1");
  BAD(desc.page_table.dtype = FM_I64, "page_table is i64");
  BAD(desc.sequence_count = 2, "k.sizes[0] is 1; expected 2");
  BAD(desc.keys.starts = at.pages, "keys.starts must be NULL");
  BAD((desc.q.rank = 0, desc.k.sizes[2] = desc.v.sizes[2] = 5), "5 new rows, but room for only 4");
  BAD(desc.sin.rank = 0, "sin has rank 0");
  BAD(desc.cos.rank = desc.sin.rank = 0, "need cos and sin");
  BAD(desc.rotary_start = 3, "rotate 4 columns from column 3, but k has 6");
  BAD(desc.keys.lengths = NULL, "3 positions, but the new rows end at 4");
  BAD((desc.keys.lengths = NULL, desc.flags = FM_APPEND_AFTER_LENGTHS), "needs keys.lengths");
  BAD(desc.q.data = at.k, "q_out overlaps k");
  BAD((desc.q_out = desc.q, desc.q.rank = 0), "q_out needs q");
  BAD(desc.positions = desc.page_table, "positions.sizes[1] is 2; expected 1");
  fake_new_context(0, 90);
  BAD(desc.backend = FM_BACKEND_GPU, "q is ");
}

static void a_warm_call_only_enqueues(void **state) {
  (void)state;
  fake_new_context(0, 90);
  fm_append_desc desc = describe((memory *)fake_memory);
  desc.backend = FM_BACKEND_GPU;
  desc.runtime = api_runtime(NULL);
  assert_ok(fm_append(&desc));
  fake_forget();
  assert_ok(fm_append(&desc));
  assert_int_equal(fake.kernel_count, 1);
  assert_null(strstr(fake.calls, "cuModule"));
  assert_null(strstr(fake.calls, "cuMem"));
  assert_int_equal(api_stats(desc.runtime).compiles, 1);
  fm_runtime_free(desc.runtime);
}

int main(void) {
  fake_driver_install(99000);
  fake_nvrtc_install();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(rows_are_rotated_and_placed),
      cmocka_unit_test(a_row_without_room_changes_no_other),
      cmocka_unit_test(bad_descriptors_are_named),
      cmocka_unit_test(a_warm_call_only_enqueues),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
