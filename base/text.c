#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool reserve(fm_text *text, size_t extra) {
  if (text->failed) return false;
  size_t needed = text->size + extra + 1;
  if (needed <= text->capacity) return true;
  char *grown = realloc(text->bytes, 2 * needed);
  if (!grown) {
    text->failed = true;
    return false;
  }
  text->bytes = grown;
  text->capacity = 2 * needed;
  return true;
}

void fm_text_append(fm_text *text, const void *bytes, size_t size) {
  if (!reserve(text, size)) return;
  if (size) memcpy(text->bytes + text->size, bytes, size);
  text->size += size;
  text->bytes[text->size] = '\0';
}

void fm_text_add(fm_text *text, const char *string) {
  fm_text_append(text, string, strlen(string));
}

void fm_text_format(fm_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int size = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  if (size < 0) text->failed = true;
  if (!reserve(text, (size_t)size)) return;
  va_start(arguments, format);
  text->size += (size_t)vsnprintf(text->bytes + text->size, (size_t)size + 1, format, arguments);
  va_end(arguments);
}

const char *fm_text_string(const fm_text *text) { return text->bytes ? text->bytes : ""; }

void fm_text_free(fm_text *text) {
  free(text->bytes);
  *text = (fm_text){0};
}
