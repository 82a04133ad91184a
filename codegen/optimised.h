/* What the passes leave for the emitter and the notes. */
#ifndef FM_CODEGEN_OPTIMISED_H
#define FM_CODEGEN_OPTIMISED_H

#include "codegen/passes.h"
#include "codegen/variant.h"

struct fm_variant {
  fm_work work; /* with the facts of every node */
  fm_math math;
  fm_split score, mask; /* a mod with no mask has True */
  fm_id factor;
  fm_id sink; /* -inf where the mod has none */
  fm_tile_test tile_test;

  fm_id blind_test;
  fm_id *blind_nodes; /* all that it needs, in order */
  int blind_node_count;

  bool *exact;      /* by node */
  int *first_words; /* by declaration: where it starts in fm_scope's words */
  bool *mask_reads; /* by declaration */
  fm_traits traits;
  fm_text notes;
};

/* notes.c */
void fm_variant_write_notes(fm_variant *variant);

#endif
