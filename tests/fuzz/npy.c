/* Any bytes as a .npy file. Every element of one that is accepted can be read and converted. */
#include "cli/data/npy.h"

#include "cli/data/array.h"
#include "tests/fuzz/fuzz.h"

static void convert(const npy *file, fm_dtype dtype) {
  fm_tensor array;
  if (!array_create("the array", dtype, file->rank, file->sizes, &array)) return;
  for (size_t i = 0; i < array_count(&array); i++) {
    long double value = npy_element(file, i);
    bool stored = array_store(&array, i, value);
    if (dtype == FM_I64 && stored) REQUIRE(((const int64_t *)array.data)[i] == value);
  }
  free(array.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  npy file;
  if (npy_parse(data, size, &file)) return 0;
  convert(&file, (fm_dtype)(FM_BF16 + size % FM_I64));
  return 0;
}
