/* Parsing and encoding .npy files: a magic string, a Python dict as the header, then the data. */
#include "cli/data/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/data/array.h"

static const unsigned char magic[] = {0x93, 'N', 'U', 'M', 'P', 'Y'};
static const char *const damaged = "its header is damaged";
static const char *const not_numbers = "its elements are not plain floats, ints or bools";
static const char native_order = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<';

typedef struct cursor {
  const unsigned char *at, *end;
} cursor;

static void skip_spaces(cursor *text) {
  while (text->at < text->end && isspace(*text->at)) text->at++;
}

static bool take(cursor *text, const char *word) {
  skip_spaces(text);
  size_t length = strlen(word);
  if ((size_t)(text->end - text->at) < length || memcmp(text->at, word, length) != 0) return false;
  text->at += length;
  return true;
}

static bool take_string(cursor *text, char *string, size_t capacity) {
  if (!take(text, "'") && !take(text, "\"")) return false;
  const unsigned char *close = memchr(text->at, text->at[-1], (size_t)(text->end - text->at));
  if (!close || (size_t)(close - text->at) >= capacity) return false;
  memcpy(string, text->at, (size_t)(close - text->at));
  string[close - text->at] = 0;
  text->at = close + 1;
  return true;
}

static bool take_size(cursor *text, int64_t *size) {
  skip_spaces(text);
  const unsigned char *first = text->at;
  for (*size = 0; text->at < text->end && isdigit(*text->at); text->at++) {
    if (*size >= INT64_MAX / 10) return false;
    *size = *size * 10 + (*text->at - '0');
  }
  if (text->at == first) return false;
  take(text, "L"); /* as Python 2 wrote them */
  return true;
}

static const char *parse_descr(cursor *text, npy *array) {
  static const struct {
    const char *name;
    int width;
  } types[] = {{"b1", 1}, {"i1", 1}, {"i2", 2}, {"i4", 4}, {"i8", 8}, {"u1", 1},  {"u2", 2},
               {"u4", 4}, {"u8", 8}, {"f2", 2}, {"f4", 4}, {"f8", 8}, {"f16", 16}};
  char descr[16];
  if (!take_string(text, descr, sizeof descr) || !descr[0]) return not_numbers;
  const char *name = strchr("<>|=", descr[0]) ? descr + 1 : descr;
  array->swapped = (descr[0] == '<' || descr[0] == '>') && descr[0] != native_order;
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    if (strcmp(name, types[i].name) != 0 || (size_t)types[i].width > sizeof(long double)) continue;
    array->kind = name[0];
    array->width = types[i].width;
    return NULL;
  }
  return not_numbers;
}

static const char *parse_order(cursor *text, npy *array) {
  array->fortran_order = take(text, "True");
  return array->fortran_order || take(text, "False") ? NULL : damaged;
}

static const char *parse_shape(cursor *text, npy *array) {
  if (!take(text, "(")) return damaged;
  for (array->rank = 0; !take(text, ")"); take(text, ",")) {
    int64_t size = 0;
    if (!take_size(text, &size)) return damaged;
    if (array->rank == FM_MAX_RANK) return "it has more than 5 dimensions";
    array->sizes[array->rank++] = size;
  }
  return NULL;
}

static const char *parse_header(cursor *text, npy *array) {
  static const struct {
    const char *key;
    const char *(*parse)(cursor *, npy *);
  } fields[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};
  enum { FIELD_COUNT = sizeof fields / sizeof *fields };
  unsigned seen = 0;
  if (!take(text, "{")) return damaged;
  for (; !take(text, "}"); take(text, ",")) {
    char key[16];
    if (!take_string(text, key, sizeof key) || !take(text, ":")) return damaged;
    int field = 0;
    while (field < FIELD_COUNT && strcmp(key, fields[field].key) != 0) field++;
    const char *fault = field < FIELD_COUNT ? fields[field].parse(text, array) : damaged;
    if (fault) return fault;
    seen |= 1U << field;
  }
  return seen == (1U << FIELD_COUNT) - 1 ? NULL : damaged;
}

const char *npy_parse(const void *bytes, size_t size, npy *array) {
  const unsigned char *file = bytes;
  *array = (npy){0};
  if (size < 12 || memcmp(file, magic, sizeof magic) != 0) return "it is not a .npy file";
  if (file[6] < 1 || file[6] > 3) return "its format version is not 1, 2 or 3";
  size_t start = file[6] == 1 ? 10 : 12, length = 0;
  for (size_t i = start; i-- > 8;) length = length << 8 | file[i];
  if (length > size - start) return "it is cut short";
  array->data = file + start + length;
  const char *fault = parse_header(&(cursor){file + start, array->data}, array);
  if (fault) return fault;
  size_t needed = (size_t)array->width;
  for (int i = 0; i < array->rank; i++) {
    if (__builtin_mul_overflow(needed, (size_t)array->sizes[i], &needed)) return damaged;
  }
  return needed > size - start - length ? "it is cut short" : NULL;
}

static size_t fortran_position(const npy *array, size_t index) {
  size_t position = 0;
  for (int i = array->rank; i-- > 0;) {
    size_t size = (size_t)array->sizes[i];
    position = position * size + index % size;
    index /= size;
  }
  return position;
}

long double npy_element(const npy *array, size_t index) {
  union {
    unsigned char bytes[sizeof(long double)];
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32;
    double f64;
    long double widest;
  } element = {{0}};
  int width = array->width;
  if (array->fortran_order) index = fortran_position(array, index);
  const unsigned char *stored = array->data + index * (size_t)width;
  for (int i = 0; i < width; i++) element.bytes[i] = stored[array->swapped ? width - 1 - i : i];

  if (array->kind == 'b') return element.bytes[0] != 0;
  if (array->kind == 'f') {
    if (width == 2) fm_floats_widen(&(uint16_t){element.u16}, 1, FM_F16, &element.f32);
    return width <= 4 ? element.f32 : width == 8 ? element.f64 : element.widest;
  }
  uint64_t bits = width == 1   ? element.bytes[0]
                  : width == 2 ? element.u16
                  : width == 4 ? element.u32
                               : element.u64;
  uint64_t sign = array->kind == 'i' ? 1ULL << (8 * width - 1) : 0;
  return (long double)(bits & ~sign) - (long double)(bits & sign);
}

void *npy_encode(const fm_tensor *array, size_t *size) {
  enum { START = 10, HEADER_BYTES = 192 }; /* room for five 64-bit sizes, and a multiple of 64 */
  size_t count = array_count(array);
  *size = HEADER_BYTES + count * sizeof(float);
  char *file = malloc(*size);
  if (!file) return NULL;
  memcpy(file, magic, sizeof magic);
  memcpy(file + sizeof magic, (unsigned char[]){1, 0, HEADER_BYTES - START, 0}, 4);
  char *end = file + START;
  end += sprintf(end, "{'descr': '%cf4', 'fortran_order': False, 'shape': (", native_order);
  for (int i = 0; i < array->rank; i++) end += sprintf(end, "%" PRId64 ", ", array->sizes[i]);
  end += sprintf(end, ")}");
  memset(end, ' ', (size_t)(file + HEADER_BYTES - end));
  file[HEADER_BYTES - 1] = '\n';
  fm_floats_widen(array->data, count, array->dtype, (float *)(file + HEADER_BYTES));
  return file;
}
