/* Extents, pages, dropout and merges on the CPU, each against plain calls that mean the same. */
#include <math.h>
#include <stdio.h>

#include "templates/mod/dropout_bits.h"
#include "tests/support/host_call.h"

#define USES_EVERYTHING \
  MASK("kv <= q + 1") SCORE("s + (q - kv) / KV_LEN + kv / Q_LEN") SINK("0.1 * q")

enum { SEQUENCES = 4 };

/* Rows of one tensor's batch element. */
typedef struct place {
  int b, first, count;
} place;

static fm_tensor rows_of(fm_tensor tensor, place at) {
  return host_slice(tensor, at.b, at.first, at.count);
}

static void train(const char *source, fm_call call, const fm_gradients *gradients) {
  assert_ok(host_attend(source, &call));
  call.gradients = gradients;
  assert_ok(host_attend(source, &call));
}

static void expect_as_if_alone(const fm_call *call, const fm_gradients *gradients, place queries,
                               place keys) {
  fm_call alone = host_call((api_shape){1, 2, 1, queries.count, keys.count, 3});
  fm_gradients its = host_gradients(&alone);
  alone.q = rows_of(call->q, queries);
  alone.k = rows_of(call->k, keys);
  alone.v = rows_of(call->v, keys);
  its.dout = rows_of(gradients->dout, queries);
  its.dlse = rows_of(gradients->dlse, queries);
  train(USES_EVERYTHING, alone, &its);
  host_expect_same(rows_of(call->out, queries), alone.out, 0);
  host_expect_same(rows_of(call->lse, queries), alone.lse, 0);
  host_expect_same(rows_of(gradients->dq, queries), its.dq, 0);
  host_expect_same(rows_of(gradients->dk, keys), its.dk, 0);
  host_expect_same(rows_of(gradients->dv, keys), its.dv, 0);
}

static void expect_all(fm_tensor tensor, place at, float value) {
  fm_tensor rows = rows_of(tensor, at), wanted = host_floats(rows.rank, rows.sizes);
  host_fill(&wanted, value);
  host_expect_same(rows, wanted, 0);
}

static void fill_rows(fm_tensor tensor, place at, float value) {
  fm_tensor rows = rows_of(tensor, at);
  host_fill(&rows, value);
}

static void packed_sequences_are_as_if_alone(void **state) {
  (void)state;
  const int32_t q_starts[] = {1, 71, 71, 74, 76}, kv_starts[] = {0, 40, 45, 45, 110};
  fm_call call = host_call((api_shape){1, 2, 1, 80, 112, 3});
  fm_gradients gradients = host_gradients(&call);
  call.sequence_count = SEQUENCES;
  call.queries.starts = q_starts;
  call.keys.starts = kv_starts;
  host_fill(&call.out, 7);
  train(USES_EVERYTHING, call, &gradients);
  for (int b = 0; b < SEQUENCES; b++) {
    expect_as_if_alone(&call, &gradients, (place){0, q_starts[b], q_starts[b + 1] - q_starts[b]},
                       (place){0, kv_starts[b], kv_starts[b + 1] - kv_starts[b]});
  }
  expect_all(call.out, (place){0, 0, 1}, 7);
  expect_all(call.out, (place){0, 76, 4}, 7);
  expect_all(gradients.dk, (place){0, 110, 2}, 0);

  call.queries = (fm_extent){.starts = (int32_t[]){-5, 3, 2, 70, INT32_MAX}, .max_length = 6};
  call.keys.starts = (int32_t[]){0, 9, 9, 100, 500};
  train(USES_EVERYTHING, call, &gradients);
  expect_as_if_alone(&call, &gradients, (place){0, 70, 6}, (place){0, 100, 12});
}

static void padding_never_reaches_a_result(void **state) {
  (void)state;
  const int q_lengths[] = {5, 0, 9, 9}, kv_lengths[] = {4, 3, 0, 8};
  fm_call call = host_call((api_shape){SEQUENCES, 2, 1, 9, 8, 3});
  fm_gradients gradients = host_gradients(&call);
  call.queries.lengths = (int32_t[]){5, -1, 9, 100};
  call.keys.lengths = (int32_t[]){4, 3, 0, INT32_MAX};
  for (int b = 0; b < SEQUENCES; b++) {
    place queries = {b, q_lengths[b], 9 - q_lengths[b]},
          keys = {b, kv_lengths[b], 8 - kv_lengths[b]};
    fill_rows(call.q, queries, NAN);
    fill_rows(gradients.dout, queries, NAN);
    fill_rows(call.k, keys, NAN);
    fill_rows(call.v, keys, NAN);
    train(USES_EVERYTHING, call, &gradients);
    expect_as_if_alone(&call, &gradients, (place){b, 0, queries.first}, (place){b, 0, keys.first});
    expect_all(call.out, queries, 0);
    expect_all(call.lse, queries, -INFINITY);
    expect_all(gradients.dq, queries, 0);
    expect_all(gradients.dk, keys, 0);
    expect_all(gradients.dv, keys, 0);
  }
}

static void pages_read_as_contiguous_keys(void **state) {
  (void)state;
  int32_t pages[2][4] = {{4, 0, -1, 2}, {6, 3, 1, 5}};
  fm_call plain = host_call((api_shape){2, 2, 2, 2, 12, 3}), paged = plain;
  paged.k = FLOATS(6, 2, 3, 3);
  paged.v = FLOATS(6, 2, 3, 3);
  paged.out = FLOATS(2, 2, 2, 3);
  paged.page_table = fm_tensor_contiguous(pages, FM_I32, 2, (int64_t[]){2, 4});
  paged.keys.lengths = plain.keys.lengths = (int32_t[]){11, 7};
  paged.flags = plain.flags = FM_CALL_QUERIES_AT_END;
  for (int i = 0; i < 2 * 2 * 12 * 3; i++) {
    int b = i / 72, h = i / 36 % 2, kv = i / 3 % 12, d = i % 3, page = pages[b][kv / 3];
    bool inside = page >= 0 && page < 6;
    *host_at(&plain.k, b, h, kv, d) = inside ? *host_at(&paged.k, page, h, kv % 3, d) : 0;
    *host_at(&plain.v, b, h, kv, d) = inside ? *host_at(&paged.v, page, h, kv % 3, d) : 0;
  }
  fill_rows(paged.v, (place){5, 0, 3}, NAN);
  assert_ok(host_attend(USES_EVERYTHING, &plain));
  assert_ok(host_attend(USES_EVERYTHING, &paged));
  host_expect_same(paged.out, plain.out, 0);
}

/* With no key kept, the lse is the sink. */
static void expect_seen(fm_call call, const char *what, float value) {
  char source[128];
  snprintf(source, sizeof source, MASK("False") SINK("%s"), what);
  assert_ok(host_attend(source, &call));
  assert_close(*host_at(&call.lse, 1, 0, 0, 0), value, 0);
}

static void the_mod_sees_global_positions(void **state) {
  (void)state;
  fm_call call = host_call((api_shape){2, 1, 1, 3, 10, 1});
  call.queries = (fm_extent){.positions = (int32_t[]){0, 20}, .position = 100};
  call.keys = (fm_extent){.lengths = (int32_t[]){0, 7}, .position = 1000};
  expect_seen(call, "q", 120);
  expect_seen(call, "Q_LEN", 123);
  expect_seen(call, "KV_LEN", 1007);
  call.flags = FM_CALL_QUERIES_AT_END;
  expect_seen(call, "q", 1124);
  call.keys = (fm_extent){.lengths = (int32_t[]){0, 2}, .global_length = 50};
  expect_seen(call, "q", 120);
  expect_seen(call, "KV_LEN", 50);
  call.keys.global_lengths = (int32_t[]){0, 60};
  expect_seen(call, "KV_LEN", 60);
}

static void decoding_and_merging_equal_prefill(void **state) {
  (void)state;
  const char *source = MASK("kv <= q") SCORE("s + (kv - q) / KV_LEN") SINK("0.1 * q");
  fm_call whole = host_call((api_shape){1, 2, 1, 9, 9, 3});
  whole.dropout = (fm_dropout){.probability = 0.3, .seed = 5};
  assert_ok(host_attend(source, &whole));
  for (int q = 0; q < 9; q++) {
    fm_tensor outs[] = {FLOATS(1, 2, 1, 3), FLOATS(1, 2, 1, 3)},
              lses[] = {FLOATS(1, 2, 1), FLOATS(1, 2, 1)};
    for (int part = 0; part < 2; part++) {
      fm_call step = whole;
      step.q = host_slice(whole.q, 0, q, 1);
      step.k = host_slice(whole.k, 0, part ? 4 : 0, part ? 5 : 4);
      step.v = host_slice(whole.v, 0, part ? 4 : 0, part ? 5 : 4);
      step.out = outs[part];
      step.lse = lses[part];
      step.queries.position = q;
      step.keys = (fm_extent){.position = part ? 4 : 0, .global_length = 9};
      step.flags = part ? FM_CALL_NO_SINK : 0;
      assert_ok(host_attend(source, &step));
    }
    if (q < 4) host_fill(&outs[1], NAN);
    fm_merge_desc desc = {sizeof desc, outs, lses, 2, outs[1], lses[0], .backend = FM_BACKEND_CPU};
    assert_ok(fm_merge(&desc));
    host_expect_same(desc.out, host_slice(whole.out, 0, q, 1), 1e-6);
    host_expect_same(desc.lse, host_slice(whole.lse, 0, q, 1), 1e-6);
  }
}

static void a_range_of_keys_gets_its_gradients_from_the_whole_lse(void **state) {
  (void)state;
  fm_call call = host_call((api_shape){1, 2, 1, 9, 9, 3});
  fm_gradients whole = host_gradients(&call), part = whole;
  train(USES_EVERYTHING, call, &whole);
  call.k = host_slice(call.k, 0, 4, 5);
  call.v = host_slice(call.v, 0, 4, 5);
  call.keys.position = 4;
  call.gradients = &part;
  part.dk = FLOATS(1, 1, 5, 3);
  part.dv = FLOATS(1, 1, 5, 3);
  assert_ok(host_attend(USES_EVERYTHING, &call));
  host_expect_same(part.dk, host_slice(whole.dk, 0, 4, 5), 0);
  host_expect_same(part.dv, host_slice(whole.dv, 0, 4, 5), 0);
}

/* With equal scores and V the identity, out is the pattern. */
static void dropout_follows_the_shared_generator(void **state) {
  (void)state;
  enum { SIDE = 16 };
  fm_call call = host_call((api_shape){2, 2, 1, SIDE, SIDE, SIDE});
  host_fill(&call.v, 0);
  for (int i = 0; i < 2 * SIDE; i++) *host_at(&call.v, i / SIDE, 0, i % SIDE, i % SIDE) = 1;
  call.dropout = (fm_dropout){0.25, 1, 2, &(uint64_t){10}, &(uint64_t){20}};
  call.keys.position = 7;
  assert_ok(host_attend(SCORE("0"), &call));
  for (int i = 0; i < 4 * SIDE * SIDE; i++) {
    int b = i / SIDE / SIDE / 2, h = i / SIDE / SIDE % 2, q = i / SIDE % SIDE, kv = i % SIDE;
    fm_dropout_head head = fm_dropout_head_of(fm_dropout_stream(11, 22), b, h);
    bool kept = fm_dropout_keeps(fm_dropout_word(head.queries, q),
                                 fm_dropout_word(head.keys, kv + 7), fm_dropout_threshold(0.25));
    assert_close(*host_at(&call.out, b, h, q, kv), kept / 0.75 / SIDE, 1e-8);
    assert_close(*host_at(&call.lse, b, h, q, 0), log(SIDE), 1e-6);
  }
  call.dropout.probability = 1;
  assert_ok(host_attend("", &call));
  expect_all(call.out, (place){1, 0, SIDE}, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      HOST_TEST(packed_sequences_are_as_if_alone),
      HOST_TEST(padding_never_reaches_a_result),
      HOST_TEST(pages_read_as_contiguous_keys),
      HOST_TEST(the_mod_sees_global_positions),
      HOST_TEST(decoding_and_merging_equal_prefill),
      HOST_TEST(a_range_of_keys_gets_its_gradients_from_the_whole_lse),
      HOST_TEST(dropout_follows_the_shared_generator),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
