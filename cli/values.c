#include "cli/values.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Reads digits up to the given terminator, and moves the text past it. */
static bool scan_count(const char **text, char terminator, int64_t *count) {
  if (!isdigit((unsigned char)**text)) return false;
  char *end = NULL;
  errno = 0;
  *count = strtoll(*text, &end, 10);
  *text = end + 1;
  return errno == 0 && *end == terminator;
}

bool parse_count(const char *text, int64_t *count) { return scan_count(&text, 0, count); }

bool parse_positive(const char *text, int32_t *number) {
  int64_t count = 0;
  if (!parse_count(text, &count) || count < 1 || count > INT32_MAX) return false;
  *number = (int32_t)count;
  return true;
}

bool parse_finite(const char *text, float *number) {
  char *end = NULL;
  *number = strtof(text, &end);
  return end != text && !*end && isfinite(*number);
}

bool parse_probability(const char *text, double *number) {
  char *end = NULL;
  *number = strtod(text, &end);
  return end != text && !*end && *number >= 0 && *number <= 1;
}

bool parse_shape(const char *text, shape *sizes) {
  return scan_count(&text, ',', &sizes->batch) && scan_count(&text, ',', &sizes->heads) &&
         scan_count(&text, ',', &sizes->kv_heads) && scan_count(&text, ',', &sizes->q_len) &&
         scan_count(&text, ',', &sizes->kv_len) && scan_count(&text, 0, &sizes->head_dim);
}

bool parse_list_sizes(const char *text, list_sizes *sizes) {
  *sizes = (list_sizes){1, 1, 1};
  int32_t *fields[] = {&sizes->entries, &sizes->key_block, &sizes->query_block};
  for (int i = 0; i < 3; i++) {
    bool is_last = !strchr(text, ',');
    int64_t size = 0;
    if (!scan_count(&text, is_last ? 0 : ',', &size) || size < 1 || size > FM_MAX_LENGTH)
      return false;
    *fields[i] = (int32_t)size;
    if (is_last) return true;
  }
  return false;
}

/* Reads "A" or "A<joint>B", and moves the text to the next item of a list, or to NULL. */
static bool scan_item(const char **text, char joint, int64_t *first, int64_t *second) {
  const char *end = *text + strcspn(*text, ",");
  bool is_joined = memchr(*text, joint, (size_t)(end - *text)) != NULL;
  bool ok = is_joined ? scan_count(text, joint, first) && scan_count(text, *end, second)
                      : scan_count(text, *end, first);
  *text = *end ? end + 1 : NULL;
  return ok && *first <= FM_MAX_LENGTH && *second <= FM_MAX_LENGTH;
}

bool parse_heads(const char *text, number_list *heads) {
  heads->count = 0;
  if (strcmp(text, "all") == 0) return true;
  while (text) {
    int64_t head = 0, last = -1;
    if (!scan_item(&text, '-', &head, &last) || (last >= 0 && last < head)) return false;
    do {
      if (heads->count == MAX_LISTED) return false;
      heads->items[heads->count++] = (int32_t)head;
    } while (++head <= last);
  }
  return true;
}

int64_t parse_lengths(const char *text, int32_t *lengths, int64_t capacity) {
  int64_t count = 0;
  while (text) {
    int64_t length = 0, repeats = 1;
    if (!scan_item(&text, 'x', &length, &repeats)) return 0;
    for (int64_t i = count; i < count + repeats && i < capacity; i++) lengths[i] = (int32_t)length;
    count += repeats;
  }
  return count;
}

bool parse_arch(const char *text, int32_t *arch) {
  if (strncmp(text, "sm_", 3) != 0) return false;
  text += 3;
  int64_t number = 0;
  bool suffixed = strchr(text, 'a') != NULL;
  if (!scan_count(&text, suffixed ? 'a' : 0, &number) || (suffixed && *text)) return false;
  *arch = (int32_t)number;
  return number >= 10 && number <= 999;
}

bool parse_word(const char *text, const char *words, const int32_t *values, size_t count,
                int32_t *value) {
  const char *word = words;
  for (size_t i = 0; i < count; i++) {
    size_t length = strcspn(word, "|");
    if (length == strlen(text) && strncmp(word, text, length) == 0) {
      *value = values[i];
      return true;
    }
    word += length + 1;
  }
  return false;
}

bool parse_dtype(const char *text, int32_t *dtype) {
  return parse_word(text, DTYPE_WORDS, VALUES(FM_BF16, FM_F16, FM_F32, FM_E4M3, FM_E5M2), dtype);
}

bool parse_kv_dtype(const char *text, int32_t *dtype) {
  return parse_dtype(text, dtype) || parse_word(text, "i8", VALUES(FM_I8), dtype);
}

bool parse_features(char *text, int32_t *features) {
  static const struct {
    const char *word;
    int32_t features;
  } known[] = {{"plain", 0},
               {"ragged", FM_FEATURE_RAGGED},
               {"dropout", FM_FEATURE_DROPOUT},
               {"backward", FM_FEATURE_BACKWARD},
               {"deterministic", FM_FEATURE_DETERMINISTIC},
               {"tolerance", FM_FEATURE_TOLERANCE},
               {"max_scores", FM_FEATURE_MAX_SCORES},
               {"token_scales", FM_FEATURE_TOKEN_SCALES},
               {"key_lists", FM_FEATURE_KEY_LISTS},
               {NULL, 0}};
  *features = 0;
  for (const char *word; (word = strsep(&text, "+"));) {
    int i = 0;
    while (known[i].word && strcmp(known[i].word, word) != 0) i++;
    if (!known[i].word) return false;
    *features |= known[i].features;
  }
  return true;
}
