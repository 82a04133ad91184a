/* A bump allocator whose blocks are all freed together. */
#ifndef FM_BASE_ARENA_H
#define FM_BASE_ARENA_H

#include <stddef.h>

/* A zeroed arena is empty and ready. */
typedef struct fm_arena {
  struct fm_arena_block *newest;
} fm_arena;

/* Zeroed memory for an array, or NULL when there is none or the size overflows. */
void *fm_arena_array(fm_arena *arena, size_t count, size_t element_size);

#define FM_ARENA_NEW(arena, type, count) ((type *)fm_arena_array(arena, count, sizeof(type)))

/* A NUL-terminated copy, or NULL. */
char *fm_arena_string(fm_arena *arena, const char *bytes, size_t size);

void fm_arena_free(fm_arena *arena);

#endif
