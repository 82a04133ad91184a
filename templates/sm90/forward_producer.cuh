// The producer warpgroup: one warp walks the work tiles, and one or two load K and V. The last
// writes empty rows, after gathering any ordered queries, or, in a kernel that splits, finds the
// work.
#pragma once
#include "templates/forward/gaps.cuh"
#include "templates/forward/queries.cuh"
#include "templates/mask/long_rows.cuh"
#include "templates/mask/stream_k.cuh"
#include "templates/mask/tile_scan.cuh"
#include "templates/sm90/key_loader.cuh"

namespace fm {

// Scanning a mask takes a whole warp.
constexpr int kSchedulerLanes = config::kScansMask || FM_SPLITS ? 32 : 1;

constexpr int kNoMoreWork = -1;  // in place of the tiles of an assignment

// A work tile that visits no tile never reaches the consumers. One warp writes its rows.
FM_DEVICE void store_empty_work_tile(const fm_forward_args &args, const Words &mod,
                                     const WorkTile &work_tile) {
#pragma unroll 1
  for (int warp_tile = 0; warp_tile < config::kTileM / FM_WARP_TILE_ROWS; ++warp_tile) {
    store_empty_warp_tile(args, mod,
                          WarpTilePlace(args.problem, warp_tile).in(args.problem, work_tile));
  }
}

// Turns work tiles into requests, and loads each work tile's queries.
class Scheduler {
 public:
  FM_DEVICE Scheduler(const fm_forward_args &args, const fm_tensor_maps &maps,
                      ForwardStorage &shared)
      : args_(args), maps_(maps), shared_(shared) {}

  FM_DEVICE void run(const Words &mod) {
    request_work_tiles(mod);
    request({{{}, Step::kEnd}});
  }

 private:
  static FM_DEVICE bool leads() { return kSchedulerLanes == 1 || lane_index() == 0; }

#if FM_SPLITS
  FM_DEVICE void request_work_tiles(const Words &mod) {
    for (Cursor<1> at;; at = at.next()) {
      shared_.assignment_ring.wait(at);
      const Assignment &found = shared_.assignment;
      if (found.tiles == kNoMoreWork) return;
      if (found.tiles) {
        request_tiles(found, walk_of(args_.problem, mod, found));
      } else {
        store_empty_work_tile(args_, mod, found.work_tile);
      }
      sync_warp();
      shared_.assignment_ring.release(at);
    }
  }
#else
  FM_DEVICE void request_work_tiles(const Words &mod) {
    const fm_problem &problem = args_.problem;
    bool backwards = config::kScansMask && TileScan(problem, mod).rows_grow();
    for (unsigned index = block_index(); index < args_.schedule.work_tiles;
         index = claim_after(index)) {
      Assignment found = find_work_tile(args_, long_rows_first(args_, index));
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
  }

  FM_DEVICE unsigned claim_after(unsigned index) const {
    if (leads()) index = next_work_tile_index(args_, index);
    return kSchedulerLanes == 1 ? index : from_lane(index, 0);
  }
#endif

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
      prefetch_slots(keys, tile.col);
      int flags = first * Step::kFirst | tiles.done() * Step::kLast |
                  TileMask::is_needed(keys.end, tile) * Step::kMasked;
      Box box = box_at(problem.keys, keys, tile.col, config::kTileN, found.kv_head, work_tile.b);
#if FM_HINTS_L2
      box.is_read_once = work_tile.rows(problem).length() <= problem.tile_queries;
#endif
      request({{tile, flags}, box});
      if (first && !FM_ORDERED) load_queries(work_tile);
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
    // A cursor of its own would take registers that a ragged producer lacks.
    const auto at = Cursor<config::kQStages>::after(opaque(work_tiles_) - 1);
    start_queries(args_, maps_.q, work_tile, shared_.queries[at.stage],
                  shared_.query_ring.acquire(at));
  }

  const fm_forward_args &args_;
  const fm_tensor_maps &maps_;
  ForwardStorage &shared_;
  Cursor<ForwardStorage::kRequests> requests_at_;
  unsigned work_tiles_ = 0;
};

#if FM_KEY_WARPS
// Brings it as far as L2, which does no harm if the lengths or the pages then change.
FM_DEVICE void prefetch_first_tile(const fm_forward_args &args, const Words &mod,
                                   const fm_tensor_maps &maps, const Assignment &found) {
  if (!found.tiles) return;
  const fm_problem &problem = args.problem;
  const Tile tile = walk_of(problem, mod, found).next();
  Box box = box_at(problem.keys, found.work_tile.cols(problem), tile.col, config::kTileN,
                   found.kv_head, found.work_tile.b);
  const int first = lane_index() * args.box_rows;
  if (first >= box.valid || gathers_pages(args)) return;
  if (FM_RAGGED && args.pages.table) box = BoxCopier::box_in_page(args, box, first);
  KeyTile::prefetch(maps.k, box);
  ValueTile::prefetch(maps.v, box);
}
#endif

// A loader that is still idle fetches what the search for work would otherwise wait for in turn.
// The decode kernel has read the extents by now, and needs the page table next.
FM_DEVICE void prefetch_batch(const fm_forward_args &args) {
  const fm_problem &problem = args.problem;
  const int first = lane_index() * 32, b = smaller(first, problem.batch - 1);  // of a line of ints
  if (!FM_KEY_WARPS) {
    if (problem.keys.lengths) prefetch_line(problem.keys.lengths + b);
    if (problem.queries.starts) prefetch_line(problem.queries.starts + b);
  } else if (args.pages.table && (long long)first * args.pages.size < problem.kv_len) {
    prefetch_line(args.pages.table + first * args.pages.page_stride);
  }
}

#if FM_SPLITS
// Finds the block's next assignment while the scheduler walks this one.
FM_DEVICE void assign_work(const fm_forward_args &args, const Words &mod,
                           const fm_tensor_maps &maps, ForwardStorage &shared) {
  Cursor<1> at;
  auto assign = [&](const Assignment &found) {
    if (lane_index() == 0) {
      Barrier &filled = shared.assignment_ring.acquire(at);
      shared.assignment = found;
      filled.arrive();
    }
    at = at.next();
    sync_warp();
  };
#if FM_KEY_WARPS
  const EarlySequences sequences(args.problem, shared.sequences);
  auto foresee = [&](const Assignment &found) { prefetch_first_tile(args, mod, maps, found); };
#pragma unroll 1
  while (!StreamK(args, mod, sequences).each_assignment(assign, foresee)) continue;
#else
  StreamK(args, mod).each_assignment(assign);
#endif
  if (lane_index() == 0) {
    Barrier &filled = shared.assignment_ring.acquire(at);
    shared.assignment.tiles = kNoMoreWork;
    filled.arrive();
  }
  sync_warp();
}
#endif

// Every thread calls it, before the warps take their roles.
FM_DEVICE void begin_block(const fm_forward_args &args, const fm_tensor_maps &maps,
                           ForwardStorage &shared) {
  if (thread_index() == 0) {
    shared.init_tile_rings(loader_arrivals(args));
    shared.request_ring.init((kLoaders + FM_ORDERED) * kLoaderLanes);
    if (FM_SPLITS) shared.assignment_ring.init(kArrivalsPerWarp);
  } else if (thread_index() == 32 && args.problem.kv_len) {
    if (!kConvertsQueries) prefetch_map(maps.q);
    prefetch_map(maps.k);
    if (!FM_LATENT) prefetch_map(maps.v);
  }
  if (FM_PACK_GQA) clear_tiles(shared.queries);  // a box of packed heads may not fill its tile
  publish_barriers();
  let_next_kernel_start();
}

FM_DEVICE void produce(const fm_forward_args &args, const Words &mod, const fm_tensor_maps &maps,
                       ForwardStorage &shared, int warp) {
  if (FM_SPLITS && FM_RAGGED && warp == 1) prefetch_batch(args);
  if (warp == 0) {
    if (lane_index() < kSchedulerLanes) Scheduler(args, maps, shared).run(mod);
  } else if (warp == 1) {
    if (lane_index() < kLoaderLanes)
      run_loader<true, kLoaders == 1 && !FM_LATENT>(args, maps, shared);
  } else if (warp == kLoaders) {
    run_loader<false, true>(args, maps, shared);
  } else if (warp == kLoaders + 1) {
#if FM_SPLITS
    assign_work(args, mod, maps, shared);
#else
    if constexpr (FM_ORDERED) gather_queries(args, shared);
    if (FM_PLANNED || !args.problem.kv_len) {
      each_empty_work_tile(args, shared.assignment,
                           [&] { store_empty_work_tile(args, mod, shared.assignment.work_tile); });
    }
#endif
    fill_gaps(args);
  }
}

}  // namespace fm
