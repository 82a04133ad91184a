/* Fails a chosen allocation. A program includes this once, and links with $(FAILING_HEAP). */
#ifndef FM_TESTS_FAILING_HEAP_H
#define FM_TESTS_FAILING_HEAP_H

#include <stdbool.h>
#include <stddef.h>

static int allocations_left = -1; /* until the one that fails; negative for never */

static bool fails(void) { return allocations_left >= 0 && allocations_left-- == 0; }

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t size);

void *__wrap_malloc(size_t size) { return fails() ? NULL : __real_malloc(size); }
void *__wrap_calloc(size_t count, size_t size) {
  return fails() ? NULL : __real_calloc(count, size);
}
void *__wrap_realloc(void *memory, size_t size) {
  return fails() ? NULL : __real_realloc(memory, size);
}

#endif
