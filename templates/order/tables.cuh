// The kernel that writes an ordered kernel's tables. Tokens go in the order of their grid, except
// that global ones go last, where they share a few tiles.
#pragma once
#include "templates/core/common.cuh"

#include "templates/abi/order_arguments.h"

namespace fm {

struct TableShared {
  int globals_before, globals;
  int warp_globals[FM_ORDER_THREADS / 32];
};

// One block's share of one table.
template <int kSide>
class TableWriter {
 public:
  FM_DEVICE TableWriter(const fm_order_args &args, const Words &mod, int slice, int part)
      : order_(args.order.sides[kSide]), scope_(args.scope), length_(args.lengths[kSide]) {
    scope_.words = mod.words;
    scope_.b = slice;
    table_ = args.tables[kSide] + (long long)slice * length_;
    first_ = int((long long)length_ * part / args.blocks_per_table);
    end_ = int((long long)length_ * (part + 1) / args.blocks_per_table);
  }

  FM_DEVICE void run(TableShared &shared) const {
    if constexpr (kSide == FM_ORDER_QUERIES ? variant::kGlobalQueries : variant::kGlobalKeys) {
      count_globals(shared);
      partition(shared);
    } else {
      for (int slot = first_ + thread_index(); slot < end_; slot += FM_ORDER_THREADS) {
        table_[slot] = token_of(slot);
      }
    }
  }

 private:
  FM_DEVICE int token_of(int slot) const { return fm_order_token(&order_, length_, slot); }

  FM_DEVICE bool is_global(int token) const {
    return kSide == FM_ORDER_QUERIES ? variant::is_global_query(scope_, token)
                                     : variant::is_global_key(scope_, token);
  }

  // Every block counts them all, which is quicker than waiting for the others' counts.
  FM_DEVICE void count_globals(TableShared &shared) const {
    if (thread_index() == 0) shared.globals_before = shared.globals = 0;
    int before = 0, all = 0;
#pragma unroll 8
    for (int token = thread_index(); token < length_; token += FM_ORDER_THREADS) {
      bool found = is_global(token);
      all += found;
      before += found && token < first_ && !order_.axes;
    }
#pragma unroll 1
    for (int slot = thread_index(); order_.axes && slot < first_; slot += FM_ORDER_THREADS) {
      before += is_global(token_of(slot));
    }
    sync_block();
    if (before) atomic_add(&shared.globals_before, before);
    if (all) atomic_add(&shared.globals, all);
    sync_block();
  }

  FM_DEVICE void partition(TableShared &shared) const {
    int passed = shared.globals_before;
    for (int base = first_; base < end_; base += FM_ORDER_THREADS) {
      int slot = base + thread_index(), token = token_of(smaller(slot, end_ - 1));
      bool found = slot < end_ && is_global(token);
      unsigned votes = ballot(found);
      if (lane_index() == 0) shared.warp_globals[thread_index() / 32] = count_bits(votes);
      sync_block();
      int before = passed + count_bits(votes & ~(kAllLanes << lane_index()));
#pragma unroll
      for (int warp = 0; warp < FM_ORDER_THREADS / 32; ++warp) {
        passed += shared.warp_globals[warp];
        if (warp < thread_index() / 32) before += shared.warp_globals[warp];
      }
      if (slot < end_) table_[found ? length_ - shared.globals + before : slot - before] = token;
      sync_block();
    }
  }

  const fm_token_order &order_;
  fm_scope scope_;
  int length_, first_, end_;
  int *table_;
};

}  // namespace fm

extern "C" __global__ void __launch_bounds__(FM_ORDER_THREADS, 1)
    fm_order_tokens(const __grid_constant__ fm_order_args args,
                    const __grid_constant__ fm::Words mod) {
  using namespace fm;
  __shared__ TableShared shared;
  wait_for_previous_kernel();
  let_next_kernel_start();
  int table = block_index() / args.blocks_per_table, part = block_index() % args.blocks_per_table;
  if (table % FM_ORDER_SIDES == FM_ORDER_QUERIES) {
    TableWriter<FM_ORDER_QUERIES>(args, mod, table / FM_ORDER_SIDES, part).run(shared);
  } else {
    TableWriter<FM_ORDER_KEYS>(args, mod, table / FM_ORDER_SIDES, part).run(shared);
  }
}
