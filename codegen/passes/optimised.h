/* What the passes leave for the emitter and the notes. */
#ifndef FM_CODEGEN_PASSES_OPTIMISED_H
#define FM_CODEGEN_PASSES_OPTIMISED_H

#include "codegen/autodiff/backward.h"
#include "codegen/passes/passes.h"
#include "codegen/variant.h"

/* The nodes that a root needs, in order, with the root last. */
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

  /* A backward variant's score has more roots: its slope, then the slope of each of its terms. */
  fm_backward backward;
  fm_term *terms;     /* those of `backward`, in the work's graph */
  fm_id slope_factor; /* a constant, taken out of the slope */

  fm_tile_test blind_test;
  fm_needed may_keep_nodes, keeps_all_nodes;

  bool *exact;      /* by node */
  int *first_words; /* by declaration: where it starts in fm_scope's words */
  fm_traits traits;
  fm_text notes;
};

/* slopes.c: in place of a lone score, folds the score and its derivatives into their roots. */
void fm_variant_fold_slopes(fm_variant *variant, fm_id score);

/* blind.c */
void fm_variant_list_blind_nodes(fm_variant *variant);

/* notes.c */
void fm_variant_write_notes(fm_variant *variant);

#endif
