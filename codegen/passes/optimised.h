/* What the passes leave for the emitter and the notes. */
#ifndef FM_CODEGEN_PASSES_OPTIMISED_H
#define FM_CODEGEN_PASSES_OPTIMISED_H

#include "codegen/autodiff/backward.h"
#include "codegen/order/rewrite.h"
#include "codegen/passes/passes.h"
#include "codegen/variant.h"

/* The nodes that some roots need, in order, with a root last. */
typedef struct fm_needed {
  fm_id *ids;
  int count;
} fm_needed;

struct fm_variant {
  fm_work work; /* with the facts of every node */
  fm_math math;
  fm_split score, mask; /* a mod with no mask has True */
  fm_id keeps;          /* the mask's one root */
  fm_id factor;
  fm_id sink; /* -inf where the mod has none */
  fm_tile_test tile_test;
  bool has_tolerance;
  fm_id stays_below; /* the score test, or FM_NO_NODE without a tolerance */
  fm_id tiled_loads[FM_MAX_TILED_READS];

  /* A backward variant's score has more roots: dscore, then the derivative by each learned read. */
  fm_backward backward;
  fm_param_grad *param_grads; /* those of `backward`, in the work's graph */
  fm_id dscore_factor;        /* a constant, taken out of the derivative */

  fm_rewritten over_slots;       /* an ordered variant's program */
  fm_id globals[FM_ORDER_SIDES]; /* those of `over_slots`, in the work's graph */

  fm_tile_test host_tile_test;
  fm_needed may_keep_nodes, keeps_all_nodes;

  fm_id *dimensions; /* the program's, for ahead-of-time output */
  int dimension_count;

  bool *exact;      /* by node */
  int *first_words; /* by declaration: where it starts in fm_scope's words */
  fm_traits traits;
  fm_text notes;
};

/* dscore.c: in place of a lone score, folds the score and its derivatives into their roots. */
void fm_variant_fold_derivatives(fm_variant *variant, fm_id score);

/* tiled_reads.c: after hoisting. */
void fm_variant_find_tiled_reads(fm_variant *variant);
const fm_tiled_read *fm_variant_tiled_read(const fm_variant *variant, fm_id load); /* or NULL */

/* blocks.c: once the mask is normalised. */
void fm_variant_find_blocks(fm_variant *variant);

/* host_tile_test.c. The caller frees a list's ids. */
fm_needed fm_list_needed(fm_work *work, const fm_id *roots, int root_count);
void fm_variant_list_host_nodes(fm_variant *variant);

#endif
