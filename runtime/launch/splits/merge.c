/* The merge kernels' arguments and grids. */
#include "runtime/launch/splits/merge.h"

#include "runtime/launch/layout.h"
#include "runtime/launch/parts.h"

_Static_assert(FM_MERGE_PARTS == FM_MAX_MERGED, "the kernel takes all that the API admits");

fm_merge_target fm_merge_target_of(const fm_tensor *out, const fm_tensor *lse, int64_t count) {
  return (fm_merge_target){fm_view_of(out),    fm_view_of(lse),    (int)out->sizes[1],
                           (int)out->sizes[2], (int)out->sizes[3], (int)count};
}

fm_status fm_count_merged_pieces(const fm_tensor *out, int64_t in_a_row, int64_t *pieces,
                                 fm_fault *fault) {
  double product =
      (double)out->sizes[0] * (double)out->sizes[1] * (double)out->sizes[2] * (double)in_a_row;
  if (product > INT32_MAX) return FM_FAIL(fault, FM_ERROR_LIMIT, "out has too many rows to merge");
  *pieces = (int64_t)product;
  return FM_OK;
}

fm_status fm_launch_merge_parts(const fm_loaded *loaded, int arch, const fm_merge_desc *desc,
                                fm_fault *fault) {
  int64_t rows = 0;
  FM_TRY(fm_count_merged_pieces(&desc->out, 1, &rows, fault));
  if (!rows) return FM_OK;
  fm_merge_parts_args args = {
      .target = fm_merge_target_of(&desc->out, &desc->lse, (int64_t)desc->count), .rows = rows};
  for (size_t i = 0; i < desc->count; i++) {
    const fm_tensor *out = &desc->outs[i];
    args.parts[i] = (fm_merge_part){fm_view_of(out), fm_view_of(&desc->lses[i]),
                                    out->dtype == FM_F32, out->dtype == FM_BF16};
  }
  fm_grid grid = {fm_divide_up(rows, FM_MERGE_THREADS / 32), FM_MERGE_THREADS, 0};
  return fm_enqueue_kernel(loaded->driver, arch, &(fm_kernel_launch){loaded->main, grid, {&args}},
                           desc->stream, fault);
}
