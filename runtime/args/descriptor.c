#include "runtime/args/descriptor.h"

#include <string.h>

enum { LARGEST_DESCRIPTOR = 1 << 16 };

static fm_status read_struct_size(const void *theirs, const char *type, size_t *size,
                                  fm_fault *fault) {
  memcpy(size, theirs, sizeof *size);
  if (*size >= sizeof *size && *size <= LARGEST_DESCRIPTOR && *size % sizeof *size == 0) {
    return FM_OK;
  }
  return FM_FAIL(fault, FM_ERROR_ARGUMENT, "%s.struct_size is %zu; set it to sizeof(%s)", type,
                 *size, type);
}

fm_status fm_descriptor_read(void *ours, size_t size, const void *theirs, const char *type,
                             fm_fault *fault) {
  memset(ours, 0, size);
  if (!theirs) return FM_OK;
  size_t their_size = 0;
  FM_TRY(read_struct_size(theirs, type, &their_size, fault));
  for (size_t i = size; i < their_size; i++) {
    if (((const unsigned char *)theirs)[i]) {
      return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                     "%s sets a field at byte %zu, which flashmod " FM_VERSION " does not have",
                     type, i);
    }
  }
  memcpy(ours, theirs, their_size < size ? their_size : size);
  return FM_OK;
}

fm_status fm_descriptor_write(void *theirs, const void *ours, size_t size, const char *type,
                              fm_fault *fault) {
  size_t their_size = 0;
  FM_TRY(read_struct_size(theirs, type, &their_size, fault));
  memset(theirs, 0, their_size);
  memcpy(theirs, ours, their_size < size ? their_size : size);
  memcpy(theirs, &their_size, sizeof their_size);
  return FM_OK;
}

fm_status fm_call_read(const fm_call **call, fm_call_copy *copy, fm_fault *fault) {
  const fm_call *given = *call;
  if (given->struct_size == sizeof *given &&
      (!given->gradients || given->gradients->struct_size == sizeof *given->gradients)) {
    return FM_OK;
  }
  FM_TRY(fm_descriptor_read(&copy->call, sizeof copy->call, given, "fm_call", fault));
  *call = &copy->call;
  const fm_gradients *gradients = copy->call.gradients;
  if (!gradients) return FM_OK;
  copy->call.gradients = &copy->gradients;
  return fm_descriptor_read(&copy->gradients, sizeof copy->gradients, gradients, "fm_gradients",
                            fault);
}
