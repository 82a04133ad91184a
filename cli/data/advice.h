/* Says so where the problem that ran is likely not the one that the user had in mind. */
#ifndef FM_CLI_DATA_ADVICE_H
#define FM_CLI_DATA_ADVICE_H

#include "cli/data/problem.h"

/* `kept` counts the kept pairs, or at least one for each query that keeps any. */
void advise(const options *given, const problem *ran, double kept);

#endif
