/* What libFuzzer calls in each target, and how a target reports a broken promise. */
#ifndef FM_TESTS_FUZZ_FUZZ_H
#define FM_TESTS_FUZZ_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "flashmod.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline _Noreturn void fuzz_fail(const char *file, int line, const char *condition) {
  fprintf(stderr, "%s:%d: %s is false; the last error was '%s'\n", file, line, condition,
          fm_last_error()->message);
  abort();
}

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

/* The input, with room for a checksum: a fuzzer would never guess one. The caller frees it. */
static inline char *fuzz_copy(const uint8_t *data, size_t size, size_t room) {
  char *copy = malloc(size + room);
  REQUIRE(copy);
  return memcpy(copy, data, size);
}

#endif
