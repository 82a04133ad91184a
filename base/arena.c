#include "base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 16 * 1024, ALIGNMENT = alignof(max_align_t) };

struct fm_arena_block {
  struct fm_arena_block *older;
  size_t used, capacity;
  alignas(max_align_t) unsigned char bytes[];
};

void *fm_arena_array(fm_arena *arena, size_t count, size_t element_size) {
  if (element_size && count > SIZE_MAX / 2 / element_size) return NULL;
  size_t size = (count * element_size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  struct fm_arena_block *block = arena->newest;
  if (!block || block->capacity - block->used < size) {
    size_t capacity = size > BLOCK_BYTES ? size : BLOCK_BYTES;
    block = calloc(1, sizeof *block + capacity);
    if (!block) return NULL;
    block->older = arena->newest;
    block->capacity = capacity;
    arena->newest = block;
  }
  block->used += size;
  return block->bytes + block->used - size;
}

char *fm_arena_string(fm_arena *arena, const char *bytes, size_t size) {
  char *copy = FM_ARENA_NEW(arena, char, size + 1);
  if (copy && size) memcpy(copy, bytes, size);
  return copy;
}

void fm_arena_free(fm_arena *arena) {
  while (arena->newest) {
    struct fm_arena_block *older = arena->newest->older;
    free(arena->newest);
    arena->newest = older;
  }
}
