// The warps that turn the scheduler's requests into tiles of K and V, from tensors or from pages.
#pragma once
#include "templates/sm90/forward_storage.cuh"
#include "templates/sm90/gather.cuh"

namespace fm {

// A ragged kernel's loader is a whole warp, whose lanes share out a tile's pages. One warp cannot
// start small pages' copies as fast as memory serves them, so K and V each get their own.
// An ordered kernel's rows are as scattered.
constexpr int kLoaderLanes = FM_RAGGED || FM_TOKEN_SCALES || FM_ORDERED ? 32 : 1;
constexpr int kLoaders = (FM_RAGGED || FM_ORDERED) && !FM_LATENT ? 2 : 1;

FM_DEVICE Request take_request(ForwardStorage &shared, unsigned count) {
  if (kLoaderLanes > 1) sync_warp();
  const auto at = Cursor<ForwardStorage::kRequests>::after(count);
  shared.request_ring.wait(at);
  const Request request = shared.requests[at.stage];
  shared.request_ring.release_own(at);
  return request;
}

// A tile starts at column `first` of a tensor whose rows end at `end`.
struct Columns {
  int first, end;
};

// There are two ways to load the tile that `whole` names. Both read the page table before acquire()
// waits for the tile's buffer, which hides the read. A page outside the pool reads as zero.
struct BoxCopier {
  static constexpr bool kGathers = false;

  template <class Tile, class Acquire>
  static FM_DEVICE void load(const fm_forward_args &args, const fm_view &, const fm_tensor_map &map,
                             Box whole, Tile &tile, Acquire acquire, Columns columns) {
    if (!FM_RAGGED || !args.pages.table) {
      if (kLoaderLanes > 1 && lane_index()) return;
      Barrier *filled = expect<Tile>(&acquire());
#pragma unroll
      for (int panel = 0; panel < Tile::kBoxes; ++panel) {
        tile.copy_rows(panel, 0, map, whole, filled[panel / kPanelsPerKeyPart], columns.first);
      }
      return;
    }
    // Neighbouring lanes take one page's panels, so that memory serves the parts of a row together.
    unsigned copy = lane_index();
    auto first_row = [&] { return int(copy / Tile::kBoxes) * args.box_rows; };
    Box box = box_in_page(args, whole, first_row());
    Barrier *filled = &acquire();
    if (lane_index() == 0) expect<Tile>(filled);
    sync_warp();
#pragma unroll 1
    while (first_row() < config::kTileN) {
      const unsigned panel = copy % Tile::kBoxes;
      tile.copy_rows(panel, first_row(), map, box, filled[panel / kPanelsPerKeyPart],
                     columns.first);
      copy += kLoaderLanes;
      box = box_in_page(args, whole, first_row());
    }
  }

  template <class Tile>
  static FM_DEVICE Barrier *expect(Barrier *filled) {
#pragma unroll
    for (int first = 0; first < Tile::kBoxes; first += kPanelsPerKeyPart) {
      int panels = smaller(Tile::kBoxes - first, kPanelsPerKeyPart);
      filled[first / kPanelsPerKeyPart].arrive_expecting(panels * Tile::kPanelBytes);
    }
    return filled;
  }

  // A tile's rows from `first` to the end of their box.
  static FM_DEVICE Box box_in_page(const fm_forward_args &args, Box whole, int first) {
    int valid = clamped(whole.valid - first, 0, args.box_rows);
    PagePlace place = valid ? find_page(args.pages, whole.b, whole.row + first) : PagePlace{};
    whole.row = place.row;
    whole.valid = unsigned(place.page) < unsigned(args.pages.count) ? valid : 0;
    whole.b = place.page;
    return whole;
  }
};

struct Gatherer {
  static constexpr bool kGathers = true;

  template <class Tile, class Acquire>
  static FM_DEVICE void load(const fm_forward_args &args, const fm_view &pool,
                             const fm_tensor_map &map, Box whole, Tile &tile, Acquire acquire,
                             Columns columns) {
    const fm_pages &pages = args.pages;
    const int *table = pages.table + whole.b * pages.batch_stride;
    const int lane = opaque(thread_index()) % 32;
    ScatteredRows<config::kTileN> rows = {
        static_cast<const CacheElement *>(pool.data) + whole.head * pool.head_stride +
            columns.first,
        map.place_bytes, unsigned((columns.end - columns.first) * sizeof(CacheElement))};
#pragma unroll
    for (int i = 0; i < rows.kRounds; ++i) {
      auto [entry, row] = divide(whole.row + 32 * i + lane, args.gathered_page_size);
      unsigned page = 32 * i + lane < whole.valid ? table[entry * pages.page_stride] : ~0u;
      rows.places[i] =
          page < unsigned(pages.count) ? page * map.batch_step + row * map.row_step : ~0u;
    }
    Barrier *filled = &acquire();
    gather(tile, rows);
#pragma unroll
    for (int part = 0; part < kKeyParts; ++part) filled[part].arrive_after_copies();
    sync_warp();
    if (lane < kKeyParts) filled[lane].arrive();
  }
};

// An ordered kernel's rows, from one side's table.
template <int kRows, int kColumns, class Acquire>
FM_DEVICE void gather_slots(const fm_view &view, const Extent &side, Box whole,
                            Panels<kRows, kColumns> &tile, Acquire acquire, Columns columns) {
  const int lane = opaque(thread_index()) % 32;
  ScatteredRows<kRows> rows = {static_cast<const Element *>(view.data) +
                                   whole.b * view.batch_stride + whole.head * view.head_stride +
                                   columns.first,
                               unsigned(view.row_stride * sizeof(Element)),
                               unsigned((columns.end - columns.first) * sizeof(Element))};
#pragma unroll
  for (int i = 0; i < rows.kRounds; ++i) {
    rows.places[i] = 32 * i + lane < whole.valid ? side.row(whole.row + 32 * i + lane) : -1;
  }
  Barrier &filled = acquire();
  gather(tile, rows);
  filled.arrive_after_copies();
  sync_warp();
  if (lane == 0) filled.arrive();
}

struct SlotGatherer {
  static constexpr bool kGathers = true;

  template <class Tile, class Acquire>
  static FM_DEVICE void load(const fm_forward_args &args, const fm_view &view,
                             const fm_tensor_map &, Box whole, Tile &tile, Acquire acquire,
                             Columns columns) {
    gather_slots(view, Sequence(args.problem, whole.b).cols(args.problem), whole, tile, acquire,
                 columns);
  }
};

// An ordered kernel's third loader, which takes only the first request of each work tile. With
// rows of a few tiles, K's loader would have no time for that.
FM_DEVICE void gather_queries(const fm_forward_args &args, ForwardStorage &shared) {
  for (unsigned count = 0, begun = 0;; ++count) {
    const Step step = take_request(shared, count).step;
    if (step.is_end()) return;
    if (!step.is_first()) continue;
    const WorkTile &work_tile = shared.work_tiles[begun % ForwardStorage::kWorkTiles];
    const auto at = Cursor<config::kQStages>::after(begun++);
    const Extent queries = work_tile.rows(args.problem);
    Box box = box_at(args.problem.queries, queries, work_tile.row, config::kTileM, work_tile.h,
                     work_tile.b);
    gather_slots(args.q, queries, box, shared.queries[at.stage],
                 [&]() -> Barrier & { return shared.query_ring.acquire(at); },
                 {0, config::kHeadDim});
  }
}

// The scheduler is two tiles ahead of the loaders, which then find the table in L1.
FM_DEVICE void prefetch_slots([[maybe_unused]] const Extent &side, [[maybe_unused]] int first) {
#if FM_ORDERED
#pragma unroll
  for (int i = 0; i < config::kTileN; i += 32)
    prefetch_line(side.tokens + smaller(first + i, side.end - 1));
#endif
}

// A row is walked from its end, so the next tile is as a rule the neighbour before this one.
FM_DEVICE void prefetch_page_table(const fm_pages &pages, Box tile) {
  const int row = tile.row - 1 - opaque(thread_index()) % 32 * config::kTileN / 32;
  if (pages.table && tile.valid && row >= 0) prefetch_line(page_entry(pages, tile.b, row));
}

// Goes before the tile's own load, whose barrier then also waits for these.
FM_DEVICE void load_scales(const fm_scales &scales, const fm_pages &pages, Box tile, float *to) {
  start_scale_copy<32>(scales, pages, {tile.b, tile.head, tile.row, tile.valid}, to);
  sync_warp();
}

FM_DEVICE bool gathers_pages(const fm_forward_args &args) {
  return FM_RAGGED && args.gathered_page_size.value;
}

// The arrivals that complete the load of a tile of K or V.
FM_DEVICE int loader_arrivals(const fm_forward_args &args) {
  return FM_ORDERED || gathers_pages(args) || FM_TOKEN_SCALES ? kGatherArrivals : 1;
}

// V trails K by a step, which is the order in which consumers need them. V's own loader keeps to
// that too, by waiting for the next K's buffer: the consumers' first wait for V relies on it. The
// decode kernel needs V in K's own step.
template <bool kLoadsKeys, bool kLoadsValues, class Copier>
FM_DEVICE void load_tiles(const fm_forward_args &args, const fm_tensor_maps &maps,
                          ForwardStorage &shared) {
  using KeyCursor = Cursor<config::kKvStages>;
  auto leads = [] { return kLoaderLanes == 1 || opaque(thread_index()) % 32 == 0; };
  [[maybe_unused]] Box previous = {};
  [[maybe_unused]] unsigned finished = 0;  // work tiles whose values are on their way
  // One count stands for every ring's cursor, since a producer has few registers.
  for (unsigned count = 0;; ++count) {
    const Request request = take_request(shared, count);

    if constexpr (kLoadsKeys) {
      auto acquire = [&]() -> Barrier & {
        const KeyCursor keys = KeyCursor::after(opaque(count));
        Barrier &filled = shared.acquire_keys(keys);
        if (leads()) shared.steps[keys.stage] = request.step;
        return filled;
      };
      if (!request.step.is_end()) {
        if (FM_RAGGED) prefetch_page_table(args.pages, request.keys);
        if constexpr (FM_TOKEN_SCALES) {
          Barrier &filled = acquire();
          TileScales &scales = *shared.scales_of(KeyCursor::after(count).stage);
          load_scales(args.k_scale, args.pages, request.keys, scales.keys);
          if (FM_LATENT) load_scales(args.v_scale, args.pages, request.keys, scales.values);
          if (!Copier::kGathers) filled.arrive_after_copies();
        }
        Copier::load(args, args.k, maps.k, request.keys, shared.keys[KeyCursor::after(count).stage],
                     acquire, {0, config::kHeadDim});
      } else if (Copier::kGathers || FM_TOKEN_SCALES) {
        Barrier &filled = acquire();
        filled.arrive_after_copies();
        if (leads()) filled.arrive();
      } else if (leads()) {
        acquire().arrive();
      }
    }
#if !FM_LATENT
    constexpr unsigned kLag = !FM_KEY_WARPS;
    if (kLoadsValues && (kLag ? count : !request.step.is_end())) {
      const Box box = kLag ? previous : request.keys;
      auto acquire = [&]() -> Barrier & {
        if (kLag && !kLoadsKeys) shared.key_ring.acquire(KeyCursor::after(opaque(count)));
        return shared.acquire_values(KeyCursor::after(opaque(count) - kLag));
      };
      if constexpr (FM_TOKEN_SCALES) {
        Barrier &filled = acquire();
        load_scales(args.v_scale, args.pages, box,
                    shared.scales_of(KeyCursor::after(count - kLag).stage)->values);
        if (!Copier::kGathers) filled.arrive_after_copies();
      }
      Copier::load(args, args.v, maps.v, box, shared.values[KeyCursor::after(count - kLag).stage],
                   acquire, {first_value_column(finished), config::kValueDim});
      finished += request.step.is_first();
    }
#endif
    if (request.step.is_end()) return;
    previous = request.keys;
  }
}

template <bool kLoadsKeys, bool kLoadsValues>
FM_DEVICE void run_loader(const fm_forward_args &args, const fm_tensor_maps &maps,
                          ForwardStorage &shared) {
  if constexpr (FM_ORDERED) {
    load_tiles<kLoadsKeys, kLoadsValues, SlotGatherer>(args, maps, shared);
  } else if (gathers_pages(args)) {
    load_tiles<kLoadsKeys, kLoadsValues, Gatherer>(args, maps, shared);
  } else {
    load_tiles<kLoadsKeys, kLoadsValues, BoxCopier>(args, maps, shared);
  }
}

}  // namespace fm
