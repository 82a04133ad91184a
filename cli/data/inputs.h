/* What the user's files hold: a mod, and tensors. Failures are reported. */
#ifndef FM_CLI_DATA_INPUTS_H
#define FM_CLI_DATA_INPUTS_H

#include "cli/options.h"

/* Parses the operand, with the -D overrides. */
bool mod_load(const options *given, fm_mod **mod);

/* Describes the mod without parsing it. Gives its source, for the caller to free, or NULL. */
char *mod_read(const options *given, fm_mod_desc *desc);

/* Also prints its warnings. */
bool mod_parse(const fm_mod_desc *desc, fm_mod **mod);

/* Reads folder/NAME.npy as the expected dtype. Its dims are sizes, or FM_DIM_ANY; the layout spells
 * them for error messages, as in "[B, H, Q_LEN, D]", and may be NULL. Free the array either way. */
bool tensor_load(const char *folder, const fm_declaration *expected, const char *layout,
                 fm_tensor *array);

#endif
