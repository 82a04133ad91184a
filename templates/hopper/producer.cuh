// The producer warpgroup: one warp finds work, one loads K and V, and one writes empty rows.
#pragma once
#include "epilogue.cuh"
#include "hopper_shared.cuh"

namespace fm {

// One thread: turns items into requests, and loads each item's queries.
FM_DEVICE void schedule_items(const fm_forward_args &args, const fm_tensor_maps &maps,
                              HopperShared &shared) {
  const fm_problem &problem = args.problem;
  Cursor<HopperShared::kRequests> requests;
  Cursor<config::kQStages> queries;
  auto request = [&](const Request &wanted) {
    Barrier &filled = shared.request_ring.acquire(requests);
    shared.requests[requests.stage] = wanted;
    filled.arrive();
    requests = requests.next();
  };
  for (unsigned index = block_index(), items = 0; index < args.schedule.items;
       index = next_item_index(args, index)) {
    Assignment found = find_item(args, index);
    if (!found.tiles) continue;
    const Item &item = shared.items[items++ % HopperShared::kItems] = found.item;
    TileWalk walk(problem, found);
    for (bool first = true; !walk.done(); first = false) {
      Tile tile = walk.next();
      Extent keys = item.keys(problem);
      int flags = first * Step::kFirst | walk.done() * Step::kLast |
                  TileMask::is_needed(keys.end, tile) * Step::kMasked;
      request({{tile, flags},
               box_at(problem.keys, keys, tile.kv, config::kTileKv, found.kv_head, item.b)});
      if (!first) continue;
      Barrier &filled = shared.query_ring.acquire(queries);
      Box box = box_at(problem.queries, item.queries(problem), item.q, problem.tile_queries, item.h,
                       item.b);
      shared.queries[queries.stage].load(maps.q, box, problem.tile_queries, filled);
      queries = queries.next();
    }
  }
  request({{{}, Step::kEnd}});
}

// A ragged kernel's loader is a whole warp, whose lanes share out a tile's pages.
constexpr int kLoaderLanes = FM_RAGGED ? 32 : 1;

template <class Tile>
FM_DEVICE void load_keys(const fm_forward_args &args, const fm_tensor_map &map, Box whole,
                         Tile &tile, Barrier &filled) {
  if (!FM_RAGGED || !args.pages.table) {
    if (kLoaderLanes == 1 || lane_index() == 0) tile.load(map, whole, config::kTileKv, filled);
    return;
  }
  if (lane_index() == 0) filled.arrive_expecting(sizeof tile.bytes);
  sync_warp();
#pragma unroll 1
  for (int first = lane_index() * args.box_rows; first < config::kTileKv;
       first += kLoaderLanes * args.box_rows) {
    int valid = clamped(whole.valid - first, 0, args.box_rows);
    PagePlace place = valid ? find_page(args.pages, whole.b, whole.row + first) : PagePlace{};
    tile.copy(first, map, {place.row, valid, whole.head, place.page}, args.box_rows, filled);
  }
}

// V trails K by a step, which is the order in which consumers need them.
FM_DEVICE void load_tiles(const fm_forward_args &args, const fm_tensor_maps &maps,
                          HopperShared &shared) {
  bool leads = kLoaderLanes == 1 || lane_index() == 0;
  Cursor<HopperShared::kRequests> requests;
  Cursor<config::kKvStages> keys, values;
  Box previous = {};
  for (bool first = true;; first = false, requests = requests.next()) {
    shared.request_ring.wait(requests);
    Request request = shared.requests[requests.stage];
    if (kLoaderLanes > 1) sync_warp();
    if (leads) shared.request_ring.release(requests).arrive();
    bool end = request.step.flags & Step::kEnd;

    Barrier &filled = shared.key_ring.acquire(keys);
    if (leads) shared.steps[keys.stage] = request.step;
    if (!end) load_keys(args, maps.k, request.keys, shared.keys[keys.stage], filled);
    if (end && leads) filled.arrive();
    if (!first) {
      load_keys(args, maps.v, previous, shared.values[values.stage],
                shared.value_ring.acquire(values));
    }
    if (end) return;
    previous = request.keys;
    values = keys;
    keys = keys.next();
  }
}

// One warp: items that visit no tile never reach the consumers.
FM_DEVICE void store_empty_items(const fm_forward_args &args, const Words &mod,
                                 HopperShared &shared) {
  if (!FM_PLANNED && !FM_SPLITS && args.problem.kv_len) return;
  for (unsigned first = block_index(); first < args.schedule.items; first += 32 * block_count()) {
    unsigned own = first + lane_index() * block_count();
    unsigned empty = ballot(own < args.schedule.items && !find_item(args, own).tiles);
    for (; empty; empty &= empty - 1) {
      sync_warp();
      if (lane_index() == lowest_bit(empty))
        shared.empty_item = find_item(args, first + lane_index() * block_count()).item;
      sync_warp();
#pragma unroll 1
      for (int slab = 0; slab < kConsumerWarps; ++slab) {
        store_empty_slab(args, mod,
                         SlabPlace(args.problem, slab).in(args.problem, shared.empty_item));
      }
    }
  }
}

FM_DEVICE void produce(const fm_forward_args &args, const Words &mod, const fm_tensor_maps &maps,
                       HopperShared &shared, int warp) {
  if (warp == 0) {
    if (lane_index() == 0) schedule_items(args, maps, shared);
  } else if (warp == 1) {
    if (lane_index() < kLoaderLanes) load_tiles(args, maps, shared);
  } else if (warp == 2) {
    store_empty_items(args, mod, shared);
  }
}

}  // namespace fm
