/* The scales of a problem's 8-bit tensors. Failures are reported. */
#ifndef FM_CLI_DATA_SCALES_H
#define FM_CLI_DATA_SCALES_H

#include "cli/data/problem.h"

/* The deviation of a seeded q, k or v. Its seeded scales bring that back to about 1. */
float scales_deviation(const options *given, const fm_tensor *scaled);

/* Under --scales, reads q_scale.npy and the like, or seeds them. */
bool scales_load(const options *given, problem *made);

#endif
