/* Small float32 problems for the CPU back end, through the public API. */
#ifndef FM_TESTS_HOST_CALL_H
#define FM_TESTS_HOST_CALL_H

#include "tests/support/api.h"

#define MASK(expression) "def mask_mod(b, h, q, kv): return " expression "\n"
#define SCORE(expression) "def score_mod(s, b, h, q, kv): return " expression "\n"
#define SINK(expression) "def sink_mod(b, h, q): return " expression "\n"

/* Contiguous, with fresh values from -1 to 1. It lasts until host_release. */
fm_tensor host_floats(int rank, const int64_t *sizes);
#define FLOATS(...) host_floats((int)COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

/* A cmocka teardown. */
int host_release(void **state);
#define HOST_TEST(test) cmocka_unit_test_teardown(test, host_release)

size_t host_count(const fm_tensor *tensor);
void host_fill(const fm_tensor *tensor, float value);

/* An index past the rank is ignored. */
float *host_at(const fm_tensor *tensor, int64_t b, int64_t h, int64_t row, int64_t column);

/* One batch element's rows from `first` on. */
fm_tensor host_slice(fm_tensor tensor, int64_t b, int64_t first, int64_t count);

/* These fill outputs too, so that one left unwritten shows. */
fm_call host_call(api_shape shape);
fm_gradients host_gradients(const fm_call *call);

fm_status host_attend(const char *source, const fm_call *call);

/* A NaN never passes. */
#define assert_close(got, wanted, tolerance) host_expect(got, wanted, tolerance, __FILE__, __LINE__)
void host_expect(double got, double wanted, double tolerance, const char *file, int line);

/* For tensors of the same sizes, and of rank 3 or 4. */
void host_expect_same(fm_tensor got, fm_tensor wanted, double tolerance);

#endif
