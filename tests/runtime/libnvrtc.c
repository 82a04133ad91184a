/* The library behind tests/support/fake_nvrtc.h. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/fake_nvrtc.h"

enum { OUT_OF_MEMORY = 1, INTERNAL_ERROR = 11, CODE_SIZE = sizeof "0123456789abcdef" };

static const int archs[] = {70, 75, 80, 86, 87, 89, 90, 100, 120};

fake_nvrtc fake_nvrtc_state;

static bool fails(void) { return fake_nvrtc_state.fails && fake_nvrtc_state.fails(); }

static void digest(uint64_t *program, const char *text) {
  for (; *text; text++) *program = (*program ^ (unsigned char)*text) * 0x100000001b3;
}

const char *nvrtcGetErrorString(int result) { return result ? "made to fail" : "success"; }

int nvrtcCreateProgram(uint64_t **program, const char *source, const char *name, int count,
                       const char *const *headers, const char *const *names) {
  (void)source;
  *program = fails() ? NULL : calloc(1, sizeof **program);
  if (!*program) return OUT_OF_MEMORY;
  fake_nvrtc_state.programs++;
  digest(*program, name);
  for (int i = 0; i < count; i++) {
    if (strcmp(names[i], "variant.cuh") == 0) digest(*program, headers[i]);
  }
  return 0;
}

int nvrtcDestroyProgram(uint64_t **program) {
  free(*program);
  fake_nvrtc_state.programs--;
  return fails() ? INTERNAL_ERROR : 0;
}

int nvrtcCompileProgram(uint64_t *program, int count, const char *const *options) {
  for (int i = 0; i < count; i++) digest(program, options[i]);
  fake_nvrtc_state.arch = (int)strtol(strrchr(options[0], '_') + 1, NULL, 10);
  return fails() ? INTERNAL_ERROR : 0;
}

#define ANSWER(name, effect, ...)       \
  int name(__VA_ARGS__) {               \
    if (fails()) return INTERNAL_ERROR; \
    (void)(effect);                     \
    return 0;                           \
  }
#define TEXT(name)                                                                                \
  ANSWER(name##Size, ((void)program, *size = CODE_SIZE), const void *program, size_t *size)       \
  ANSWER(name, snprintf(text, CODE_SIZE, "%016jx", (uintmax_t)*program), const uint64_t *program, \
         char *text)

ANSWER(nvrtcVersion, (*major = 12, *minor = 8), int *major, int *minor)
ANSWER(nvrtcGetNumSupportedArchs, *count = sizeof archs / sizeof *archs, int *count)
ANSWER(nvrtcGetSupportedArchs, memcpy(list, archs, sizeof archs), int *list)
TEXT(nvrtcGetProgramLog)
TEXT(nvrtcGetCUBIN)
TEXT(nvrtcGetPTX)
