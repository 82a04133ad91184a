/* The files of templates/, built into the library. */
#ifndef FM_RUNTIME_JIT_EMBEDDED_H
#define FM_RUNTIME_JIT_EMBEDDED_H

#include <stddef.h>

typedef struct fm_embedded_file {
  const char *name; /* the path, which is how templates include each other */
  const char *text;
  size_t size;
} fm_embedded_file;

extern const fm_embedded_file fm_templates[];
extern const size_t fm_template_count;

/* What all standalone C is made of: flashmod.h, and the standalone files joined into one. */
enum { FM_STANDALONE_HEADER, FM_STANDALONE_SOURCE };
extern const fm_embedded_file fm_standalone_parts[];

#endif
