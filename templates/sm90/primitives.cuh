// Hopper's instructions for barriers, tensor copies and register trading.
#pragma once
#include "templates/core/common.cuh"

namespace fm {

template <class T>
FM_DEVICE T &dynamic_shared() {
  extern __shared__ __align__(1024) unsigned char shared_bytes[];
  return *reinterpret_cast<T *>(shared_bytes);
}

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
  FM_DEVICE void arrive_once(bool wanted = true) {
    asm volatile(
        "{ .reg .pred p; elect.sync _|p, 0xffffffff; setp.ne.and.b32 p, %1, 0, p;"
        " @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(shared_address(this)),
        "r"(int(wanted))
        : "memory");
  }

  FM_DEVICE void arrive_expecting(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  // One arrival, made once the cp.async copies that this thread has started are done.
  FM_DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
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

// Waits until a count that other blocks raise is `wanted`. It gives up, and returns false, once the
// first phase of `ending` is over.
FM_DEVICE bool wait_for_count_unless(const unsigned *count, unsigned wanted, Barrier &ending) {
  for (;;) {
    unsigned has_ended;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0;"
        " selp.b32 %0, 1, 0, p; }"
        : "=r"(has_ended)
        : "r"(shared_address(&ending))
        : "memory");
    if (has_ended) return false;
    if (read_count(count) == wanted) return true;
    asm volatile("nanosleep.u32 1000;");
  }
}

// True in one lane. The compiler then knows that the code under it has the warp to itself.
FM_DEVICE bool is_elected() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

FM_DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  sync_block();
}

FM_DEVICE void prefetch_map(const fm_tensor_map &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

FM_DEVICE void prefetch_line(const void *address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// Where a box starts in a tensor map. Only a ragged kernel's maps have a fifth dimension.
struct Corner {
  int at[5];
  bool is_read_once;
};

FM_DEVICE void copy_tensor(void *to, const fm_tensor_map &map, Corner corner, Barrier &filled) {
  const int *at = corner.at;
#if FM_HINTS_L2
  constexpr unsigned long long kEvictFirst = 0x12f0000000000000,
                               kEvictNormally = 0x1000000000000000;
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(shared_address(to)),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),
      "r"(shared_address(&filled)), "l"(corner.is_read_once ? kEvictFirst : kEvictNormally)
      : "memory");
#elif FM_RAGGED
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(shared_address(to)),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),
      "r"(shared_address(&filled))
      : "memory");
#else
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(shared_address(&filled))
      : "memory");
#endif
}

FM_DEVICE void prefetch_tensor(const fm_tensor_map &map, Corner corner) {
  const int *at = corner.at;
#if FM_RAGGED
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map),
               "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]));
#else
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]));
#endif
}

FM_DEVICE void prefetch_bytes(const void *from, unsigned bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

FM_DEVICE void copy_bytes(void *to, const void *from, unsigned bytes, Barrier &filled) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&filled))
      : "memory");
}

// Lets wgmma and TMA read what this thread has stored in shared memory, or has seen stored.
FM_DEVICE void fence_for_async_reads() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Adds floats from shared memory to global memory.
FM_DEVICE void add_bytes(float *to, const float *from, unsigned bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
      " cp.async.bulk.commit_group;" ::"l"(to),
      "r"(shared_address(from)), "r"(bytes)
      : "memory");
}

// Orders such additions with this thread's own accesses to global memory.
FM_DEVICE void fence_for_async_additions() {
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

// Until this thread's additions have read their floats, or have finished.
FM_DEVICE void wait_for_bulk_reads() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
FM_DEVICE void wait_for_bulk_writes() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// The reverse of load_matrices().
FM_DEVICE void store_matrices(unsigned address, const unsigned *half2s) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(half2s[0]), "r"(half2s[1]), "r"(half2s[2]), "r"(half2s[3])
               : "memory");
}

// Named barriers between two warpgroups. Barrier 0 is sync_block()'s.
FM_DEVICE void named_barrier_sync(int id) {
  asm volatile("bar.sync %0, 256;" ::"r"(id) : "memory");
}
FM_DEVICE void named_barrier_arrive(int id) {
  asm volatile("bar.arrive %0, 256;" ::"r"(id) : "memory");
}

// The same within one warpgroup.
FM_DEVICE void sync_warpgroup(int id) { asm volatile("bar.sync %0, 128;" ::"r"(id) : "memory"); }

template <int kRegisters>
FM_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
FM_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace fm
