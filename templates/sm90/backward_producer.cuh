// The backward kernel's producer: one thread finds work and loads queries, one loads keys, and one
// warp writes the gradients of keys that no query keeps.
#pragma once
#include "templates/backward/gradients.cuh"
#include "templates/sm90/backward_storage.cuh"

namespace fm {

FM_DEVICE void load_queries(const fm_backward_args &args, const fm_backward_maps &maps,
                            HopperBuffers &shared, Cursor<config::kQStages> at) {
  Barrier &filled = shared.query_ring.acquire(at);
  const Item &item = shared.found.item;
  const Step &step = shared.steps[at.stage] = shared.step;
  Box box = box_at(args.walk.problem.keys, queries_of(args, item), step.tile.kv, kTileQueries,
                   step.head(item), item.b);
  filled.arrive_expecting(sizeof(QueryTile) + sizeof(DoutTile) + sizeof(QueryStats));
  shared.queries[at.stage].copy(maps.inputs.q, box, filled);
  shared.douts[at.stage].copy(maps.dout, box, filled);
  copy_bytes(&shared.stats[at.stage], &stats_of(args, step.number), sizeof(QueryStats), filled);
}

FM_DEVICE void schedule_items(const fm_backward_args &args, const fm_backward_maps &maps,
                              HopperBuffers &shared) {
  Cursor<config::kQStages> queries;
  unsigned items = 0;
  auto announce = [&](int kv_head) {
    Barrier &filled = shared.item_ring.acquire({0, items % 2});
    shared.items[items++ % HopperBuffers::kItems] = {shared.found.item, kv_head};
    filled.arrive();
  };
  for (unsigned index = block_index(); index < args.walk.schedule.items;
       index = next_item_index(args.walk, index)) {
    shared.found = find_item(args.walk, index);
    if (!shared.found.tiles) continue;
    announce(shared.found.kv_head);
    shared.walk = StepWalk(args, shared.found);
    do {
      shared.step = shared.walk.next(args, shared.found);
      load_queries(args, maps, shared, queries);
      queries = queries.next();
    } while (!shared.step.ends_item());
  }
  announce(-1);
}

FM_DEVICE void load_keys(const fm_backward_args &args, const fm_tensor_maps &maps,
                         HopperBuffers &shared) {
  Cursor<config::kKvStages> keys;
  for (unsigned items = 0;; ++items, keys = keys.next()) {
    shared.item_ring.wait({0, items % 2});
    const KeyItem &own = shared.items[items % HopperBuffers::kItems];
    if (own.kv_head < 0) return shared.key_ring.acquire(keys).arrive();
    Box box = box_at(args.walk.problem.queries, keys_of(args, own.item), own.item.q, kTileKeys,
                     own.kv_head, own.item.b);
    // With one stage they must wait for the last item's end, and can come only as far as L2.
    if constexpr (config::kKvStages == 1) {
      KeyTile::prefetch(maps.k, box);
      ValueTile::prefetch(maps.v, box);
    }
    shared.values[keys.stage].load(maps.v, box, shared.value_ring.acquire(keys));
    shared.keys[keys.stage].load(maps.k, box, shared.key_ring.acquire(keys));
    shared.item_ring.release_own({});
  }
}

template <int kWidth>
FM_DEVICE void store_zeros(const fm_backward_args &args, const fm_view &view,
                           const Assignment &empty) {
  constexpr int kVectors = kWidth / kVectorElements;
  Extent keys = keys_of(args, empty.item);
  Element *first = HeadRows<Element>(view, empty.item.b, empty.kv_head, keys).at(empty.item.q);
  int count = smaller(keys.stop - empty.item.q, kTileKeys) * kVectors;
#pragma unroll 1
  for (int i = opaque(thread_index()) % 32; i < count; i += 32) {
    reinterpret_cast<Vector *>(first + unsigned(i) / kVectors *
                                           view.row_stride)[unsigned(i) % kVectors] = {};
  }
}

// Items that visit no tile never reach the consumers.
FM_DEVICE void store_empty_items(const fm_backward_args &args, HopperBuffers &shared) {
  if (args.dk_sums.totals || (!FM_PLANNED && args.walk.problem.kv_len)) return;
  each_empty_item(args.walk, shared.empty, [&] {
    store_zeros<config::kHeadDim>(args, args.dk, shared.empty);
    store_zeros<config::kValueDim>(args, args.dv, shared.empty);
  });
}

FM_DEVICE void produce(const fm_backward_args &args, const fm_backward_maps &maps,
                       HopperBuffers &shared, int warp) {
  if (warp == 0) {
    if (is_elected()) schedule_items(args, maps, shared);
  } else if (warp == 1) {
    if (is_elected()) load_keys(args, maps.inputs, shared);
  } else if (warp == 2) {
    store_empty_items(args, shared);
  }
}

}  // namespace fm
