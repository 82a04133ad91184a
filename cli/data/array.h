/* Contiguous tensors in host memory that the command owns. Release one with free(array.data). */
#ifndef FM_CLI_DATA_ARRAY_H
#define FM_CLI_DATA_ARRAY_H

#include <stdbool.h>

#include "flashmod.h"

/* Zeroed. The name is for the error message. */
bool array_create(const char *name, fm_dtype dtype, int rank, const int64_t *sizes,
                  fm_tensor *array);

size_t array_count(const fm_tensor *array);
size_t array_bytes(const fm_tensor *array);

bool dtype_is_float(fm_dtype dtype);

/* The largest value of a bool or int dtype. */
int64_t dtype_largest(fm_dtype dtype);

/* Floats are rounded. False, with nothing reported, if the dtype cannot hold the value: a finite
 * float that would overflow, or anything but a whole number in range for an int or a bool.
 * A long double carries every 64-bit int and every double exactly. */
bool array_store(const fm_tensor *array, size_t index, long double value);

typedef struct sizes_text {
  char text[128];
} sizes_text;

/* "[2, 8, _]": a negative size stands for any. */
sizes_text sizes_describe(int rank, const int64_t *sizes);

#endif
