/* The merge kernels' arguments and grids. */
#include "runtime/launch_merge.h"

#include "runtime/launch_layout.h"
#include "runtime/launch_parts.h"
#include "templates/merge_arguments.h"

_Static_assert(FM_MERGE_PARTS == FM_MAX_MERGED, "the kernel takes all that the API admits");

/* Leaves out the tensor's first `skipped` dimensions. */
static fm_view merge_view(const fm_tensor *tensor, int skipped) {
  if (!tensor->rank) return (fm_view){0};
  const int64_t *strides = tensor->strides + skipped;
  return (fm_view){.data = tensor->data,
                   .batch_stride = strides[0],
                   .head_stride = strides[1],
                   .row_stride = strides[2],
                   .column_stride = tensor->rank - skipped > 3 ? strides[3] : 0};
}

static fm_merge_target merge_target(const fm_tensor *out, const fm_tensor *lse, int64_t count) {
  return (fm_merge_target){merge_view(out, 0), merge_view(lse, 0), (int)out->sizes[1],
                           (int)out->sizes[2], (int)out->sizes[3], (int)count};
}

static fm_status count_pieces(const fm_tensor *out, int64_t in_a_row, int64_t *pieces,
                              fm_fault *fault) {
  double product =
      (double)out->sizes[0] * (double)out->sizes[1] * (double)out->sizes[2] * (double)in_a_row;
  if (product > INT32_MAX) return FM_FAIL(fault, FM_ERROR_LIMIT, "out has too many rows to merge");
  *pieces = (int64_t)product;
  return FM_OK;
}

static bool reads_as_vectors(const fm_tensor *outs) {
  bool fits = (uintptr_t)outs->data % (FM_MERGE_COLUMNS * sizeof(float)) == 0 &&
              outs->strides[4] == 1 && outs->sizes[4] % FM_MERGE_COLUMNS == 0;
  for (int i = 0; i < 4; i++) fits &= outs->strides[i] % FM_MERGE_COLUMNS == 0;
  return fits;
}

fm_status fm_launch_merge_splits(const fm_loaded *loaded, int arch, const fm_tensor *outs,
                                 const fm_tensor *lses, const fm_job *job, fm_fault *fault) {
  const fm_call *call = job->call;
  const fm_tensor *out = &call->out;
  int64_t splits = outs->sizes[0], blocks = 0;
  int64_t strips = fm_divide_up(out->sizes[3], (int64_t)FM_MERGE_TEAM * FM_MERGE_COLUMNS);
  FM_TRY(count_pieces(out, strips, &blocks, fault));
  if (!blocks) return FM_OK;
  fm_merge_splits_args args = {merge_target(out, &call->lse, splits),
                               merge_view(outs, 1),
                               merge_view(lses, 1),
                               outs->strides[0],
                               lses->strides[0],
                               (int)strips,
                               reads_as_vectors(outs),
                               call->queries.starts,
                               job->shape.batch,
                               0};
  int64_t threads = fm_clamp(32 * fm_divide_up(splits * FM_MERGE_TEAM, 32), 32, FM_MERGE_THREADS);
  fm_grid grid = {blocks, (int)threads, 0};
  return fm_enqueue_kernel(loaded, &(fm_recipe){.arch = arch}, loaded->merge, grid, call->stream,
                           (void *[]){&args}, fault);
}

fm_status fm_launch_merge_parts(const fm_loaded *loaded, int arch, const fm_merge_desc *desc,
                                fm_fault *fault) {
  int64_t rows = 0;
  FM_TRY(count_pieces(&desc->out, 1, &rows, fault));
  if (!rows) return FM_OK;
  fm_merge_parts_args args = {.target = merge_target(&desc->out, &desc->lse, (int64_t)desc->count),
                              .rows = rows};
  for (size_t i = 0; i < desc->count; i++) {
    const fm_tensor *out = &desc->outs[i];
    args.parts[i] = (fm_merge_part){merge_view(out, 0), merge_view(&desc->lses[i], 0),
                                    out->dtype == FM_F32, out->dtype == FM_BF16};
  }
  fm_grid grid = {fm_divide_up(rows, FM_MERGE_THREADS / 32), FM_MERGE_THREADS, 0};
  return fm_enqueue_kernel(loaded, &(fm_recipe){.arch = arch}, loaded->merge, grid, desc->stream,
                           (void *[]){&args}, fault);
}
