// Takes the place of sm90/primitives.cuh and sm90/wgmma.cuh. It follows fragment.cuh.
#pragma once
#include "tests/emulation/hopper.h"

namespace fm {

template <class T>
T &dynamic_shared() {
  return *static_cast<T *>(emulated_shared(0, sizeof(T)));
}

inline bool is_elected() {
  sync_warp();
  return lane_index() == 0;
}

struct alignas(8) Barrier {
  emulated_barrier state;

  void init(unsigned arrivals) { state = {0, 0, arrivals, arrivals}; }
  void arrive() { emulated_arrive(&state, 1, 0); }
  void arrive_once(bool wanted = true) {
    if (is_elected() && wanted) arrive();
  }
  void arrive_expecting(int bytes) { emulated_arrive(&state, 1, bytes); }
  void arrive_after_copies() {
    emulated_wait_for_copies();
    arrive();
  }
  void wait(unsigned parity) { emulated_wait_while(&state.phase, 1, parity); }
};

// No other block runs meanwhile, so the count is final once this one ends.
inline bool wait_for_count_unless(const unsigned *count, unsigned wanted, Barrier &ending) {
  if (*count != wanted) ending.wait(0);
  return *count == wanted;
}

struct Corner {
  int at[5];
  bool is_read_once;
};

inline void copy_tensor(void *to, const fm_tensor_map &map, Corner corner, Barrier &filled) {
  emulated_arrive(&filled.state, 0, -emulated_copy_tensor(shared_address(to), &map, corner.at));
}

inline void copy_bytes(void *to, const void *from, unsigned bytes, Barrier &filled) {
  for (unsigned i = 0; i < bytes / sizeof(Vector); ++i) {
    static_cast<Vector *>(to)[i] = static_cast<const Vector *>(from)[i];
  }
  emulated_arrive(&filled.state, 0, -int(bytes));
}

inline void add_bytes(float *to, const float *from, unsigned bytes) {
  emulated_start_adding(to, from, bytes);
}

inline void fence_for_async_additions() {}
inline void wait_for_bulk_reads() { emulated_finish_adding(); }
inline void wait_for_bulk_writes() { emulated_finish_adding(); }
inline void publish_barriers() { sync_block(); }
inline void prefetch_line(const void *) {}
inline void prefetch_map(const fm_tensor_map &) {}
inline void prefetch_bytes(const void *, unsigned) {}
inline void prefetch_tensor(const fm_tensor_map &, Corner) {}
inline void fence_for_async_reads() {}

inline void named_barrier_sync(int id) { emulated_named_barrier(id, 256, true); }
inline void sync_warpgroup(int id) { emulated_named_barrier(id, 128, true); }
inline void named_barrier_arrive(int id) { emulated_named_barrier(id, 256, false); }
inline void store_matrices(unsigned address, const unsigned *half2s) {
  emulated_stmatrix(address, half2s);
}

template <int kRegisters>
void give_up_registers() {}
template <int kRegisters>
void take_registers() {}
template <class T>
void pin(T &) {}

inline void wgmma_begin() {}
inline void wgmma_commit() { emulated_wgmma_commit(); }

template <int kStillRunning>
void wgmma_wait() {
  emulated_wgmma_wait(kStillRunning);
}

template <bool kLeftTransposed = false, bool kTransposed = false, int kColumns>
void wgmma(Fragment<kColumns> &d, unsigned long long a, unsigned long long b, int accumulate) {
  emulated_product product = {kColumns, config::kBfloat16Operands, accumulate != 0, nullptr, a,
                              b,        kLeftTransposed,           kTransposed,     FM_FP8};
  emulated_wgmma(d.values, &product);
}

template <bool kTransposed, int kColumns>
void wgmma(Fragment<kColumns> &d, const unsigned *a, unsigned long long b, int accumulate) {
  emulated_product product = {
      kColumns,    config::kBfloat16Operands, accumulate != 0, a, 0, b, false,
      kTransposed, FM_FP8 && !kTransposed};
  emulated_wgmma(d.values, &product);
}

}  // namespace fm
