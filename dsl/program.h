/* A checked .mod file: its declarations, and its entry points as roots of one graph. */
#ifndef FM_DSL_PROGRAM_H
#define FM_DSL_PROGRAM_H

#include "base/arena.h"
#include "base/fault.h"
#include "base/hash.h"
#include "dsl/ir/graph.h"

/* A declaration may have a default, and a formula for each dimension. */
enum { FM_FORMULAS_EACH = 1 + FM_MAX_RANK };

typedef struct fm_program {
  fm_arena arena;
  fm_graph graph;          /* holds only nodes that a root or a formula uses */
  fm_id score, mask, sink; /* float, bool and float; FM_NO_NODE where not defined */
  bool no_softmax;         /* there is a weight_mod, and `score` is its result: the weight itself */
  int declaration_count;
  fm_declaration *declarations;
  fm_id *defaults; /* for each declaration: over sizes and earlier parameters, or FM_NO_NODE */
  /* By declaration: an int where the dimension is FM_DIM_COMPUTED, else FM_NO_NODE. They follow the
   * defaults in the same array. */
  fm_id (*dimensions)[FM_MAX_RANK];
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
