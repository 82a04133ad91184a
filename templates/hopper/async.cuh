// Hopper's barriers, tensor copies and register trading.
#pragma once
#include "common.cuh"

namespace fm {

struct Barrier {
  unsigned long long state;

  FM_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals));
  }

  FM_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // One arrival for the warp. It is predicated, since a branch would split the caller's schedule.
  FM_DEVICE void arrive_once() {
    asm volatile(
        "{ .reg .pred p; elect.sync _|p, 0xffffffff; @p mbarrier.arrive.shared::cta.b64 _, [%0]; "
        "}" ::"r"(shared_address(this))
        : "memory");
  }

  FM_DEVICE void arrive_expecting(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  FM_DEVICE void wait(unsigned parity) {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
        " @!p bra again; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

// The barriers of a ring of buffers. Both sides name a buffer by how many came before it.
template <unsigned kStages>
struct Ring {
  Barrier filled[kStages], drained[kStages];

  static FM_DEVICE unsigned stage(unsigned count) { return count % kStages; }

  FM_DEVICE void init(int readers) {
#pragma unroll
    for (unsigned i = 0; i < kStages; ++i) {
      filled[i].init(1);
      drained[i].init(readers);
    }
  }

  // Waits for the buffer to be free, and returns the barrier that announces its contents.
  FM_DEVICE Barrier &acquire(unsigned count) {
    drained[stage(count)].wait((count / kStages + 1) % 2);
    return filled[stage(count)];
  }

  FM_DEVICE void wait(unsigned count) { filled[stage(count)].wait(count / kStages % 2); }
  FM_DEVICE Barrier &release(unsigned count) { return drained[stage(count)]; }
};

FM_DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  sync_block();
}

FM_DEVICE void prefetch_map(const fm_tensor_map &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Copies one box. Whatever lies outside the tensor arrives as zero.
FM_DEVICE void copy_box(void *to, const fm_tensor_map &map, int column, int row, int head, int b,
                        Barrier &filled) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
      "l"(&map), "r"(column), "r"(row), "r"(head), "r"(b), "r"(shared_address(&filled))
      : "memory");
}

// Named barriers between two warpgroups. Barrier 0 is sync_block()'s.
FM_DEVICE void pair_wait(int id) { asm volatile("bar.sync %0, 256;" ::"r"(id) : "memory"); }
FM_DEVICE void pair_signal(int id) { asm volatile("bar.arrive %0, 256;" ::"r"(id) : "memory"); }

template <int kRegisters>
FM_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
FM_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace fm
