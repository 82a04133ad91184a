/* Calls that use every field, with addresses that the fake driver knows. */
#ifndef FM_TESTS_FULL_CALL_H
#define FM_TESTS_FULL_CALL_H

#include "tests/support/api.h"

#define FULL_SOURCE                                                        \
  "window: int = KV_LEN // 2\n"                                            \
  "doc: i32[B, _]\n"                                                       \
  "bias: f32[H, 4]\n"                                                      \
  "def mask_mod(b, h, q, kv): return q - kv < window and doc[b, kv] > 0\n" \
  "def score_mod(s, b, h, q, kv): return s + bias[h, (q - kv) % 4]\n"

typedef enum full_kind { FULL_PLAIN, FULL_PAGED, FULL_PACKED, FULL_BACKWARD, FULL_KINDS } full_kind;

/* It points into itself, so it is never copied. */
typedef struct full_call {
  fm_call call;
  fm_tensor doc, bias, bias_gradient;
  fm_binding bindings[2], learned;
  fm_gradients gradients;
} full_call;

/* In f16, for FULL_SOURCE, and without a workspace. */
void full_call_make(full_call *full, full_kind kind, api_shape shape);

/* Of the call's out and lse, in place, with a second part. It points into `parts`. */
fm_merge_desc full_call_merge(const full_call *full, fm_tensor parts[4]);

/* Device memory that no call above uses. */
void *full_call_spare(int index);

#endif
