/* From a problem to the pictures and the curve of its figure. Failures are reported. */
#ifndef FM_CLI_FIGURE_SAMPLING_H
#define FM_CLI_FIGURE_SAMPLING_H

#include "cli/data/problem.h"
#include "cli/figure/figure.h"

/* Fills all of a zeroed figure but its titles. Free it either way. */
bool figure_sample(const options *given, const problem *shown, const fm_kernel_desc *kernel,
                   const fm_analysis *tiles, figure *drawn);
void figure_free(figure *drawn);

#endif
