/* A batch as a server has it: lengths that differ, queries after their keys, and pages. Failures
 * are reported. */
#ifndef FM_CLI_DATA_SEQUENCES_H
#define FM_CLI_DATA_SEQUENCES_H

#include "cli/data/problem.h"

/* Gives a problem that has its shape the extents and the flag that the options ask for. */
bool sequences_describe(const options *given, problem *made);

/* Under --page-size, turns k and v into pools that hold the valid keys' pages in a shuffled order.
 * Data that they have is moved. */
bool sequences_page(const options *given, problem *made);

/* Seeds the valid rows of k or v, in pages or not, with the values of a whole seeded tensor. */
void sequences_seed_keys(const problem *made, uint64_t *state, float deviation,
                         const fm_tensor *keys);

/* Moves the scales of each key into pages, if the keys are in pages. */
bool sequences_page_scales(const problem *made, const char *name, fm_tensor *scales);

typedef struct sequence {
  int64_t queries, keys; /* the valid ones */
  int64_t first_query;   /* its position */
} sequence;

sequence sequence_of(const problem *of, int64_t b);

/* How many sequences there are to look at: one, where all have the same lengths. */
int64_t sequences_distinct(const problem *of);

/* Over the batch and the query heads, but `keys` over the key heads. */
typedef struct sequence_totals {
  double queries, keys, pairs;
} sequence_totals;

sequence_totals sequences_total(const problem *of);

#endif
