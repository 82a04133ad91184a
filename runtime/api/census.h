/* Counts the tiles and pairs that a mask keeps: exactly, or from a sample where that is allowed. */
#ifndef FM_RUNTIME_API_CENSUS_H
#define FM_RUNTIME_API_CENSUS_H

#include "runtime/kernels/select.h"

/* Fills the counts of an analysis that has its tile sizes. */
fm_status fm_take_census(fm_kernel *kernel, const fm_variant *variant, const fm_checked *checked,
                         const fm_count_desc *how, fm_analysis *totals, fm_fault *fault);

#endif
