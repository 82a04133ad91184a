// The producer warpgroup: one warp finds work, one loads K and V, and one writes empty rows.
#pragma once
#include "epilogue.cuh"
#include "hopper_shared.cuh"

namespace fm {

// One thread: turns items into requests, and loads each item's queries.
FM_DEVICE void schedule_items(const fm_forward_args &args, const fm_tensor_maps &maps,
                              HopperShared &shared) {
  unsigned requests = 0, items = 0;
  auto request = [&](const Request &wanted) {
    Barrier &filled = shared.request_ring.acquire(requests);
    shared.requests[shared.request_ring.stage(requests++)] = wanted;
    filled.arrive();
  };
  for (unsigned index = block_index(); index < args.schedule.items;
       index = next_item_index(args, index)) {
    Assignment found = find_item(args, index);
    if (!found.run_count) continue;
    const Item &item = shared.items[items % HopperShared::kItems] = found.item;
    TileWalk walk(found);
    for (int flags = Step::kFirst; !walk.done(); flags = 0) {
      Tile tile = walk.next(args.problem);
      request({{tile, walk.done() ? flags | Step::kLast : flags}, found.item.b, found.kv_head});
      if (flags) {
        Barrier &filled = shared.query_ring.acquire(items);
        shared.queries[shared.query_ring.stage(items++)].load(maps.q, item.q, item.h, item.b,
                                                              filled);
      }
    }
  }
  request({{{}, Step::kEnd}});
}

// One thread. V trails K by a step, which is the order in which consumers need them.
FM_DEVICE void load_tiles(const fm_tensor_maps &maps, HopperShared &shared) {
  Request previous = {};
  for (unsigned count = 0;; ++count) {
    shared.request_ring.wait(count);
    Request request = shared.requests[shared.request_ring.stage(count)];
    shared.request_ring.release(count).arrive();
    bool end = request.step.flags & Step::kEnd;

    Barrier &filled = shared.key_ring.acquire(count);
    unsigned stage = shared.key_ring.stage(count);
    shared.steps[stage] = request.step;
    if (end) {
      filled.arrive();
    } else {
      shared.keys[stage].load(maps.k, request.step.tile.kv, request.kv_head, request.b, filled);
    }
    if (count) {
      shared.values[shared.value_ring.stage(count - 1)].load(maps.v, previous.step.tile.kv,
                                                             previous.kv_head, previous.b,
                                                             shared.value_ring.acquire(count - 1));
    }
    if (end) return;
    previous = request;
  }
}

// One warp: items that visit no tile never reach the consumers.
FM_DEVICE void store_empty_items(const fm_forward_args &args, const Words &mod) {
  if (!variant::kHasMask && args.problem.kv_len) return;
  for (unsigned first = block_index(); first < args.schedule.items; first += 32 * block_count()) {
    unsigned own = first + lane_index() * block_count();
    unsigned empty = ballot(own < args.schedule.items && !find_item(args, own).run_count);
    for (; empty; empty &= empty - 1) {
      Item item = find_item(args, first + lowest_bit(empty) * block_count()).item;
#pragma unroll 1
      for (int slab = 0; slab < kConsumerWarps; ++slab) {
        store_empty_slab(args, mod, SlabPlace(args.problem, slab).in(args.problem, item));
      }
    }
  }
}

FM_DEVICE void produce(const fm_forward_args &args, const Words &mod, const fm_tensor_maps &maps,
                       HopperShared &shared, int warp) {
  if (warp == 0) {
    if (lane_index() == 0) schedule_items(args, maps, shared);
  } else if (warp == 1) {
    if (lane_index() == 0) load_tiles(maps, shared);
  } else if (warp == 2) {
    store_empty_items(args, mod);
  }
}

}  // namespace fm
