/* Files that are large are taken, and files past a limit are refused by name: on a small stack,
 * and within a bound on memory. */
#include <string.h>
#include <sys/resource.h>

#include "base/stack.h"
#include "base/text.h"
#include "dsl/ir/limits.h"
#include "tests/support/api.h"

#define SCORE "def score_mod(s, b, h, q, kv): return "

enum { HOST_STACK_BYTES = 128 * 1024, MOST_KILOBYTES = 256 * 1024 };

typedef struct trial {
  fm_text source;
  const char *define; /* or NULL */
  bool learns;        /* the backward kernel is wanted, with a gradient for the tensor t */
  fm_text message;
} trial;

static fm_status parse_and_emit(void *user) {
  trial *self = user;
  fm_mod_desc desc = {sizeof desc, self->source.bytes, .defines = &self->define,
                      .define_count = self->define != NULL};
  fm_kernel_desc kernel = {sizeof kernel, .arch = 90, .dtype = FM_BF16, .head_dim = 64};
  if (self->learns) {
    static const char *const learned = "t";
    kernel.features = FM_FEATURE_BACKWARD;
    kernel.learned = &learned;
    kernel.learned_count = 1;
  }
  fm_mod *mod = NULL;
  void *code = NULL;
  size_t size = 0;
  fm_status status = fm_mod_parse(&desc, &mod);
  if (status == FM_OK) status = fm_emit(mod, &kernel, FM_FORMAT_CUDA, &code, &size);
  fm_text_add(&self->message, fm_last_error()->message);
  fm_free(code);
  fm_mod_free(mod);
  return status;
}

/* `limit` is part of the message, or NULL if the file is valid. Empties the trial. */
static void expect(trial *self, const char *limit) {
  fm_status status = fm_run_with_stack(HOST_STACK_BYTES, parse_and_emit, self);
  const char *message = fm_text_string(&self->message);
  if (status != FM_OK && !(limit && strstr(message, limit))) fail_msg("%s", message);
  assert_int_equal(status, limit ? FM_ERROR_LIMIT : FM_OK);
  fm_text_free(&self->source);
  fm_text_free(&self->message);
#ifndef __SANITIZE_ADDRESS__ /* which holds on to freed memory */
  struct rusage usage;
  assert_int_equal(getrusage(RUSAGE_SELF, &usage), 0);
  assert_in_range(usage.ru_maxrss, 1, MOST_KILOBYTES);
#endif
}

static void repeat(fm_text *text, const char *piece, int count) {
  for (int i = 0; i < count; i++) fm_text_add(text, piece);
}

static void expect_wrapped(const char *before, const char *after, int count, const char *limit) {
  trial self = {0};
  fm_text_add(&self.source, "t: i32[_]\n" SCORE);
  repeat(&self.source, before, count);
  fm_text_add(&self.source, "q");
  repeat(&self.source, after, count);
  expect(&self, limit);
}

static void long_expressions(void **state) {
  (void)state;
  expect_wrapped("", " + s", 10000, NULL);
  expect_wrapped("", " + s", 100000, "more than 16384 operations");
  expect_wrapped("", "+s", 300000, "more than 262144 values");
  expect_wrapped("", " ", FM_MAX_SOURCE_BYTES, "the limit is 1048576");
  expect_wrapped("", "s", FM_MAX_NAME_BYTES, "limit of 200 bytes");
  expect_wrapped("", " + 3 ** 0x7fffffffffffffff", 20000, "more than 1048576 steps");
}

static void deep_expressions(void **state) {
  (void)state;
  expect_wrapped("max(1, 2 + ", ")", FM_MAX_BRACKETS, NULL);
  expect_wrapped("t[1 + ", "]", FM_MAX_BRACKETS, NULL);
  expect_wrapped("(", "", 100000, "brackets nest deeper than the limit of 200");
  expect_wrapped("-", "", FM_MAX_NESTING - 1, NULL);
  expect_wrapped("-", "", FM_MAX_NESTING, "limit of 500");
  expect_wrapped("-", "", 100000, "limit of 500");
  expect_wrapped("s ** ", "", 100000, "limit of 500");
  expect_wrapped("s if q < 1 else ", "", 50000, "limit of 500");
  expect_wrapped("", ".abs()", 100000, "limit of 500");
  expect_wrapped("", ".clamp(0)", 100000, "limit of 500");
  expect_wrapped("", "[0]", 100000, "limit of 500");
  expect_wrapped("sum(", " for i in range(256))", 4, NULL);
  expect_wrapped("sum(", " for i in range(8))", 7, "more than 1048576 steps");
  expect_wrapped("sum(", " for i in range(H))", FM_MAX_LOOP_DEPTH + 1,
                 "nest deeper than the limit of 8");
  expect_wrapped("", " + sum(q * i for i in range(4096))", 300, NULL);
}

static void expect_helpers(int levels, bool doubling, bool called, const char *limit) {
  trial self = {0};
  fm_text_add(&self.source, "def f0(x): return x\n");
  for (int i = 0; i < levels; i++) {
    fm_text_format(&self.source, "def f%d(x): return f%d(x)", i + 1, i);
    if (doubling) fm_text_format(&self.source, " + f%d(x)", i);
    fm_text_add(&self.source, "\n");
  }
  if (called) fm_text_format(&self.source, SCORE "f%d(s)", levels);
  expect(&self, limit);
}

static void helpers_that_call_helpers(void **state) {
  (void)state;
  expect_helpers(400, false, true, NULL);
  expect_helpers(10000, false, true, "limit of 500");
  expect_helpers(12, true, true, NULL);
  expect_helpers(60, true, true, "more than 1048576 steps");
  expect_helpers(60, true, false, NULL);
}

static void expect_declarations(const char *type, int count, const char *limit) {
  trial self = {0};
  for (int i = 0; i < count; i++) fm_text_format(&self.source, "x%d: %s\n", i, type);
  expect(&self, limit);
}

static void many_declarations(void **state) {
  (void)state;
  expect_declarations("int", 384, NULL);
  expect_declarations("int", 385, "limit of 384 words");
  expect_declarations("f32[_]", 128, NULL);
  expect_declarations("f32[_]", 129, "limit of 384 words");
}

static void defines_count_as_source(void **state) {
  (void)state;
  for (int excess = 0; excess <= 1; excess++) {
    trial self = {.define = "N=2"};
    fm_text_format(&self.source, "N=1%*s", FM_MAX_SOURCE_BYTES - 6 + excess, "");
    expect(&self, excess ? "1048577 bytes with its defines" : NULL);
  }
}

/* The densest syntax tree, and then the steps that each take the most memory. */
static void the_hungriest_file(void **state) {
  (void)state;
  trial self = {0};
  fm_text_add(&self.source, "t: f32[_, _, _, _, _]\nat = 0, 0, 0, 0\n" SCORE
                            "sum(sum(f() for i in range(256)) for j in range(256))\n"
                            "def f(): rows = ");
  repeat(&self.source, "t[at],", 100);
  fm_text_add(&self.source, "; return 0\ndef _unused(a): return a");
  repeat(&self.source, "|a^a&a+a*a", (FM_MAX_SOURCE_BYTES - 1000) / 10);
  expect(&self, "steps");
}

static void expect_learned(const char *entry, const char *statement, int count, const char *limit) {
  trial self = {.learns = true};
  fm_text_format(&self.source, "t: f32[_]\ndef %s:\n", entry);
  repeat(&self.source, statement, count);
  fm_text_add(&self.source, " return s\n");
  expect(&self, limit);
}

static void many_learned_reads(void **state) {
  (void)state;
  const char *score = "score_mod(s, b, h, q, kv)", *read = " q += 1; s = tanh(s + t[q])\n";
  expect_learned(score, read, FM_MAX_LEARNED_READS, NULL);
  expect_learned(score, read, FM_MAX_LEARNED_READS + 1, "in 257 places, and the limit is 256");
  expect_learned("sink_mod(b, s, q)", read, 16, NULL);
  expect_learned("sink_mod(b, s, q)", " q += 1; s = sin(cos(exp(tanh(s * t[q]))))\n",
                 FM_MAX_LEARNED_READS, "more than 262144 operations once optimised");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(long_expressions),          cmocka_unit_test(deep_expressions),
      cmocka_unit_test(helpers_that_call_helpers), cmocka_unit_test(many_declarations),
      cmocka_unit_test(defines_count_as_source),   cmocka_unit_test(the_hungriest_file),
      cmocka_unit_test(many_learned_reads),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
