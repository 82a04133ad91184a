/* Runs diagnostics.txt, and checks the diagnostics that a text file cannot hold. */
#include "tests/dsl/dsl_test.h"

/* Ends the string at the separator, and gives what follows it, or NULL. */
static char *split(char *text, const char *separator) {
  char *found = text ? strstr(text, separator) : NULL;
  if (!found) return NULL;
  *found = '\0';
  return found + strlen(separator);
}

static bool gets_its_report(char *title) {
  char *source = split(title, "\n");
  const char *define = NULL;
  if (source && strncmp(source, "-D ", 3) == 0) {
    define = source + 3;
    source = split(source, "\n");
  }
  const char *expected = split(source, "\n---\n");
  fm_program program;
  fm_fault fault;
  const char *report = NULL;
  if (try_parse(source, define, &program, &fault) == FM_OK) {
    report = program.warning ? program.warning : "nothing";
  } else {
    report = fault.line ? fault.report : fault.message;
  }
  bool same = expected && strcmp(report, expected) == 0;
  if (!same) print_error("%s: expected\n%s\nbut got\n%s\n", title, expected, report);
  fm_program_free(&program);
  return same;
}

static void each_case_gets_its_report(void **state) {
  (void)state;
  fm_text text = read_text("tests/dsl/diagnostics.txt");
  fm_text_add(&text, "\n=== "); /* ends the last case as the others end */
  int cases = 0;
  int passed = 0;
  for (char *next = split(text.bytes, "\n\n=== "); next && *next; cases++) {
    char *title = next;
    next = split(title, "\n\n=== ");
    passed += gets_its_report(title);
  }
  assert_true(cases > 0);
  assert_int_equal(passed, cases);
  fm_text_free(&text);
}

static void expect_fault(const char *bytes, size_t size, int line, int column,
                         const char *message) {
  fm_program program;
  fm_fault fault;
  fm_mod_desc desc = {sizeof desc, bytes, size, .file_name = "t.mod"};
  assert_int_equal(fm_program_parse(&desc, &program, &fault), FM_ERROR_SOURCE);
  assert_string_equal(fault.message, message);
  assert_int_equal(fault.line, line);
  assert_int_equal(fault.column, column);
}

static void places_count_characters_and_any_line_end(void **state) {
  (void)state;
  expect_fault("\xef\xbb\xbfN = oops", 0, 1, 5, "unknown name 'oops'");
  expect_fault("# one\r\n# two\r\u03b1 = oops\r\n", 0, 3, 5, "unknown name 'oops'");
}

static void bytes_that_are_not_text_are_named(void **state) {
  (void)state;
  expect_fault("N\0 \0", 4, 1, 2, "the source holds a NUL byte; save it as UTF-8 text");
  expect_fault("N = \xe9", 0, 1, 5, "unexpected byte 0xE9; save the file as UTF-8 text");
  expect_fault("N = \x1b[1m", 0, 1, 5,
               "unexpected control character 0x1B, such as starts a terminal's colour code; "
               "remove it");
  expect_fault("\xff\xfeN", 0, 0, 0, "t.mod: the UTF-16 text is cut short; save it as UTF-8");
}

static void a_def_set_aside_gets_no_warning(void **state) {
  (void)state;
  const char *sources[] = {"def _mask_mod(b, h, q, kv): return True",
                           "def causal(b, h, q, kv): return True\ndef sink_mod(b, h, q): return 0"};
  for (int i = 0; i < COUNT(sources); i++) {
    fm_program program = parse(sources[i]);
    assert_null(program.warning);
    fm_program_free(&program);
  }
}

static void a_bit_operation_that_is_meant_gets_no_warning(void **state) {
  (void)state;
  const char *masks[] = {
      "(q >= kv) & (q - kv < 8)", "q & 1 == 0",           "q & 3 == kv & 3",
      "0 < (kv & 7) < 4",         "0 < (kv & 7) + 1 < 4", "0 < ((kv & 7)) < 4",
      "q >= (kv & (h > 0))",      "0 <= q - kv < 8",      "(q < 4) & (kv < 4) == (h > 0)"};
  for (int i = 0; i < COUNT(masks); i++) {
    char source[128];
    (void)snprintf(source, sizeof source, "def mask_mod(b, h, q, kv): return %s", masks[i]);
    fm_program program = parse(source);
    assert_null(program.warning);
    fm_program_free(&program);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_case_gets_its_report),
      cmocka_unit_test(places_count_characters_and_any_line_end),
      cmocka_unit_test(bytes_that_are_not_text_are_named),
      cmocka_unit_test(a_def_set_aside_gets_no_warning),
      cmocka_unit_test(a_bit_operation_that_is_meant_gets_no_warning),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
