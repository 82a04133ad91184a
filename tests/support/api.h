/* Shorthand for tests of the public API. */
#ifndef FM_TESTS_API_H
#define FM_TESTS_API_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "flashmod.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Fails the test unless the call gave this status and, on failure, a message with these words. */
#define assert_refused(call, status, words) api_expect(call, status, words, __FILE__, __LINE__)
#define assert_ok(call) assert_refused(call, FM_OK, "")

void api_expect(fm_status got, fm_status expected, const char *words, const char *file, int line);

fm_mod *api_parse(fm_runtime *runtime, const char *source);

/* A NULL folder means no disk cache. */
fm_runtime *api_runtime(const char *folder);

fm_runtime_stats api_stats(fm_runtime *runtime);

typedef struct api_shape {
  int64_t batch, heads, kv_heads, q_len, kv_len, dim;
} api_shape;

enum { API_TENSOR_SPACING = 4096 };

/* Contiguous q, k, v, out and lse, which start API_TENSOR_SPACING bytes apart in `memory`. */
fm_call api_call(api_shape shape, fm_dtype dtype, char *memory);

/* A cmocka fixture whose state is the path of a new, empty folder. */
int api_make_folder(void **state);
int api_remove_folder(void **state);
#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, api_make_folder, api_remove_folder)

/* Valid until the eighth call after this one. */
const char *api_path(const char *folder, const char *name);

/* Also makes the folders above it. */
void api_write_file(const char *path, const void *bytes, size_t size);

/* In seconds since 1970. */
void api_set_time(const char *path, int64_t seconds);

#endif
