/* The optimiser's passes, in the order in which they run. A failure is left in work->graph. */
#ifndef FM_CODEGEN_PASSES_PASSES_H
#define FM_CODEGEN_PASSES_PASSES_H

#include "codegen/analysis/facts.h"

/* affine.c: copies a root of the program into the work's graph, with int sums and comparisons in
 * one normal form. A comparison of kv with q becomes one of kv - q if `compare_distances` is set,
 * and otherwise has kv on one side and q on the other. */
fm_id fm_normalise(fm_work *work, fm_id root, bool compare_distances);

/* The same in place, for roots that share much of their work. */
void fm_normalise_all(fm_work *work, fm_id *roots, int count, bool compare_distances);

/* scale.c: rewrites each root, over the score, as factor * value over the dot product, where
 * the factor is fixed for a head. */
typedef struct fm_scaled {
  fm_id factor, value;
} fm_scaled;

void fm_fold_scale(fm_work *work, const fm_id *roots, int count, fm_math math, fm_scaled *results);
fm_id fm_scaled_whole(fm_work *work, fm_scaled scaled);

/* id * factor, with the factor moved into the terms of a sum, where it can mostly be hoisted. */
fm_id fm_spread_factor(fm_work *work, fm_id id, float factor);

/* hoist.c: chooses the values that are worked out ahead of the function that runs for each element.
 */
#define FM_MAX_HOISTED 12

typedef struct fm_hoisted {
  int count;
  int words; /* 32 bits each */
  int cost;  /* of working them out, in instructions */
  fm_id ids[FM_MAX_HOISTED];
  bool divides[FM_MAX_HOISTED]; /* a Head also holds this value's fm_divisor */
} fm_hoisted;

typedef struct fm_split {
  fm_id *roots; /* the results of the function that runs for each element */
  int root_count;
  fm_hoisted at[FM_LEVEL_ELEMENT]; /* by level */
} fm_split;

void fm_stage_score(fm_work *work, fm_split *split);
void fm_hoist_mask_columns(fm_work *work, fm_split *split);
void fm_hoist_rows(fm_work *work, fm_split *split);
void fm_hoist_head(fm_work *work, fm_split *split, fm_id also_needed);

/* The position of a node among the values hoisted to its level, or -1. */
int fm_split_find(const fm_work *work, const fm_split *split, fm_id id);

/* For each node so far, whether the function that runs for each element computes it or is handed
 * it. The caller frees the array. */
bool *fm_split_live(fm_work *work, const fm_split *split);

/* Whether this is an int // or % that a Head's fm_divisor can serve. */
bool fm_divides_by_invariant(const fm_work *work, fm_id id);

/* steps.c: after staging, turns floats that are linear in kv or kv - q into base + rate * step. */
void fm_split_steps(fm_work *work, fm_split *split);

/* cost.c: estimates, in instructions and registers. */
typedef struct fm_cost {
  int instructions, special_ops, loads, registers;
} fm_cost;

fm_cost fm_node_cost(const fm_work *work, fm_id id, bool precise);
fm_cost fm_split_cost(fm_work *work, const fm_split *split, fm_math math);

/* The operand of a float sum that is a product to fuse with it, or -1. */
int fm_fused_operand(const fm_work *work, const fm_split *split, const bool *exact, fm_id id);

/* tile.c: bools over a tile's box and summaries. */
typedef struct fm_tile_test {
  fm_id keeps_all, may_keep;
} fm_tile_test;

/* Also chooses the work's summaries. */
fm_tile_test fm_derive_tile_test(fm_work *work, fm_id mask);

/* Whether the score is below FM_INPUT_LIMIT all over a tile, given FM_INPUT_REACH. It adds to the
 * summaries. */
fm_id fm_derive_score_test(fm_work *work, fm_id score);

/* Over the box alone, with no tensor read. */
fm_tile_test fm_derive_host_tile_test(fm_work *work, fm_id mask);

/* The same for a box of a grid, which holds the tokens whose every digit lies between those of
 * its first and its last. It is only an estimate. */
fm_tile_test fm_derive_grid_test(fm_work *work, fm_id mask);

/* A rough mask may have mostly partial tiles. It keeps some queries whatever the key, or it has a
 * window of any width, which shows as a clamp: a sum with a parameter may pass 32 bits. */
typedef enum fm_linearity { FM_NONLINEAR, FM_LINEAR_BUT_ROUGH, FM_LINEAR } fm_linearity;

/* linear.c: after the summaries are chosen. */
fm_linearity fm_mask_linearity(fm_work *work, fm_id mask);

#endif
