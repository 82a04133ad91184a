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

static void an_ordinary_file_gets_no_warning(void **state) {
  (void)state;
  const char *sources[] = {
      "def _mask_mod(b, h, q, kv): return True",
      "_t: f32[H]\nROWS, COLUMNS = 8, 8\ndef sink_mod(b, h, q): _x = 1; return COLUMNS",
      "def mask_mod(a, b, c, d): return c >= d",
      "def mask_mod(i, j, k, l): return k >= l",
      "def mask_mod(_, _h, q_idx, k_idx): return q_idx >= k_idx",
      "def score_mod(x, batch, head, token_q, token_kv): return x",
      "def at(q): return q // 8, q % 8\ndef sink_mod(b, h, q): y, x = at(q); return y",
      "def f(b, h, q, kv): return q >= kv\ndef mask_mod(b, h, q, kv): return f(b, h, kv, q)",
      "def f(a, b): return a > b\ndef mask_mod(b, h, q, kv): return f(b, q)",
      "N = 0\nt: f32[4]\ndef f(i): return t[i]\ndef sink_mod(b, h, q): return f(h) if N > 0 else 0",
      "t: f32[4]\ndef sink_mod(b, h, q): w = 2; return sum(w * t[i] for i in range(0))",
      "n: int\nm: int = n\ndef sink_mod(b, h, q): x = m; x += 1; return x",
      "n: int\ndef f(x): return x + n\ndef _g(x): return f(x)"};
  for (int i = 0; i < COUNT(sources); i++) {
    fm_program program = parse(sources[i]);
    if (program.warning) fail_msg("%s", program.warning);
    fm_program_free(&program);
  }
}

static void warnings_are_bounded(void **state) {
  (void)state;
  fm_text source = {0};
  for (int i = 0; i < 30000; i++) fm_text_format(&source, "def f%d(): return 0\n", i);
  fm_program program = parse(source.bytes);
  assert_non_null(strstr(program.warning, "'f99'"));
  assert_null(strstr(program.warning, "'f100'"));
  assert_non_null(strstr(program.warning, "only 100 warnings"));
  fm_program_free(&program);
  fm_text_free(&source);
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
      cmocka_unit_test(an_ordinary_file_gets_no_warning),
      cmocka_unit_test(warnings_are_bounded),
      cmocka_unit_test(a_bit_operation_that_is_meant_gets_no_warning),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
