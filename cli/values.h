/* From the text of an option to its value. Each gives false for text that is not valid, and reports
 * nothing. The command never calls setlocale, so a decimal point is always a full stop. */
#ifndef FM_CLI_VALUES_H
#define FM_CLI_VALUES_H

#include "cli/options.h"

#define DTYPE_WORDS "bf16|f16|f32|e4m3|e5m2"
#define KV_DTYPE_WORDS DTYPE_WORDS "|i8"

bool parse_count(const char *text, int64_t *count);
bool parse_positive(const char *text, int32_t *number);
bool parse_finite(const char *text, float *number);
bool parse_probability(const char *text, double *number);
bool parse_shape(const char *text, shape *sizes);           /* all but its value_dim */
bool parse_list_sizes(const char *text, list_sizes *sizes); /* "N[,KEYS[,QUERIES]]" */
bool parse_arch(const char *text, int32_t *arch);
bool parse_dtype(const char *text, int32_t *dtype);
bool parse_kv_dtype(const char *text, int32_t *dtype);
bool parse_features(char *text, int32_t *features);     /* cuts the text up */
bool parse_heads(const char *text, number_list *heads); /* "0,4-7"; "all" leaves it empty */

/* "9000,512x3" is four lengths. Stores as many as fit, and gives their number; 0 if not valid. */
int64_t parse_lengths(const char *text, int32_t *lengths, int64_t capacity);

/* An array and its length. */
#define VALUES(...) \
  (const int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t)

/* The words are spelt "a|b|c", and the values are in the same order. */
bool parse_word(const char *text, const char *words, const int32_t *values, size_t count,
                int32_t *value);

#endif
