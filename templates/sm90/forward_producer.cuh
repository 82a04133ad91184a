// The producer warpgroup: one warp finds work, one or two load K and V, and one writes empty rows.
#pragma once
#include "templates/forward/epilogue.cuh"
#include "templates/mask/tile_scan.cuh"
#include "templates/sm90/forward_storage.cuh"

namespace fm {

// Scanning a mask takes a whole warp.
constexpr int kSchedulerLanes = config::kScansMask ? 32 : 1;

// Turns work tiles into requests, and loads each work tile's queries.
class Scheduler {
 public:
  FM_DEVICE Scheduler(const fm_forward_args &args, const fm_tensor_maps &maps,
                      ForwardStorage &shared)
      : args_(args), maps_(maps), shared_(shared) {}

  FM_DEVICE void run(const Words &mod) {
    const fm_problem &problem = args_.problem;
    bool backwards = config::kScansMask && TileScan(problem, mod).rows_grow();
    for (unsigned index = block_index(); index < args_.schedule.work_tiles;
         index = claim_after(index)) {
      Assignment found = find_work_tile(args_, index);
      if (!found.tiles) continue;
      if constexpr (config::kScansMask) {
        if (backwards)
          found.work_tile.row = (problem.rows - 1) * problem.tile_queries - found.work_tile.row;
        TileScan scan(problem, mod);
        scan.begin(found.work_tile.row);
        request_tiles(found, scan);
      } else {
        request_tiles(found, TileWalk(problem, found));
      }
    }
    request({{{}, Step::kEnd}});
  }

 private:
  static FM_DEVICE bool leads() { return kSchedulerLanes == 1 || lane_index() == 0; }

  FM_DEVICE unsigned claim_after(unsigned index) const {
    if (leads()) index = next_work_tile_index(args_, index);
    return kSchedulerLanes == 1 ? index : from_lane(index, 0);
  }

  template <class Tiles>
  FM_DEVICE void request_tiles(const Assignment &found, const Tiles &tiles) {
#pragma unroll 1
    for (int pass = 0; pass < kValuePasses; ++pass) request_pass(found, tiles);
  }

  template <class Tiles>
  FM_DEVICE void request_pass(const Assignment &found, Tiles tiles) {
    const fm_problem &problem = args_.problem;
    WorkTile &work_tile = shared_.work_tiles[work_tiles_++ % ForwardStorage::kWorkTiles];
    if (leads()) work_tile = found.work_tile;
    for (bool first = true; !tiles.done(); first = false) {
      Tile tile = tiles.next();
      if (!leads()) continue;
      Extent keys = work_tile.cols(problem);
      int flags = first * Step::kFirst | tiles.done() * Step::kLast |
                  TileMask::is_needed(keys.end, tile) * Step::kMasked;
      request({{tile, flags},
               box_at(problem.keys, keys, tile.col, config::kTileN, found.kv_head, work_tile.b)});
      if (first) load_queries(work_tile);
    }
  }

  FM_DEVICE void request(const Request &wanted) {
    if (!leads()) return;
    Barrier &filled = shared_.request_ring.acquire(requests_at_);
    shared_.requests[requests_at_.stage] = wanted;
    filled.arrive();
    requests_at_ = requests_at_.next();
  }

  FM_DEVICE void load_queries(const WorkTile &work_tile) {
    const fm_problem &problem = args_.problem;
    Barrier &filled = shared_.query_ring.acquire(queries_at_);
    Box box = box_at(problem.queries, work_tile.rows(problem), work_tile.row, problem.tile_queries,
                     work_tile.h, work_tile.b);
    shared_.queries[queries_at_.stage].load(maps_.q, box, filled);
    queries_at_ = queries_at_.next();
  }

  const fm_forward_args &args_;
  const fm_tensor_maps &maps_;
  ForwardStorage &shared_;
  Cursor<ForwardStorage::kRequests> requests_at_;
  Cursor<config::kQStages> queries_at_;
  unsigned work_tiles_ = 0;
};

// A ragged kernel's loader is a whole warp, whose lanes share out a tile's pages. One warp cannot
// start small pages' copies as fast as memory serves them, so K and V each get their own.
constexpr int kLoaderLanes = FM_RAGGED ? 32 : 1;
constexpr int kLoaders = FM_RAGGED ? 2 : 1;

// A tile's rows from `first` to the end of their box. A page outside the pool reads as zero.
FM_DEVICE Box box_in_page(const fm_forward_args &args, Box whole, int first) {
  int valid = clamped(whole.valid - first, 0, args.box_rows);
  PagePlace place = valid ? find_page(args.pages, whole.b, whole.row + first) : PagePlace{};
  return {place.row, unsigned(place.page) < unsigned(args.pages.count) ? valid : 0, whole.head,
          place.page};
}

// Reads the page table before acquire() waits for the tile, which hides the read. Neighbouring
// lanes take one page's panels, so that memory serves the parts of a row together.
template <class Tile, class Acquire>
FM_DEVICE void load_keys(const fm_forward_args &args, const fm_tensor_map &map, Box whole,
                         Tile &tile, Acquire acquire, int first_column = 0) {
  if (!FM_RAGGED || !args.pages.table) {
    if (kLoaderLanes == 1 || lane_index() == 0) tile.load(map, whole, acquire(), first_column);
    return;
  }
  unsigned copy = lane_index();
  auto first_row = [&] { return int(copy / Tile::kCount) * args.box_rows; };
  Box box = box_in_page(args, whole, first_row());
  Barrier &filled = acquire();
  if (lane_index() == 0) filled.arrive_expecting(sizeof tile.bytes);
  sync_warp();
#pragma unroll 1
  while (first_row() < config::kTileN) {
    tile.copy_rows(copy % Tile::kCount, first_row(), map, box, filled, first_column);
    copy += kLoaderLanes;
    box = box_in_page(args, whole, first_row());
  }
}

// V trails K by a step, which is the order in which consumers need them. V's own loader keeps to
// that too, by waiting for the next K's buffer: the consumers' first wait for V relies on it.
FM_DEVICE void load_tiles(const fm_forward_args &args, const fm_tensor_maps &maps,
                          ForwardStorage &shared, int loader) {
  bool loads_keys = loader == 0, loads_values = loader == kLoaders - 1;
  bool leads = kLoaderLanes == 1 || lane_index() == 0;
  Cursor<ForwardStorage::kRequests> requests;
  Cursor<config::kKvStages> keys, values;
  Box previous = {};
  unsigned finished = 0;  // work tiles whose values are all on their way
  for (bool first = true;; first = false, requests = requests.next()) {
    if (kLoaderLanes > 1) sync_warp();
    shared.request_ring.wait(requests);
    Request request = shared.requests[requests.stage];
    shared.request_ring.release_own(requests);
    bool end = request.step.flags & Step::kEnd;

    auto acquire_keys = [&]() -> Barrier & {
      Barrier &filled = shared.key_ring.acquire(keys);
      if (leads) shared.steps[keys.stage] = request.step;
      return filled;
    };
    auto acquire_values = [&]() -> Barrier & {
      if (!loads_keys) shared.key_ring.acquire(keys);
      return shared.value_ring.acquire(values);
    };
    if (loads_keys) {
      if (!end) load_keys(args, maps.k, request.keys, shared.keys[keys.stage], acquire_keys);
      if (end && leads) acquire_keys().arrive();
    }
    if (loads_values && !first) {
      load_keys(args, maps.v, previous, shared.values[values.stage], acquire_values,
                first_value_column(finished));
      finished += request.step.is_first();
    }
    if (end) return;
    previous = request.keys;
    values = keys;
    keys = keys.next();
  }
}

// One warp: work tiles that visit no tile never reach the consumers.
FM_DEVICE void store_empty_work_tiles(const fm_forward_args &args, const Words &mod,
                                      ForwardStorage &shared) {
  if (!FM_PLANNED && !FM_SPLITS && args.problem.kv_len) return;
  each_empty_work_tile(args, shared.empty, [&] {
#pragma unroll 1
    for (int warp_tile = 0; warp_tile < kConsumerWarps; ++warp_tile) {
      store_empty_warp_tile(
          args, mod,
          WarpTilePlace(args.problem, warp_tile).in(args.problem, shared.empty.work_tile));
    }
  });
}

FM_DEVICE void produce(const fm_forward_args &args, const Words &mod, const fm_tensor_maps &maps,
                       ForwardStorage &shared, int warp) {
  if (warp == 0) {
    if (lane_index() < kSchedulerLanes) Scheduler(args, maps, shared).run(mod);
  } else if (warp <= kLoaders) {
    if (lane_index() < kLoaderLanes) load_tiles(args, maps, shared, kLoaders > 1 ? warp - 1 : 0);
  } else if (warp == kLoaders + 1) {
    store_empty_work_tiles(args, mod, shared);
  }
}

}  // namespace fm
