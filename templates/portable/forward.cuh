// The portable forward kernel: one block for each work tile, whose warps all load and compute.
#include "templates/portable/forward_pass.cuh"

#ifndef FM_HELPERS_APART
#include "templates/helpers.cuh"
#endif

extern "C" __global__ void __launch_bounds__(fm::config::kThreads, fm::config::kResidentBlocks)
    fm_forward(const __grid_constant__ fm_forward_args args,
               const __grid_constant__ fm::Words mod) {
  using namespace fm;
  let_next_kernel_start();
  wait_for_previous_kernel();

  // Values too wide for the registers take several passes, each of which finds the scores again.
#pragma unroll 1
  for (int column = 0; column < config::kValueDim; column += config::kValuePart) {
    if (column) sync_block();
    // Found again for each pass, so that it holds no registers through the one before.
    Assignment found = find_work_tile(
        args, config::kValuePart < config::kValueDim ? opaque(block_index()) : block_index());
    KeyLoader loader(args, found.work_tile, found.kv_head);
    AttentionPass<KeyLoader>(args, mod, found.work_tile, loader, column)
        .run(TileWalk(args.problem, found));
  }
}
