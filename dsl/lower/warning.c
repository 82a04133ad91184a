/* Likely slips in a valid file. A program keeps the first. */
#include <stdio.h>

#include "dsl/lower/lower.h"

void fm_warn(fm_lowering *lowering, int at, const char *sentence) {
  fm_program *program = lowering->program;
  if (program->warning || lowering->source->define) return;
  program->warning = fm_source_warning(lowering->source, at, sentence, &program->arena);
}

/* `q >= kv & kv >= 4` means `q >= (kv & kv) >= 4`, which has no type error. `q & 1 == 0` means what
 * its writer thinks, so beside one comparison only a bool joined to an int gives the slip away. */
void fm_warn_of_missing_brackets(fm_lowering *lowering, const fm_ast *link, fm_item a, fm_item b) {
  if (link->op != FM_BIT_AND && link->op != FM_BIT_OR && link->op != FM_BIT_XOR) return;
  bool mixes_types = a.kind == FM_ITEM_SCALAR && b.kind == FM_ITEM_SCALAR && a.type != b.type;
  bool is_slip = link->setting == FM_BETWEEN_COMPARISONS ||
                 (link->setting == FM_BESIDE_COMPARISON && mixes_types);
  if (!is_slip) return;
  const char *spelling = fm_operator_spelling(link->op);
  char sentence[160];
  (void)snprintf(sentence, sizeof sentence,
                 "'%s' binds more tightly than a comparison; put brackets around each comparison, "
                 "or around the '%s' and its operands if that is meant",
                 spelling, spelling);
  fm_warn(lowering, link->at, sentence);
}
