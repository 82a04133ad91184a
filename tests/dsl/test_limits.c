/* Files that are large are taken, and files past a limit are refused by name. */
#include "dsl/limits.h"
#include "tests/dsl/dsl_test.h"

#define SCORE "def score_mod(s, b, h, q, kv): return "

/* `limit` is part of the message, or NULL if the file is valid. Frees the text. */
static void expect(fm_text *text, const char *limit) {
  fm_program program;
  fm_fault fault;
  fm_status status = try_parse(text->bytes, NULL, &program, &fault);
  if (status != FM_OK && !(limit && strstr(fault.message, limit))) fail_msg("%s", fault.message);
  assert_int_equal(status, limit ? FM_ERROR_LIMIT : FM_OK);
  fm_program_free(&program);
  fm_text_free(text);
}

static void expect_wrapped(const char *before, const char *after, int count, const char *limit) {
  fm_text text = {0};
  fm_text_add(&text, SCORE);
  for (int i = 0; i < count; i++) fm_text_add(&text, before);
  fm_text_add(&text, "s");
  for (int i = 0; i < count; i++) fm_text_add(&text, after);
  expect(&text, limit);
}

static void long_expressions(void **state) {
  (void)state;
  expect_wrapped("", " + s", 10000, NULL);
  expect_wrapped("", " + s", 100000, "more than 16384 operations");
  expect_wrapped("", "+s", 300000, "more than 262144 values");
  expect_wrapped("", " ", FM_MAX_SOURCE_BYTES, "the limit is 1048576");
  expect_wrapped("", "s", FM_MAX_NAME_BYTES, "limit of 200 bytes");
}

static void deep_expressions(void **state) {
  (void)state;
  expect_wrapped("max(1, 2 + ", ")", FM_MAX_BRACKETS, NULL);
  expect_wrapped("(", "", 100000, "brackets nest deeper than the limit of 200");
  expect_wrapped("-", "", FM_MAX_NESTING - 1, NULL);
  expect_wrapped("-", "", FM_MAX_NESTING, "limit of 500");
  expect_wrapped("-", "", 100000, "limit of 500");
  expect_wrapped("s ** ", "", 100000, "limit of 500");
  expect_wrapped("s if q < 1 else ", "", 50000, "limit of 500");
  expect_wrapped("", ".abs()", 100000, "limit of 500");
  expect_wrapped("sum(", " for i in range(256))", 4, "the limit");
}

static void expect_helpers(int levels, bool doubling, bool called, const char *limit) {
  fm_text text = {0};
  fm_text_add(&text, "def f0(x): return x\n");
  for (int i = 0; i < levels; i++) {
    fm_text_format(&text, "def f%d(x): return f%d(x)", i + 1, i);
    if (doubling) fm_text_format(&text, " + f%d(x)", i);
    fm_text_add(&text, "\n");
  }
  if (called) fm_text_format(&text, SCORE "f%d(s)", levels);
  expect(&text, limit);
}

static void helpers_that_call_helpers(void **state) {
  (void)state;
  expect_helpers(400, false, true, NULL);
  expect_helpers(10000, false, true, "limit of 500");
  expect_helpers(12, true, true, NULL);
  expect_helpers(60, true, true, "more than 2097152 steps");
  expect_helpers(60, true, false, NULL);
}

static void expect_declarations(const char *type, int count, const char *limit) {
  fm_text text = {0};
  for (int i = 0; i < count; i++) fm_text_format(&text, "x%d: %s\n", i, type);
  expect(&text, limit);
}

static void many_declarations(void **state) {
  (void)state;
  expect_declarations("int", 384, NULL);
  expect_declarations("int", 385, "limit of 384 words");
  expect_declarations("f32[_]", 128, NULL);
  expect_declarations("f32[_]", 129, "limit of 384 words");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(long_expressions),
      cmocka_unit_test(deep_expressions),
      cmocka_unit_test(helpers_that_call_helpers),
      cmocka_unit_test(many_declarations),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
