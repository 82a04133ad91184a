// The backward kernel's producer: one thread finds work and loads queries, one loads keys, one adds
// up dQ, and one warp writes the gradients of keys that no query keeps and then converts dQ.
// Where dQ needs neither, those two warps may add to the gradient of a bias.
#pragma once
#include "templates/backward/gradients.cuh"
#include "templates/sm90/backward_bias.cuh"
#include "templates/sm90/backward_dq.cuh"

namespace fm {

FM_DEVICE void load_queries(const fm_backward_args &args, const fm_backward_maps &maps,
                            BackwardStorage &shared, Cursor<config::kQStages> at) {
  Barrier &filled = shared.query_ring.acquire(at);
  const WorkTile &work_tile = shared.found.work_tile;
  Step &step = shared.steps[at.stage] = shared.step;
  if constexpr (config::kOwnsDq) step.number = owned_tile_number(args, work_tile, step);
  Box box = box_at(args.walk.problem.keys, work_tile.cols(args.walk.problem), step.tile.col,
                   kTileQueries, step.head(work_tile), work_tile.b);
  filled.arrive_expecting(sizeof(QueryTile) + sizeof(DoutTile) + sizeof(QueryStats));
  shared.queries[at.stage].copy(maps.inputs.q, box, filled);
  shared.douts[at.stage].copy(maps.dout, box, filled);
  copy_bytes(&shared.stats[at.stage], &stats_of(args, shared.step.number), sizeof(QueryStats),
             filled);
}

FM_DEVICE void schedule_work_tiles(const fm_backward_args &args, const fm_backward_maps &maps,
                                   BackwardStorage &shared) {
  Cursor<config::kQStages> queries;
  unsigned work_tiles = 0;
  auto announce = [&](int kv_head) {
    Barrier &filled = shared.work_tile_ring.acquire({0, work_tiles % 2});
    shared.work_tiles[work_tiles++ % BackwardStorage::kWorkTiles] = {shared.found.work_tile,
                                                                     kv_head, shared.found.slot};
    filled.arrive();
  };
  for (unsigned index = first_work(args); index < work_count(args);
       index = next_work(args, index)) {
    find_work(args, index, shared.found);
    if (!shared.found.tiles) {
      count_empty_work_tile(args, shared.found.work_tile);
      continue;
    }
    announce(shared.found.kv_head);
    shared.walk = StepWalk(args, shared.found);
    do {
      shared.step = shared.walk.next(args, shared.found);
      load_queries(args, maps, shared, queries);
      queries = queries.next();
    } while (!shared.step.ends_work_tile());
  }
  shared.ending.arrive();
  announce(-1);
  if constexpr (kHasDqWriter || config::kAddsBiasApart) {
    Barrier &filled = shared.query_ring.acquire(queries);
    shared.steps[queries.stage].flags = Step::kEndsBlock;
    filled.arrive();
  }
}

FM_DEVICE void load_keys(const fm_backward_args &args, const fm_tensor_maps &maps,
                         BackwardStorage &shared) {
  Cursor<config::kKvStages> keys;
  for (unsigned work_tiles = 0;; ++work_tiles, keys = keys.next()) {
    shared.work_tile_ring.wait({0, work_tiles % 2});
    const KeyWorkTile &own = shared.work_tiles[work_tiles % BackwardStorage::kWorkTiles];
    if (own.kv_head < 0) return shared.key_ring.acquire(keys).arrive();
    Box box = box_at(args.walk.problem.queries, own.work_tile.rows(args.walk.problem),
                     own.work_tile.row, kTileKeys, own.kv_head, own.work_tile.b);
    // With one stage they must wait for the last work tile's end, and can come only as far as L2.
    if constexpr (config::kKvStages == 1) {
      KeyTile::prefetch(maps.k, box);
      ValueTile::prefetch(maps.v, box);
    }
    shared.values[keys.stage].load(maps.v, box, shared.value_ring.acquire(keys));
    shared.keys[keys.stage].load(maps.k, box, shared.key_ring.acquire(keys));
    shared.work_tile_ring.release_own({});
  }
}

template <int kWidth>
FM_DEVICE void store_zeros(const fm_backward_args &args, const fm_view &view,
                           const Assignment &empty) {
  constexpr int kVectors = kWidth / kVectorElements;
  Extent keys = empty.work_tile.rows(args.walk.problem);
  HeadRows<Element> rows(view, empty.work_tile.b, empty.kv_head, keys);
  int count = smaller(keys.stop - empty.work_tile.row, kTileKeys) * kVectors;
#pragma unroll 1
  for (int i = opaque(thread_index()) % 32; i < count; i += 32) {
    Element *row = rows.at(empty.work_tile.row + unsigned(i) / kVectors);
    reinterpret_cast<Vector *>(row)[unsigned(i) % kVectors] = {};
  }
}

// Work tiles that visit no tile never reach the consumers.
FM_DEVICE void store_empty_work_tiles(const fm_backward_args &args, BackwardStorage &shared) {
  if (heads_share_keys(args) || (!FM_PLANNED && args.walk.problem.kv_len)) return;
  each_empty_work_tile(args.walk, shared.empty, [&] {
    store_zeros<config::kHeadDim>(args, args.dk, shared.empty);
    store_zeros<config::kValueDim>(args, args.dv, shared.empty);
  });
}

FM_DEVICE void produce(const fm_backward_args &args, const Words &mod, const fm_backward_maps &maps,
                       BackwardStorage &shared, int warp) {
  if (warp == 0) {
    if (is_elected()) schedule_work_tiles(args, maps, shared);
  } else if (warp == 1) {
    if (is_elected()) load_keys(args, maps.inputs, shared);
  } else if (warp == 2) {
    store_empty_work_tiles(args, shared);
    if constexpr (kConvertsEarly) convert_early(args, shared);
  } else if constexpr (kHasDqWriter) {
    if (is_elected()) write_dq(args, shared);
  }
  if constexpr (config::kAddsBiasApart) {
    if (warp >= 2) add_bias_gradients(args, mod, shared, warp - 2);
  }
}

}  // namespace fm
