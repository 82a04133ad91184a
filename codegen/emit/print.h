/* Prints nodes as C, for the body of one generated function. */
#ifndef FM_CODEGEN_EMIT_PRINT_H
#define FM_CODEGEN_EMIT_PRINT_H

#include "codegen/passes/optimised.h"

typedef struct fm_printer {
  const fm_variant *variant;
  fm_text *text;
  fm_split given;    /* the hoisted values that the function is handed */
  bool staged;       /* columns and diagonals come as words, not as fields */
  bool tiled;        /* the element may hold the tiled reads */
  const char *scope; /* "scope." or "scope->" */
  const char *q, *kv, *distance;
} fm_printer;

/* Writes a statement for each node that the roots need. */
void fm_print_statements(const fm_printer *self, const fm_id *roots, int root_count);

/* Appends the pattern, with $0, $1 and so on replaced by the values of those nodes. */
void fm_print(const fm_printer *self, const char *pattern, const fm_id *ids);

const char *fm_type_name(const fm_work *work, fm_id id);

/* "bool", "int", "long" or "float": ends the names of the operations that have a form for each. */
const char *fm_kind_name(const fm_work *work, fm_id id);

/* Where a staged value starts among its level's words. */
int fm_staged_word(const fm_work *work, const fm_hoisted *hoisted, int position);

/* print_node.c: appends the right-hand side of a node's statement. */
void fm_print_expression(const fm_printer *self, fm_id id);

/* Appends the fm_place that a load would have in a contiguous tensor. */
void fm_print_contiguous_place(const fm_printer *self, const fm_node *load);

/* notes.c: fills variant->notes. */
void fm_variant_write_notes(fm_variant *variant);

#endif
