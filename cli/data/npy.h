/* NumPy's .npy format, on bytes in memory. Nothing here prints. */
#ifndef FM_CLI_DATA_NPY_H
#define FM_CLI_DATA_NPY_H

#include <stdbool.h>

#include "flashmod.h"

/* A view of a file's bytes. */
typedef struct npy {
  const unsigned char *data;
  int64_t sizes[FM_MAX_RANK];
  int rank;
  int width; /* of an element, in bytes */
  char kind; /* 'b', 'i', 'u' or 'f' */
  bool swapped, fortran_order;
} npy;

/* Returns what is wrong with the file, or NULL. */
const char *npy_parse(const void *bytes, size_t size, npy *array);

/* The index counts in row-major order, whichever order the file has. */
long double npy_element(const npy *array, size_t index);

/* A float32 file of a contiguous float tensor, for the caller to free; NULL if out of memory. */
void *npy_encode(const fm_tensor *array, size_t *size);

#endif
