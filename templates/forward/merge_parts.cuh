// The module of fm_merge: a few separate partial results, each with its own dtype and strides.
#include "templates/forward/partial.cuh"

namespace fm::merge {

FM_DEVICE float element_of(const fm_merge_part &part, Row row, int column) {
  const long long offset = column * part.out.column_stride;
  if (part.is_f32) return row.in<float>(part.out)[offset];
  const unsigned short bits = row.in<unsigned short>(part.out)[offset];
  return part.is_bf16 ? float_of(unsigned(bits) << 16) : fm_widen_f16(bits);
}

// A lane reads its columns of every part before it writes them, and the warp writes the lse last,
// so the result may take the place of a part.
FM_DEVICE void merge_row(const fm_merge_parts_args &args, Row row) {
  const fm_merge_target &target = args.target;
  Partial whole = empty();
  for (int first = 0; first < target.columns; first += 32 * kColumns) {
    whole = empty();
#pragma unroll 2
    for (int i = 0; i < target.count; ++i) {
      Partial part[1] = {{*row.in<float>(args.parts[i].lse), 1.0f, {}}};
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const int column = first + lane_index() + 32 * c;
        if (column < target.columns) part[0].sums[c] = element_of(args.parts[i], row, column);
      }
      absorb(whole, part);
    }
    store_out(target, row, whole, first + lane_index(), 32);
  }
  sync_warp();
  if (lane_index() == 0) store_lse(target, row, whole);
}

}  // namespace fm::merge

extern "C" __global__ void __launch_bounds__(FM_MERGE_THREADS)
    fm_merge_parts(const __grid_constant__ fm_merge_parts_args args) {
  fm::wait_for_previous_kernel();
  fm::let_next_kernel_start();
  const unsigned row = fm::block_index() * (FM_MERGE_THREADS / 32) + fm::thread_index() / 32;
  const unsigned heads = args.target.heads, length = args.target.length;
  if (row >= args.rows) return;
  fm::merge::merge_row(args, {row / length / heads, row / length % heads, row % length});
}
