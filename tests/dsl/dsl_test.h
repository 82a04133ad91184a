/* Shared by the tests of the language and the CPU back end, which run from the project's root. */
#ifndef FM_TESTS_DSL_DSL_TEST_H
#define FM_TESTS_DSL_DSL_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/text.h"
#include "dsl/program.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* `define` may be NULL. */
static inline fm_status try_parse(const char *source, const char *define, fm_program *program,
                                  fm_fault *fault) {
  fm_mod_desc desc = {sizeof desc, source, .file_name = "t.mod", .defines = &define,
                      .define_count = define != NULL};
  return fm_program_parse(&desc, program, fault);
}

static inline fm_program parse_with(const char *source, const char *define) {
  fm_program program;
  fm_fault fault;
  if (try_parse(source, define, &program, &fault) != FM_OK) {
    fail_msg("%s", fault.line ? fault.report : fault.message);
  }
  return program;
}

static inline fm_program parse(const char *source) { return parse_with(source, NULL); }

static inline fm_text read_text(const char *path) {
  fm_text text = {0};
  FILE *file = fopen(path, "rb");
  assert_non_null(file);
  char bytes[4096];
  for (size_t size; (size = fread(bytes, 1, sizeof bytes, file)) > 0;)
    fm_text_append(&text, bytes, size);
  fclose(file);
  return text;
}

#endif
