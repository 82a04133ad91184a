/* Counts and samples of a call with key lists, which must be in host memory. */
#ifndef FM_RUNTIME_API_LIST_CENSUS_H
#define FM_RUNTIME_API_LIST_CENSUS_H

#include "runtime/api/inspect.h"

/* Fills the counts of an analysis that has its tile sizes. Its tiles are those of the lists. */
fm_status fm_take_list_census(const fm_mod *mod, const fm_checked *checked,
                              const fm_count_desc *how, fm_analysis *totals, fm_fault *fault);

/* Clears the kept pairs of a sample that no list names. It does nothing without lists. */
void fm_drop_unlisted(const fm_job *job, const fm_cpu_sequence *sequence,
                      const fm_sample_desc *desc);

#endif
