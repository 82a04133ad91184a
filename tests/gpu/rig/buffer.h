/* A tensor laid out in the memory of the back end under test, between guard bands. */
#ifndef FM_TESTS_GPU_RIG_BUFFER_H
#define FM_TESTS_GPU_RIG_BUFFER_H

#include <stdbool.h>

#include "flashmod.h"

/* Gaps around an input read as NaN. An output starts as a huge finite value instead, so that a row
 * that should be NaN does not pass by being left alone. */
enum { INPUT_POISON = 0xFF, OUTPUT_POISON = 0x7B };

enum { GUARD_BYTES = 1 << 16 }; /* a whole tile of the widest rows */

typedef struct arrangement {
  const char *order;  /* dimensions as digits, outermost first; default: row-major */
  int padding;        /* unused elements after each dimension */
  unsigned broadcast; /* a bit for each dimension whose stride is 0 */
  unsigned reversed;  /* and for each whose stride is negative */
  int offset;         /* unused elements before the first */
  /* The outermost dimension's last index lies past 2^31 elements. Nothing checks the gaps. */
  bool far_apart;
} arrangement;

typedef struct buffer {
  fm_tensor view;        /* its data is set by buffer_write */
  const fm_tensor *host; /* the same values, contiguous */
  unsigned char *image;  /* the whole allocation, in host memory */
  void *memory;
  size_t bytes;
  size_t origin; /* of the view, in bytes */
  int64_t image_strides[FM_MAX_RANK];
  size_t slices, slice_bytes, gap_bytes; /* the image leaves out the gaps between far slices */
  bool on_device;
} buffer;

/* Touches only the host, so any thread may call it. A broadcast also changes the host's values. */
bool buffer_create(const fm_tensor *host, arrangement layout, bool on_device, buffer *made);
void buffer_free(buffer *made);

/* These fail the running test. */

/* Memory of the back end under test. Skips the test if a block of gigabytes cannot be had. */
void *memory_allocate(bool on_device, size_t bytes);
void memory_free(bool on_device, void *memory);
void memory_write(bool on_device, void *to, const void *from, size_t bytes);
void memory_read(bool on_device, void *to, const void *from, size_t bytes);

/* Copies the host's values in, with poison around them. */
void buffer_write(buffer *input);

/* Sets every byte, the guard bands' too. */
void buffer_poison(buffer *output, int byte);

/* Copies the values back to the host, and checks that the poison around them is whole. */
void buffer_read(buffer *output, int poison, const char *name);

#endif
