/* A growing string. Running out of memory is sticky, so a writer checks once, at the end. */
#ifndef FM_BASE_TEXT_H
#define FM_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

/* A zeroed text is empty and ready. */
typedef struct fm_text {
  char *bytes; /* NUL-terminated; NULL while empty */
  size_t size, capacity;
  bool failed;
} fm_text;

void fm_text_append(fm_text *text, const void *bytes, size_t size);
void fm_text_add(fm_text *text, const char *string);

/* Floats would follow the host program's locale: keep them out of the format. */
void fm_text_format(fm_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Never NULL. */
const char *fm_text_string(const fm_text *text);

void fm_text_free(fm_text *text);

static inline const char *fm_plural(int count) { return count == 1 ? "" : "s"; }

#endif
