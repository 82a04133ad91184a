/* Evens out the ways in which editors save text: encodings, byte-order marks and line ends. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "dsl/ir/limits.h"
#include "dsl/syntax/source.h"

static bool starts_with(const char *bytes, size_t size, const char *prefix) {
  return size >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

static char *put_utf8(char *out, uint32_t code) {
  static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
  int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *out++ = (char)(leads[extra] | code >> (6 * extra));
  while (extra--) *out++ = (char)(0x80 | (code >> (6 * extra) & 0x3f));
  return out;
}

static uint32_t unit_at(const char *bytes, bool big_endian) {
  return (uint32_t)(unsigned char)bytes[!big_endian] << 8 | (unsigned char)bytes[big_endian];
}

static const char *from_utf16(fm_source *source, const char *bytes, size_t *size) {
  if (*size % 2) FM_REJECT(source, FM_NOWHERE, "the UTF-16 text is cut short; save it as UTF-8");
  bool big_endian = (unsigned char)bytes[0] == 0xfe;
  char *text = FM_SOURCE_NEW(source, char, *size / 2 * 3);
  char *out = text;
  for (size_t i = 0; i < *size; i += 2) {
    uint32_t code = unit_at(bytes + i, big_endian);
    uint32_t next = i + 2 < *size ? unit_at(bytes + i + 2, big_endian) : 0;
    if ((code & 0xfc00) == 0xd800 && (next & 0xfc00) == 0xdc00) {
      code = 0x10000 + ((code & 0x3ff) << 10 | (next & 0x3ff));
      i += 2;
    }
    out = put_utf8(out, code);
  }
  *size = (size_t)(out - text);
  return text;
}

static const struct {
  const char *from, *to;
} replacements[] = {
    {"\r\n", "\n"},
    {"\r", "\n"},
    {"\xef\xbb\xbf", ""}, /* a byte-order mark; joining files leaves them in the middle too */
    {"\xc2\xa0", " "},    /* a no-break space, as text copied from a web page has */
};

/* Copies one byte or makes one replacement, and gives the number of bytes read. */
static size_t copy_next(const char *bytes, size_t size, char **out) {
  for (size_t i = 0; i < sizeof replacements / sizeof *replacements; i++) {
    if (*bytes == *replacements[i].from && starts_with(bytes, size, replacements[i].from)) {
      *out = stpcpy(*out, replacements[i].to);
      return strlen(replacements[i].from);
    }
  }
  *(*out)++ = *bytes;
  return 1;
}

void fm_source_decode(fm_source *source, const char *bytes, size_t size) {
  source->bytes_read += size;
  if (source->bytes_read > FM_MAX_SOURCE_BYTES) {
    FM_EXCEED(source, FM_NOWHERE, "the source has %zu bytes%s, and the limit is %d",
              source->bytes_read, source->define ? " with its defines" : "", FM_MAX_SOURCE_BYTES);
  }
  if (starts_with(bytes, size, "\xff\xfe") || starts_with(bytes, size, "\xfe\xff")) {
    bytes = from_utf16(source, bytes, &size);
  }
  char *text = FM_SOURCE_NEW(source, char, size + 2);
  char *out = text;
  for (size_t i = 0; i < size;) i += copy_next(bytes + i, size - i, &out);
  if (out == text || out[-1] != '\n') *out++ = '\n';
  source->text = text;
  source->size = (int)(out - text);
  int first_nul = (int)strlen(text);
  if (first_nul < source->size) {
    FM_REJECT(source, first_nul, "the source holds a NUL byte; save it as UTF-8 text");
  }
}
