/* A checked .mod file: its declarations, and its entry points as roots of one graph. */
#ifndef FM_DSL_PROGRAM_H
#define FM_DSL_PROGRAM_H

#include "base/arena.h"
#include "base/fault.h"
#include "base/hash.h"
#include "dsl/ir/graph.h"

typedef struct fm_program {
  fm_arena arena;
  fm_graph graph;          /* holds only nodes that a root or a default uses */
  fm_id score, mask, sink; /* float, bool and float; FM_NO_NODE where not defined */
  int declaration_count;
  fm_declaration *declarations;
  fm_id *defaults; /* for each declaration: over sizes and earlier parameters, or FM_NO_NODE */
  /* Covers the roots, and the declarations' order, dtypes and ranks. Names, defaults, comments and
   * spacing do not count. */
  fm_hash hash;
  fm_hash mask_hash;   /* likewise for the mask alone, and the declarations that it reads */
  const char *text;    /* the source, as it was decoded */
  const char *warning; /* "F.mod:LINE:COL: warning: ..." for each likely slip, or NULL */
} fm_program;

/* Reads the source, file name and defines of desc. A failure leaves nothing to free. */
fm_status fm_program_parse(const fm_mod_desc *desc, fm_program *program, fm_fault *fault);

void fm_program_free(fm_program *program);

#endif
