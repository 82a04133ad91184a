/* fm_append on the device writes what the CPU back end does, and nothing else. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/data/array.h"
#include "cli/data/seeded.h"
#include "tests/gpu/rig/expect.h"
#include "tests/gpu/rig/rig.h"

typedef struct append_case {
  const char *name;
  fm_dtype dtype, table_dtype;
  int64_t sizes[7]; /* of the new rows: B, H, H_KV, rows, D, D_V; then R. Without H or D_V, no q or
                       v. */
  int64_t cache[2]; /* its batch elements or pages, and the rows of each */
  extent_spec queries, keys;
  int sequence_count, table_width, rotary_start;
  uint32_t flags;
  bool has_positions, in_place;
  fm_dtype stored; /* of the cache, if it differs */
  int scale_rank;
  float spread; /* of the new rows; default: 0.5 */
  arrangement layout, cache_layout;
} append_case;

#define PACKED .sequence_count = 4, .queries.starts = {1, 8, 8, 9, 21}
#define F16 FM_F16, FM_F32

static const append_case CASES[] = {
    {"copy", F16, {3, 0, 2, 1, 64, 32}, {3, 9}, .keys.lengths = {9, 1, 0}},
    {"to_the_end_of_a_view", F16, {2, 4, 2, 3, 32, 32, 32}, {2, 7}, .keys.position = 5},
    {"paged_packed",
     FM_BF16,
     FM_BF16,
     {1, 8, 2, 23, 128, 128, 128},
     {30, 4},
     PACKED,
     .table_width = 6,
     .keys.lengths = {7, 5, 24, 19},
     .in_place = true,
     .cache_layout.order = "0213"},
    {"interleaved_leading_part",
     FM_F16,
     FM_F16,
     {2, 3, 1, 5, 80, 16, 32},
     {40, 1},
     .table_width = 12,
     .keys = {.lengths = {3, 7}, .positions = {9, 2}},
     .queries.lengths = {5, 2},
     .flags = FM_APPEND_INTERLEAVED | FM_APPEND_AFTER_LENGTHS,
     .layout.order = "0213"},
    {"latent",
     FM_BF16,
     FM_F32,
     {2, 5, 1, 2, 576, 0, 64},
     {6, 8},
     .table_width = 3,
     .keys.lengths = {17, 2},
     .rotary_start = 512,
     .flags = FM_APPEND_INTERLEAVED},
    {"odd_columns",
     F16,
     {1, 2, 2, 23, 13, 7, 6},
     {4, 14},
     PACKED,
     .keys.lengths = {7, 5, 14, 13},
     .rotary_start = 3,
     .has_positions = true,
     .queries.max_length = 9},
    {"odd_strides",
     F16,
     {2, 2, 1, 3, 16, 16, 16},
     {2, 5},
     .keys.lengths = {3, 5},
     .in_place = true,
     .flags = FM_APPEND_INTERLEAVED,
     .layout = {.order = "3012", .padding = 1, .reversed = 4},
     .cache_layout.offset = 1},
    {"packed_cache_f32",
     FM_F32,
     FM_F32,
     {1, 2, 1, 23, 24, 8, 8},
     {1, 50},
     PACKED,
     .keys.starts = {0, 9, 12, 13, 50},
     .rotary_start = 4},
    {"wild_values",
     F16,
     {4, 1, 1, 3, 16, 16, 16},
     {11, 2},
     .table_width = 4,
     .keys = {.lengths = {INT32_MAX, INT32_MIN, 9, 8}, .positions = {INT32_MAX, 0, INT32_MIN, 99}},
     .queries.lengths = {3, 99, 3, -1}},
    {"e4m3_by_token",
     FM_BF16,
     FM_F32,
     {1, 3, 2, 23, 576, 48, 64},
     {30, 4},
     PACKED,
     .table_width = 6,
     .keys.lengths = {7, 5, 24, 19},
     .rotary_start = 512,
     .stored = FM_E4M3,
     .scale_rank = 3},
    {"i8_by_token",
     F16,
     {2, 0, 3, 4, 41, 7},
     {2, 9},
     .keys.lengths = {9, 2},
     .stored = FM_I8,
     .scale_rank = 3},
    {"i8_by_sequence",
     F16,
     {1, 2, 2, 23, 32, 32, 32},
     {4, 14},
     PACKED,
     .keys.lengths = {7, 5, 14, 13},
     .stored = FM_I8,
     .scale_rank = 2,
     .spread = 40},
    {"e4m3_by_head",
     F16,
     {2, 0, 3, 9, 64, 64},
     {2, 9},
     .stored = FM_E4M3,
     .scale_rank = 1,
     .spread = 99},
    {"e4m3_subnormals", F16, {2, 0, 1, 9, 64, 64}, {2, 9}, .stored = FM_E4M3, .spread = 0.01F},
    {"e5m2_saturates",
     FM_F32,
     FM_F32,
     {2, 0, 1, 9, 64, 64},
     {2, 9},
     .stored = FM_E5M2,
     .spread = 4e4F},
    {"f32_to_f16", FM_F32, FM_F32, {2, 0, 1, 9, 64, 64}, {2, 9}, .stored = FM_F16, .spread = 4e4F},
    {"f32_to_bf16", FM_F32, FM_F32, {2, 2, 1, 9, 64, 64, 32}, {2, 9}, .stored = FM_BF16},
};

enum {
  Q,
  K,
  V,
  COS,
  SIN,
  POSITIONS,
  PAGES,
  ARRAYS,
  K_CACHE,
  V_CACHE,
  Q_OUT,
  K_SCALE,
  V_SCALE,
  TENSORS,
  TABLE_ROWS = 40
};

static void seed(const append_case *spec, fm_tensor *host) {
  const int64_t *n = spec->sizes, *cache = spec->cache;
  const int64_t sequences = spec->sequence_count ? spec->sequence_count : n[0];
  const fm_dtype stored = spec->stored ? spec->stored : spec->dtype;
  const int rank = spec->scale_rank;
  const int64_t first = rank == 3 ? cache[0] : rank == 2 ? sequences : n[2];
  const struct {
    bool is_present;
    fm_dtype dtype;
    int rank;
    int64_t sizes[4];
  } all[TENSORS] = {[Q] = {n[1], spec->dtype, 4, {n[0], n[1], n[3], n[4]}},
                    [K] = {true, spec->dtype, 4, {n[0], n[2], n[3], n[4]}},
                    [V] = {n[5], spec->dtype, 4, {n[0], n[2], n[3], n[5]}},
                    [COS] = {n[6], spec->table_dtype, 2, {TABLE_ROWS, n[6] / 2}},
                    [SIN] = {n[6], spec->table_dtype, 2, {TABLE_ROWS, n[6] / 2}},
                    [POSITIONS] = {spec->has_positions, FM_I32, 2, {n[0], n[3]}},
                    [PAGES] = {spec->table_width, FM_I32, 2, {sequences, spec->table_width}},
                    [ARRAYS] = {true, FM_I32, 1, {2 * sizeof(extent_spec) / sizeof(int32_t)}},
                    [K_CACHE] = {true, stored, 4, {cache[0], n[2], cache[1], n[4]}},
                    [K_SCALE] = {rank, FM_F32, rank, {first, n[2], cache[1]}},
                    [V_SCALE] = {rank, FM_F32, rank, {first, n[2], cache[1]}},
                    [V_CACHE] = {n[5], stored, 4, {cache[0], n[2], cache[1], n[5]}},
                    [Q_OUT] = {n[1] && !spec->in_place, spec->dtype, 4, {n[0], n[1], n[3], n[4]}}};
  for (int i = 0; i < TENSORS; i++) {
    if (!all[i].is_present) continue;
    assert_true(array_create("a tensor", all[i].dtype, all[i].rank, all[i].sizes, &host[i]));
    float spread = (i == K || i == V) && spec->spread != 0 ? spec->spread : 0.5F;
    if (all[i].dtype != FM_I32) fill_normal(&(uint64_t){(uint64_t)i}, spread, &host[i]);
  }
  /* Pages go backwards and may run out of the pool, and positions may pass the tables. */
  for (int64_t i = 0; i < sequences * spec->table_width; i++)
    array_store(&host[PAGES], (size_t)i, (long double)(cache[0] - i));
  for (size_t i = 0; spec->has_positions && i < array_count(&host[POSITIONS]); i++)
    array_store(&host[POSITIONS], i, (long double)(i * 7 % 47) - 3);
  memcpy(host[ARRAYS].data, (extent_spec[]){spec->queries, spec->keys}, 2 * sizeof(extent_spec));
}

static fm_extent extent_of(const extent_spec *given, const extent_spec *placed) {
  static const int32_t zeros[MOST_SEQUENCES + 1];
#define IF_GIVEN(array) \
  .array = memcmp(given->array, zeros, sizeof zeros) != 0 ? placed->array : NULL
  return (fm_extent){IF_GIVEN(starts), IF_GIVEN(lengths), IF_GIVEN(positions),
                     .max_length = given->max_length, .position = given->position};
}

static void append(const append_case *spec, const fm_tensor *at, fm_backend backend) {
  const extent_spec *arrays = at[ARRAYS].data;
  fm_append_desc desc = {sizeof desc,
                         at[K],
                         at[V],
                         at[K_CACHE],
                         at[V_CACHE],
                         at[PAGES],
                         extent_of(&spec->queries, arrays),
                         extent_of(&spec->keys, arrays + 1),
                         spec->sequence_count,
                         spec->flags,
                         at[COS],
                         at[SIN],
                         at[Q],
                         at[Q_OUT],
                         at[POSITIONS],
                         spec->rotary_start,
                         .backend = (int32_t)backend,
                         .k_scale = at[K_SCALE],
                         .v_scale = at[V_SCALE]};
  EXPECT_OK(fm_append(&desc));
}

static float element(const fm_tensor *array, size_t index) {
  if (array->dtype == FM_I8) return ((const int8_t *)array->data)[index];
  float value = 0;
  EXPECT_OK(fm_floats_widen((char *)array->data + index * fm_dtype_size(array->dtype), 1,
                            array->dtype, &value));
  return value;
}

/* A rotated value is rounded twice on the device, so it may be the reference's neighbour. */
static void expect_same(const fm_tensor *got, const fm_tensor *wanted, bool is_rotated) {
  if (!is_rotated) assert_memory_equal(got->data, wanted->data, array_bytes(got));
  static const float steps[] = {
      [FM_BF16] = 0x1p-7F, [FM_F16] = 0x1p-10F, [FM_F32] = 0x1p-23F, [FM_E4M3] = 0x1p-3F};
  size_t neighbours = 0;
  for (size_t i = 0; is_rotated && i < array_count(got); i++) {
    float a = element(got, i), b = element(wanted, i);
    neighbours += a != b;
    if (!(fabsf(a - b) <= (got->dtype == FM_I8 ? 1 : steps[got->dtype] * fabsf(b) + 0x1p-22F)))
      fail_msg("element %zu is %g, not %g", i, a, b);
  }
  if (fm_dtype_size(got->dtype) == 1) assert_true(neighbours <= array_count(got) / 1000);
}

static void run_case(void **state) {
  const append_case *spec = *state;
  fm_device_info device = {.struct_size = sizeof device};
  fm_status found = fm_device_get_info(&device);
  const char *required = getenv("FLASHMOD_REQUIRE_GPU");
  if (required && *required) EXPECT_OK(found);
  if (found != FM_OK || (spec->dtype == FM_BF16 && device.arch < 80)) skip();
  fm_tensor got[TENSORS] = {0}, wanted[TENSORS] = {0}, views[TENSORS] = {0};
  buffer buffers[TENSORS];
  seed(spec, got);
  seed(spec, wanted);
  for (int i = 0; i < TENSORS; i++) {
    if (!got[i].rank) continue;
    arrangement layout = i == K_CACHE || i == V_CACHE ? spec->cache_layout : spec->layout;
    assert_true(
        buffer_create(&got[i], got[i].rank == 4 ? layout : (arrangement){0}, true, &buffers[i]));
    buffer_write(&buffers[i]);
    views[i] = buffers[i].view;
  }
  append(spec, wanted, FM_BACKEND_CPU);
  assert_memory_not_equal(wanted[K_CACHE].data, got[K_CACHE].data, array_bytes(&got[K_CACHE]));
  append(spec, views, FM_BACKEND_GPU);
  EXPECT_OK(fm_device_synchronize());
  for (int i = 0; i < TENSORS; i++) {
    if (!got[i].rank) continue;
    buffer_read(&buffers[i], INPUT_POISON, "a tensor");
    expect_same(
        &got[i], &wanted[i],
        spec->sizes[6] && (i == K_CACHE || i == K_SCALE || i == (spec->in_place ? Q : Q_OUT)));
    buffer_free(&buffers[i]);
    free(got[i].data);
    free(wanted[i].data);
  }
}

int main(void) {
  struct CMUnitTest tests[sizeof CASES / sizeof *CASES];
  for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
    tests[i] = (struct CMUnitTest){CASES[i].name, run_case, .initial_state = (void *)&CASES[i]};
  }
  return cmocka_run_group_tests_name("append", tests, NULL, NULL);
}
