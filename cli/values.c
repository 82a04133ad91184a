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
  return parse_word(text, DTYPE_WORDS, VALUES(FM_BF16, FM_F16, FM_F32), dtype);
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
