/* Evaluates one entry point of a mod over many elements, a strip of keys at a time. */
#ifndef FM_RUNTIME_CPU_STRIP_H
#define FM_RUNTIME_CPU_STRIP_H

#include "runtime/cpu/stages.h"
#include "runtime/cpu/subgraph.h"

typedef struct fm_strip {
  fm_arena arena;
  fm_subgraph part;
  fm_stages stages;
  fm_value inputs[FM_INPUT_COUNT];
  fm_environment environment;
  fm_value *values;              /* by node */
  fm_value *lanes;               /* by node and then by key, for the nodes that depend on the key */
  int capacity;                  /* the most keys in a strip */
  int width;                     /* the keys in this strip */
  const int32_t *queries, *keys; /* unless NULL, the tokens that positions stand for */
} fm_strip;

/* Copies the inputs, and leaves environment.bound to the caller. Free it whatever the result. */
fm_status fm_strip_init(fm_strip *strip, const fm_graph *graph, fm_id root, const fm_value *inputs,
                        fm_fault *fault);
void fm_strip_free(fm_strip *strip);

/* Each of these is called within the one before it. */
void fm_strip_set_head(fm_strip *strip, int64_t b, int64_t h, float score);
void fm_strip_set_keys(fm_strip *strip, int64_t first, int64_t step, int count);
const fm_value *fm_strip_row(fm_strip *strip, int64_t q); /* gives a value for each key */

/* What so many queries and keys cost, where a plain int operation on one key of a strip is 1. */
enum { FM_SCALAR_WORK = 12 };
uint64_t fm_strip_work(const fm_strip *strip, uint64_t queries, uint64_t keys);

#endif
