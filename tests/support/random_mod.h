/* Seeded random .mod files, and random values to bind to them. */
#ifndef FM_TESTS_SUPPORT_RANDOM_MOD_H
#define FM_TESTS_SUPPORT_RANDOM_MOD_H

#include "base/text.h"
#include "dsl/ir/eval.h"

enum { RANDOM_MOD_DECLARATIONS = 14, RANDOM_MOD_ELEMENTS = 512 };

uint64_t random_mod_bits(uint64_t *seed);
int random_mod_below(uint64_t *seed, int limit);

/* Forms are separated by semicolons. In a form, @ and a letter stand for another expression. */
typedef struct random_rule {
  char letter;
  const char *leaves, *branches;
} random_rule;

void random_mod_expand(uint64_t *seed, const random_rule *grammar, char letter, int depth,
                       fm_text *text);

/* The mask uses every operation, with values that wrap, overflow and turn NaN. The score and the
 * sink keep their floats tame, so that a rearranged sum stays close to the original. */
void random_mod_write(uint64_t *seed, fm_text *text);

typedef struct random_mod_data {
  fm_tensor tensors[RANDOM_MOD_DECLARATIONS];
  int64_t elements[RANDOM_MOD_DECLARATIONS][RANDOM_MOD_ELEMENTS];
} random_mod_data;

/* Fills `bound`, whose tensors then point into `data`. */
void random_mod_bind(uint64_t *seed, const fm_declaration *declarations, random_mod_data *data,
                     fm_bound *bound);

#endif
