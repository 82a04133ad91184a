/* The text being compiled, and the way out when something is wrong with it.
 *
 * The first error ends a compile. Everything in between lives in one arena, so a failure records
 * its fault and jumps straight back to fm_program_parse. */
#ifndef FM_DSL_SYNTAX_SOURCE_H
#define FM_DSL_SYNTAX_SOURCE_H

#include <setjmp.h>

#include "base/arena.h"
#include "base/fault.h"

/* A place is a byte offset into the text, or this. */
enum { FM_NOWHERE = -1 };

typedef struct fm_source {
  const char *file_name;
  const char *text; /* UTF-8, with every line ended by a line feed */
  int size;
  size_t bytes_read;         /* of the file and of each define so far */
  const char *define;        /* the "NAME=value" to blame instead of the file, or NULL */
  int call_site;             /* of the helper being inlined */
  struct fm_symbol *symbols; /* the root of their tree */
  fm_arena arena;
  fm_fault *fault;
  jmp_buf escape;
} fm_source;

/* Sets the text from bytes as an editor saved them. */
void fm_source_decode(fm_source *source, const char *bytes, size_t size);

/* Zeroed, and never NULL. */
void *fm_source_allocate(fm_source *source, size_t count, size_t size)
    __attribute__((returns_nonnull));

#define FM_SOURCE_NEW(source, type, count) \
  ((type *)fm_source_allocate(source, (size_t)(count), sizeof(type)))

int fm_source_line(const fm_source *source, int at);
int fm_source_line_start(const fm_source *source, int at);

/* The end of a message for an error that a // earlier on its line may explain; else "". */
const char *fm_source_comment_hint(const fm_source *source, int at);

/* The located form of a warning, kept in `arena`. */
const char *fm_source_warning(fm_source *source, int at, const char *sentence, fm_arena *arena);

_Noreturn void fm_source_fail(fm_source *source, fm_status status, int at, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

_Noreturn void fm_source_out_of_memory(fm_source *source);

#define FM_REJECT(source, at, ...) fm_source_fail(source, FM_ERROR_SOURCE, at, __VA_ARGS__)
#define FM_EXCEED(source, at, ...) fm_source_fail(source, FM_ERROR_LIMIT, at, __VA_ARGS__)

#endif
