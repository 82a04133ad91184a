/* How far a result is from its reference, and how far it may be. */
#ifndef FM_CLI_DATA_ACCURACY_H
#define FM_CLI_DATA_ACCURACY_H

#include <stdbool.h>

#include "flashmod.h"

typedef struct accuracy {
  double row_tolerance;
  double row_error;       /* the largest relative L2 error of a row of out; infinite for a NaN */
  double lse_error;       /* the largest absolute error of lse or max_scores, likewise */
  size_t wrong_rows;      /* those past the tolerance, in out or in lse */
  int64_t first_wrong[3]; /* b, h and q */
} accuracy;

/* Compares contiguous host outputs, at the tolerance of got's dtypes. The reference's out is
 * float32, and got->lse may be absent. A NaN never passes, except that under match_nans a row
 * whose reference is all NaN has to be the same. */
accuracy accuracy_measure(const fm_call *got, const fm_call *reference, bool match_nans);

typedef struct gradient_accuracy {
  double tolerance, error; /* the largest of any row; infinite for a NaN */
  const char *name;        /* of the input whose gradient has that row */
  size_t row;
} gradient_accuracy;

/* Compares contiguous host gradients, at the tolerance of the dtype. The reference is float32, and
 * comes from the same out and lse. A row may be near zero by cancellation, so its L2 error is
 * relative to its own size plus that of a typical row. Each learned element counts as a row. */
gradient_accuracy gradient_accuracy_measure(const fm_gradients *got, const fm_gradients *reference,
                                            fm_dtype dtype);

#endif
