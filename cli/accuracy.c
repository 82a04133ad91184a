/* Comparing results row by row, so that one bad row cannot hide among many good ones. */
#include "cli/accuracy.h"

#include <math.h>

#include "cli/array.h"

static const double lse_absolute_tolerance = 2e-3, lse_relative_tolerance = 1e-3;

static double row_tolerance(fm_dtype dtype) {
  return dtype == FM_BF16 ? 1.2e-2 : dtype == FM_F16 ? 2.5e-3 : 2e-5;
}

static double element(const fm_tensor *array, size_t index) {
  float value = NAN;
  fm_floats_widen((char *)array->data + index * fm_dtype_size(array->dtype), 1, array->dtype,
                  &value);
  return value;
}

static double distance(double got, double wanted, bool match_nans) {
  if (got == wanted || (match_nans && isnan(got) && isnan(wanted))) return 0;
  return isnan(got - wanted) ? INFINITY : fabs(got - wanted);
}

static double row_error(const fm_tensor *got, const fm_tensor *reference, size_t row,
                        bool match_nans) {
  size_t width = (size_t)got->sizes[3];
  double error = 0, size = 0;
  for (size_t i = row * width; i < (row + 1) * width; i++) {
    double wanted = ((const float *)reference->data)[i];
    double apart = distance(element(got, i), wanted, match_nans);
    error += apart * apart;
    size += isfinite(wanted) ? wanted * wanted : 0;
  }
  return error == 0 ? 0 : sqrt(error / size);
}

accuracy accuracy_measure(const fm_call *got, const fm_call *reference, bool match_nans) {
  accuracy found = {.row_tolerance = row_tolerance(got->q.dtype)};
  for (size_t row = 0, rows = array_count(&reference->lse); row < rows; row++) {
    double error = row_error(&got->out, &reference->out, row, match_nans);
    double lse = element(&reference->lse, row);
    double lse_error = got->lse.rank ? distance(element(&got->lse, row), lse, match_nans) : 0;
    double lse_tolerance =
        isfinite(lse) ? lse_absolute_tolerance + lse_relative_tolerance * fabs(lse) : 0;
    found.row_error = fmax(found.row_error, error);
    found.lse_error = fmax(found.lse_error, lse_error);
    if (error <= found.row_tolerance && lse_error <= lse_tolerance) continue;
    if (found.wrong_rows++) continue;
    for (int i = 0; i < 3; i++) {
      found.first_wrong[i] = (int64_t)row / reference->lse.strides[i] % reference->lse.sizes[i];
    }
  }
  return found;
}
