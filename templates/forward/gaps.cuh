// FM_CALL_FILL_GAPS: the rows of a packed batch that are in no sequence get the result of no keys.
#pragma once
#include "templates/core/sequence.cuh"

namespace fm {

FM_DEVICE void store_no_weight(const fm_view &view, int h, int row) {
  if (lane_index() || !view.data) return;
  static_cast<float *>(view.data)[h * view.head_stride + row * view.row_stride] = -infinity();
}

// One warp of every block calls it. The first blocks each look at every gap, and share its rows.
FM_DEVICE void fill_gaps(const fm_forward_args &args) {
#if FM_RAGGED
  const fm_problem &problem = args.problem;
  const unsigned workers = smaller(block_count(), 256u);
  if (!args.fills_gaps || block_index() >= workers) return;
#pragma unroll 1
  for (int first = 0; first <= problem.batch; first += 32) {
    // The gap before sequence b.
    const int b = smaller(first + lane_index(), problem.batch);
    const Extent before = find_rows(problem.queries, larger(b - 1, 0), problem.q_len);
    const int from = b ? before.row_offset + before.stop : 0, rows = problem.queries.packed_rows;
    const int to = b < problem.batch ? smaller(problem.queries.starts[b], rows) : rows;
#pragma unroll 1
    for (unsigned gaps = ballot(b == first + lane_index() && from < to); gaps; gaps &= gaps - 1) {
      const int end = from_lane(to, lowest_bit(gaps));
#pragma unroll 1
      for (int row = from_lane(from, lowest_bit(gaps)) + block_index(); row < end; row += workers) {
#pragma unroll 1
        for (int h = 0; h < problem.heads; ++h) {
          Output *out = static_cast<Output *>(args.out.data) + h * args.out.head_stride +
                        row * args.out.row_stride;
#pragma unroll 1
          for (int column = lane_index(); column < config::kValueDim; column += 32) {
            out[column * args.out.column_stride] = 0;
          }
          store_no_weight(args.lse, h, row);
          if (config::kMaxScores) store_no_weight(args.max_scores, h, row);
        }
      }
    }
  }
#endif
}

}  // namespace fm
