/* Evaluates one entry point of a mod over many pairs on the host, a strip of keys at a time. Each
 * value is worked out once for the head, the query or the key where it depends on no more. */
#ifndef FM_RUNTIME_API_PAIRS_H
#define FM_RUNTIME_API_PAIRS_H

#include "runtime/kernels/select.h"

typedef enum fm_pairs_stage {
  FM_PAIRS_HEAD = 0,
  FM_PAIRS_ROW = 1,
  FM_PAIRS_COLUMN = 2,
  FM_PAIRS_PAIR = FM_PAIRS_ROW | FM_PAIRS_COLUMN,
  FM_PAIRS_STAGE_COUNT
} fm_pairs_stage;

typedef struct fm_pairs {
  fm_arena arena;
  fm_subgraph part;
  bool uses_batch, uses_head;
  unsigned char *stages; /* by node */
  fm_id *ids[FM_PAIRS_STAGE_COUNT];
  int counts[FM_PAIRS_STAGE_COUNT];
  fm_value inputs[FM_INPUT_COUNT];
  fm_environment environment;
  fm_value *values; /* by node */
  fm_value *lanes;  /* by node and then by key, for the nodes that depend on the key */
  int capacity;     /* the most keys in a strip */
  int width;        /* the keys in this strip */
} fm_pairs;

/* Looking at a mod takes whole sequences that start at position 0. */
fm_status fm_pairs_check_plain(const fm_job *job, fm_fault *fault);

/* Free it whatever the result. */
fm_status fm_pairs_init(fm_pairs *pairs, const fm_mod *mod, fm_id root, const fm_checked *checked,
                        fm_fault *fault);
void fm_pairs_free(fm_pairs *pairs);

/* Each of these is called within the one before it. */
void fm_pairs_set_head(fm_pairs *pairs, int64_t b, int64_t h, float score);
void fm_pairs_set_keys(fm_pairs *pairs, int64_t first, int64_t step, int count);
const fm_value *fm_pairs_row(fm_pairs *pairs, int64_t q); /* gives a value for each key */

#endif
