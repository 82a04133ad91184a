// The portable forward kernel: a block takes one work tile, or its share of them all, and its warps
// all load and compute.
#include "templates/forward/gaps.cuh"
#include "templates/mask/long_rows.cuh"
#include "templates/mask/stream_k.cuh"
#include "templates/portable/forward_pass.cuh"

#ifndef FM_HELPERS_APART
#include "templates/helpers.cuh"
#endif

namespace fm {

FM_DEVICE void attend(const fm_forward_args &args, const Words &mod, const Assignment &found,
                      int value_column) {
  KeyLoader loader(args, found.work_tile, found.kv_head);
  AttentionPass<KeyLoader>(args, mod, found.work_tile, loader, value_column)
      .run(walk_of(args.problem, mod, found));
}

}  // namespace fm

extern "C" __global__ void __launch_bounds__(fm::config::kThreads, fm::config::kResidentBlocks)
    fm_forward(const __grid_constant__ fm_forward_args args,
               const __grid_constant__ fm::Words mod) {
  using namespace fm;
  let_next_kernel_start();
  wait_for_previous_kernel();
  if (thread_index() < 32) fill_gaps(args);

    // Values too wide for the registers take several passes, each of which finds the scores again.
#pragma unroll 1
  for (int column = 0; column < config::kValueDim; column += config::kValuePart) {
#if FM_SPLITS && !FM_KEY_LISTS
    StreamK(args, mod).each_assignment([&](const Assignment &found) {
      attend(args, mod, found, column);
      sync_block();
    });
#elif FM_KEY_LISTS
    if (column) sync_block();
    const ListedWork found = find_listed_work(args, block_index());
    if (!found.has_rows) return;
    KeyLoader loader(args, found.work_tile, found.kv_head);
    AttentionPass<KeyLoader>(args, mod, found.work_tile, loader, column)
        .run(WarpListWalk(args, found, dynamic_shared_address()));
#else
    if (column) sync_block();
    // Found again for each pass, so that it holds no registers through the one before.
    bool repeats = config::kValuePart < config::kValueDim;
    unsigned turn = repeats ? opaque(block_index()) : block_index();
    attend(args, mod, find_work_tile(args, long_rows_first(args, turn)), column);
#endif
  }
}
