/* The arena, text, hashes, dtypes and spelling hints. */
#include <stdalign.h>
#include <string.h>

#include "base/arena.h"
#include "base/hash.h"
#include "base/spelling.h"
#include "base/text.h"
#include "tests/support/api.h"

static void arena_memory_is_zeroed_aligned_and_apart(void **state) {
  (void)state;
  fm_arena arena = {0};
  for (size_t size = 1; size < 100000; size = 3 * size + 1) {
    unsigned char *bytes = FM_ARENA_NEW(&arena, unsigned char, size);
    assert_int_equal((uintptr_t)bytes % alignof(max_align_t), 0);
    for (size_t i = 0; i < size; i++) assert_int_equal(bytes[i], 0);
    memset(bytes, 1, size);
  }
  assert_null(FM_ARENA_NEW(&arena, uint64_t, SIZE_MAX / 4));
  assert_string_equal(fm_arena_string(&arena, "abc", 2), "ab");
  fm_arena_free(&arena);
}

static void text_grows_and_stays_failed(void **state) {
  (void)state;
  fm_text text = {0};
  assert_string_equal(fm_text_string(&text), "");
  for (int i = 0; i < 1000; i++) fm_text_format(&text, "%03d", i);
  assert_int_equal(text.size, 3000);
  assert_string_equal(text.bytes + 2994, "998999");
  text.failed = true;
  fm_text_add(&text, "more");
  assert_int_equal(text.size, 3000);
  fm_text_free(&text);
}

static fm_hash hash_of(const char *first, const char *second) {
  fm_hash hash = {0};
  fm_hash_add_string(&hash, first);
  fm_hash_add_string(&hash, second);
  return hash;
}

static void hashes_see_order_and_boundaries(void **state) {
  (void)state;
  assert_true(fm_hash_equal(hash_of("ab", "c"), hash_of("ab", "c")));
  assert_false(fm_hash_equal(hash_of("ab", "c"), hash_of("a", "bc")));
  assert_false(fm_hash_equal(hash_of("ab", "c"), hash_of("c", "ab")));
}

static void unknown_dtypes_have_no_size_or_name(void **state) {
  (void)state;
  assert_int_equal(fm_dtype_size(FM_I64), 8);
  assert_string_equal(fm_dtype_name(FM_BF16), "bf16");
  const int unknown[] = {-1, 0, FM_E5M2 + 1};
  for (size_t i = 0; i < COUNT_OF(unknown); i++) {
    assert_int_equal(fm_dtype_size((fm_dtype)unknown[i]), 0);
    assert_null(fm_dtype_name((fm_dtype)unknown[i]));
  }
}

static const char *guess(const char *typed) {
  static const char *const names[] = {"windows", "window", "CAP"};
  fm_spelling spelling = {.typed = typed};
  for (size_t i = 0; i < COUNT_OF(names); i++) fm_spelling_offer(&spelling, names[i]);
  return spelling.best;
}

static void only_the_nearest_close_name_is_suggested(void **state) {
  (void)state;
  assert_string_equal(guess("widnow"), "window");
  assert_string_equal(guess("cap"), "CAP");
  assert_null(guess("lengths"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(arena_memory_is_zeroed_aligned_and_apart),
      cmocka_unit_test(text_grows_and_stays_failed),
      cmocka_unit_test(hashes_see_order_and_boundaries),
      cmocka_unit_test(unknown_dtypes_have_no_size_or_name),
      cmocka_unit_test(only_the_nearest_close_name_is_suggested),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
