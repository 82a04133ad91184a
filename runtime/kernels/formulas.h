/* The values that the host works out for a mod: defaults, and computed dimensions. */
#ifndef FM_RUNTIME_KERNELS_FORMULAS_H
#define FM_RUNTIME_KERNELS_FORMULAS_H

#include "runtime/kernels/mod.h"

/* Fills an evaluator's inputs, FM_INPUT_COUNT of them, with the scope's sizes and zeros. */
void fm_scope_inputs(const fm_scope *scope, fm_value *inputs);

/* The rule of a mod's interface, whose user is the mod. */
fm_formula_rule fm_mod_formula;

#endif
