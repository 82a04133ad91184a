/* Fails a chosen allocation. A program includes this once, and links with $(FAILING_HEAP). */
#ifndef FM_TESTS_FAILING_HEAP_H
#define FM_TESTS_FAILING_HEAP_H

#include <stdbool.h>
#include <stddef.h>

static _Atomic int allocations_left = -1; /* until the one that fails; negative for never */
static _Atomic long allocations_live;

static bool fails(void) { return allocations_left >= 0 && allocations_left-- == 0; }

static void *counted(void *memory) {
  allocations_live += memory != NULL;
  return memory;
}

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void __real_free(void *memory);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t size);
void __wrap_free(void *memory);

void *__wrap_malloc(size_t size) { return fails() ? NULL : counted(__real_malloc(size)); }
void *__wrap_calloc(size_t count, size_t size) {
  return fails() ? NULL : counted(__real_calloc(count, size));
}
void *__wrap_realloc(void *memory, size_t size) {
  if (!memory) return __wrap_malloc(size);
  return fails() ? NULL : __real_realloc(memory, size);
}
void __wrap_free(void *memory) {
  allocations_live -= memory != NULL;
  __real_free(memory);
}

#endif
