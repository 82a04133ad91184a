/* Scattering and gathering strided tensors, and checking their guard bands. */
#include "tests/gpu/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "cli/array.h"
#include "tests/gpu/expect.h"

typedef enum transfer { SCATTER, GATHER, ERASE } transfer;

static void walk(const buffer *both, transfer way, int poison) {
  const fm_tensor *view = &both->view;
  size_t width = fm_dtype_size(view->dtype), count = array_count(view);
  int last = view->rank - 1;
  size_t run = view->strides[last] == 1 ? (size_t)view->sizes[last] : 1;
  for (size_t index = 0; index < count; index += run) {
    int64_t offset = 0;
    for (int i = 0; i < view->rank; i++) {
      offset += (int64_t)index / both->host->strides[i] % view->sizes[i] * view->strides[i];
    }
    unsigned char *placed = both->image + both->origin + offset * (int64_t)width;
    unsigned char *packed = (unsigned char *)both->host->data + index * width;
    if (way == SCATTER) memcpy(placed, packed, run * width);
    if (way == GATHER) memcpy(packed, placed, run * width);
    if (way == ERASE) memset(placed, poison, run * width);
  }
}

bool buffer_create(const fm_tensor *host, arrangement layout, bool on_device, buffer *made) {
  *made = (buffer){.view = *host, .host = host, .on_device = on_device};
  const char *order = layout.order ? layout.order : "01234";
  int64_t extent = 1, first = layout.offset;
  for (size_t i = strlen(order); i-- > 0;) {
    int dim = order[i] - '0';
    if (dim >= host->rank) continue;
    bool broadcast = layout.broadcast >> dim & 1U;
    made->view.strides[dim] = broadcast ? 0 : extent;
    if (!broadcast) extent *= (host->sizes[dim] ? host->sizes[dim] : 1) + layout.padding;
    if (!(layout.reversed >> dim & 1U) || !host->sizes[dim]) continue;
    first += (host->sizes[dim] - 1) * made->view.strides[dim];
    made->view.strides[dim] *= -1;
  }
  made->origin = GUARD_BYTES + (size_t)first * fm_dtype_size(host->dtype);
  made->bytes = (size_t)(extent + layout.offset) * fm_dtype_size(host->dtype) + 2 * GUARD_BYTES;
  made->image = malloc(made->bytes);
  if (made->image && layout.broadcast) {
    walk(made, SCATTER, 0);
    walk(made, GATHER, 0);
  }
  return made->image != NULL;
}

void buffer_free(buffer *made) {
  if (made->on_device) fm_device_free(made->memory);
  free(made->image);
}

static void publish(buffer *both) {
  if (!both->on_device) both->memory = both->image;
  if (!both->memory) EXPECT_OK(fm_device_alloc(both->bytes, &both->memory));
  if (both->on_device) EXPECT_OK(fm_device_write(both->memory, both->image, both->bytes));
  both->view.data = (char *)both->memory + both->origin;
}

void buffer_write(buffer *input) {
  memset(input->image, INPUT_POISON, input->bytes);
  walk(input, SCATTER, 0);
  publish(input);
}

void buffer_poison(buffer *output, int byte) {
  memset(output->image, byte, output->bytes);
  publish(output);
}

void buffer_read(buffer *output, int poison, const char *name) {
  if (output->on_device) EXPECT_OK(fm_device_read(output->image, output->memory, output->bytes));
  walk(output, GATHER, 0);
  walk(output, ERASE, poison);
  for (size_t i = 0; i < output->bytes; i++) {
    if (output->image[i] == poison) continue;
    fail_msg("byte %td from the start of %s is not part of it, but was written",
             (ptrdiff_t)(i - output->origin), name);
  }
}
