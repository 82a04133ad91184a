// The Hopper forward kernel: a persistent block of one producer warpgroup and up to three
// consumers, with one more warpgroup to widen an 8-bit cache.
#include "templates/forward/gaps.cuh"
#include "templates/sm90/forward_consumer.cuh"

#if FM_KEY_LISTS
#include "templates/lists/producer.cuh"
#else
#include "templates/sm90/forward_producer.cuh"
#endif
#include "templates/sm90/widener.cuh"

#ifndef FM_HELPERS_APART
#include "templates/helpers.cuh"
#endif

extern "C" __global__ void __launch_bounds__(fm::config::kThreads, fm::config::kResidentBlocks)
    fm_forward(const __grid_constant__ fm_forward_args args, const __grid_constant__ fm::Words mod,
               const __grid_constant__ fm_tensor_maps maps) {
  using namespace fm;
  ForwardStorage &shared = dynamic_shared<ForwardStorage>();
  begin_block(args, maps, shared);

  // In a lone block of two warpgroups, each already has all the registers that a thread can
  // address.
  constexpr bool kTrades = config::kThreads * config::kResidentBlocks > 256;
  constexpr int kProducerRegisters = config::kProducerRegisters;
  constexpr int kShare =
      (512 / config::kResidentBlocks - kProducerRegisters - kWidenerRegisters) / kConsumers / 8 * 8;
  constexpr int kConsumerRegisters = kShare < 248 ? kShare : 248;
  constexpr int kWarpgroups = config::kThreads / 128;
  static_assert(
      !kTrades || kProducerRegisters + kWidenerRegisters + kConsumers * kConsumerRegisters <=
                      512 / config::kResidentBlocks / kWarpgroups / 8 * 8 * kWarpgroups,
      "a consumer would wait for ever for registers that the block was never given");
  int warp = warp_index();
  if (warp < 4) {
    if constexpr (kTrades) give_up_registers<kProducerRegisters>();
    wait_for_previous_kernel();
    produce(args, mod, maps, shared, warp);
  } else if (is_widener(warp)) {
    widen(shared);
  } else {
    if constexpr (kTrades) take_registers<kConsumerRegisters>();
    wait_for_previous_kernel();
    Consumer(args, mod, shared, warp - 4).run();
  }
}
