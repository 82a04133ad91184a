/* The lists of --key-lists: from a file, or seeded. Failures are reported. */
#ifndef FM_CLI_DATA_KEY_LISTS_H
#define FM_CLI_DATA_KEY_LISTS_H

#include "cli/data/problem.h"

/* Follows sequences_describe. It does nothing without the option. */
bool key_lists_load(const options *given, problem *made);

#endif
