/* The kernel that merges split rows, run on the host and compared with float64 sums. */
#include <math.h>

#include "runtime/kernels/utilities.h"
#include "runtime/launch/merge.h"
#include "tests/gpu/expect.h"

enum { ARCH = 90, ROWS = 4, MOST_SPLITS = 400, MOST_COLUMNS = 40 };

/* Row 0 is ordinary, row 1 has empty splits, row 2 has no others, and row 3 has a NaN. */
static float outs[MOST_SPLITS][ROWS][MOST_COLUMNS];
static fm_row_weight weights[MOST_SPLITS][ROWS];

typedef struct result {
  float out[ROWS][MOST_COLUMNS], lse[ROWS];
} result;

static void fill(int splits) {
  for (int split = 0; split < MOST_SPLITS; split++) {
    for (int row = 0; row < ROWS; row++) {
      bool empty = split >= splits || row == 2 || (row == 1 && split % 3 == 1);
      weights[split][row] =
          empty ? (fm_row_weight){-INFINITY, 0}
                : (fm_row_weight){4 * sinf((float)(split * 7 + row)) - 100, (float)(1 + split % 5)};
      for (int d = 0; d < MOST_COLUMNS; d++)
        outs[split][row][d] = empty ? NAN : cosf((float)(split + d * row + d));
    }
  }
  weights[splits - 1][3].total = NAN;
}

static result merge(int splits, int columns) {
  fm_fault fault;
  fm_runtime *runtime = NULL;
  fm_context *context = NULL;
  fm_binary *binary = NULL;
  void *module = NULL;
  assert_int_equal(fm_runtime_resolve(&runtime, &fault), FM_OK);
  assert_int_equal(fm_context_get(NULL, &context, &fault), FM_OK);
  assert_int_equal(
      fm_utility_binary(runtime, (fm_utility_key){FM_UTILITY_MERGE, ARCH, FM_F32}, &binary, &fault),
      FM_OK);
  fm_loaded loaded = {.driver = context->driver};
  assert_false(loaded.driver->cuModuleLoadData(&module, binary->compiled.code.bytes));
  assert_false(loaded.driver->cuModuleGetFunction(&loaded.merge, module, "fm_merge_splits"));
  result got = {0};
  const int64_t row = MOST_COLUMNS;
  static _Alignas(16) float sums[MOST_SPLITS * ROWS * MOST_COLUMNS];
  for (int i = 0; i < splits * ROWS * columns; i++)
    sums[i] = outs[i / columns / ROWS][i / columns % ROWS][i % columns];
  fm_tensor out = {got.out, FM_F32, 4, {1, 2, 2, columns}, {0, 2 * row, row, 1}};
  fm_tensor lse = {got.lse, FM_F32, 3, {1, 2, 2}, {0, 2, 1}};
  fm_job job = {.call = &(fm_call){.out = out, .lse = lse}};
  fm_partials partials = {sums, weights[0], splits};
  fm_merge_splits_args args;
  fm_kernel_launch step;
  assert_int_equal(fm_merge_splits_launch(&loaded, &partials, &job, &args, &step, &fault), FM_OK);
  assert_int_equal(fm_enqueue_kernel(loaded.driver, ARCH, &step, NULL, &fault), FM_OK);
  return got;
}

static void check_row(const result *got, int row, int columns) {
  double total = 0, sums[MOST_COLUMNS] = {0};
  for (int split = 0; split < MOST_SPLITS; split++) {
    double weight = exp((double)weights[split][row].top);
    total += weight * weights[split][row].total;
    for (int d = 0; weight > 0 && d < columns; d++) sums[d] += weight * outs[split][row][d];
  }
  assert_true(fabs(got->lse[row] - log(total)) < 1e-5);
  for (int d = 0; d < MOST_COLUMNS; d++)
    assert_true(fabs(got->out[row][d] - sums[d] / total) < 1e-6);
}

static void merges_any_number_of_splits(void **state) {
  (void)state;
  const int cases[][2] = {{1, 4}, {2, 40}, {5, 37}, {33, 32}, {132, 1}, {170, 36}, {350, 3}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    int splits = cases[i][0], columns = cases[i][1];
    fill(splits);
    result got = merge(splits, columns), longer = merge(MOST_SPLITS, columns);
    check_row(&got, 0, columns);
    check_row(&got, 1, columns);
    assert_true(got.lse[2] == -INFINITY && got.out[2][columns - 1] == 0);
    assert_true(isnan(got.lse[3]) && isnan(got.out[3][columns - 1]));
    assert_memory_equal(got.out, longer.out, 3 * sizeof *got.out);
    assert_memory_equal(got.lse, longer.lse, 3 * sizeof *got.lse);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(merges_any_number_of_splits)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
