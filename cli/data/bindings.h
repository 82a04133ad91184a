/* Values for a mod's declarations: parameters from --set, and tensors from --inputs or a seed. */
#ifndef FM_CLI_DATA_BINDINGS_H
#define FM_CLI_DATA_BINDINGS_H

#include "cli/data/problem.h"

/* For a problem that has its mod and its shape. Failures are reported. */
bool bindings_create(const options *given, problem *made);

#endif
