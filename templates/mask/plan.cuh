// The mask analysis: a kernel that classifies every tile exactly, and keeps partial tiles' bits.
//
// Intervals decide most tiles, one to a thread. The rest are tested again in blocks of 16 x 8, and
// only the blocks still undecided are evaluated element by element.
#pragma once
#include "templates/core/counter.cuh"
#include "templates/mask/bounds.cuh"
#include "templates/mask/mask.cuh"
#include "templates/mask/plan_rows.cuh"
#if FM_TOLERANCE
#include "templates/mask/score_bounds.cuh"
#endif

namespace fm {

// A block takes its rows in batches of up to one tile, or cell, for each thread.
struct PlanShared {
  static constexpr int kCells = FM_PLAN_THREADS;
  static constexpr int kWarps = FM_PLAN_THREADS / 32;
  static constexpr int kBatchRows = kWarps;
  // Static shared memory ends at 48 KB.
  static constexpr int kChunkTiles = sizeof(ColumnBounds) <= 32    ? kCells
                                     : sizeof(ColumnBounds) <= 128 ? kCells / 8
                                                                   : kCells / 16;

  ColumnBounds columns[kChunkTiles];
  RowBounds warp_tiles[kBatchRows][config::kTileM / FM_WARP_TILE_ROWS];
  int slots[kCells];        // by cell
  short undecided[kCells];  // cells, in order
  unsigned seen[kCells];    // by place in `undecided`
  int warp_undecided[kWarps];
  RowSorter sorter;
  bool last_to_arrive;
};

// One block's share of a slice: every blocks_per_slice-th row.
class Planner {
 public:
  FM_DEVICE Planner(const fm_plan_args &args, const Words &mod, PlanShared &shared)
      : args_(args),
        shared_(shared),
        slice_(block_index() / args.blocks_per_slice),
        part_(block_index() % args.blocks_per_slice),
        sequence_(args.problem, slice_ / sliced_heads()),
        scope_(make_scope(args.problem, mod, sequence_, first_head())),
        span_(args.problem, scope_.b, slice_ % sliced_heads(), sliced_heads()),
        head_(variant::mask_head(scope_)),
        warp_tiles_((args.problem.tile_queries + FM_WARP_TILE_ROWS - 1) / FM_WARP_TILE_ROWS) {}

  FM_DEVICE void run() {
    const fm_problem &problem = args_.problem;
    Counter arrivals(args_.plan.arrivals + slice_);
    bool alone = args_.blocks_per_slice == 1;
    bool counts = thread_index() == FM_PLAN_THREADS - 1;
    if (counts && !alone) arrivals.open();

    int tiles = tile_count(sequence_.cols(problem));
    int share = span_.count / args_.blocks_per_slice, extra = span_.count % args_.blocks_per_slice;
    int own_rows = share + (part_ < extra);
    long long rows_before = span_.first + part_ * share + smaller(part_, extra);
    next_slot_ = int(rows_before * args_.slots_per_256_rows / 256);
    slots_end_ = int((rows_before + own_rows) * args_.slots_per_256_rows / 256);
    first_tile_ = 0;
    do {
      tiles_ = smaller(tiles - first_tile_, PlanShared::kChunkTiles);
      if (!kUnitesHeads) summarise_columns();
      int batch_rows = smaller(PlanShared::kCells / larger(tiles_, 1), PlanShared::kBatchRows);
      for (first_row_ = 0; first_row_ < own_rows; first_row_ += batch_rows) {
        rows_ = smaller(own_rows - first_row_, batch_rows);
        kUnitesHeads ? plan_batch_of_heads() : plan_batch();
      }
      first_tile_ += tiles_;
    } while (first_tile_ < tiles && own_rows);

    if (counts) shared_.last_to_arrive = alone || is_last(arrivals);
    sync_block();
    if (shared_.last_to_arrive) shared_.sorter.sort(args_.plan, span_, scope_.b, tiles);
  }

 private:
  // Whether a slice is a whole head group, whose heads the mask tells apart.
  static constexpr bool kUnitesHeads = FM_PACK_GQA && config::kMaskUsesHead;

  // MaskBits holds the keys of one warp, and the decode kernel's warps share out each tile's.
  static constexpr int kWarpsAcross = config::kTileN / kScoreColumns;

  // The last block to arrive sees all that the others wrote.
  FM_DEVICE bool is_last(const Counter &arrivals) const {
    fence_device();
    bool last = arrivals.take(args_.blocks_per_slice) == args_.blocks_per_slice - 1u;
    if (last) fence_device();
    return last;
  }

  FM_DEVICE int group() const { return args_.problem.heads / args_.problem.kv_heads; }
  FM_DEVICE int groups_per_kv_head() const { return (group() - 1) / args_.packed_heads + 1; }
  FM_DEVICE int sliced_heads() const {
    if (kUnitesHeads) return args_.problem.kv_heads * groups_per_kv_head();
    return config::kMaskUsesHead ? args_.problem.heads : 1;
  }
  FM_DEVICE int first_head() const {
    int index = slice_ % sliced_heads();
    if (!kUnitesHeads) return index;
    return index / groups_per_kv_head() * group() +
           index % groups_per_kv_head() * args_.packed_heads;
  }
  FM_DEVICE int row_of(int in_batch) const {
    return part_ + (first_row_ + in_batch) * args_.blocks_per_slice;
  }
  FM_DEVICE int first_m(int in_batch) const {
    Extent extent = sequence_.rows(args_.problem);
    // A sequence may own more rows than it fills.
    long long offset = (long long)row_of(in_batch) * args_.problem.tile_queries;
    return extent.first + int(FM_RAGGED ? smaller<long long>(offset, extent.length()) : offset);
  }
  FM_DEVICE int first_n(int in_chunk) const {
    return sequence_.cols(args_.problem).first + (first_tile_ + in_chunk) * config::kTileN;
  }

  FM_DEVICE void plan_batch() {
    summarise_rows();
    int cell = thread_index();
    unsigned seen = cell < rows_ * tiles_ ? test_cell(cell) : kSawDropped;
    int undecided_count;
    int place = list_undecided(!seen, undecided_count);
    // Often one warp tile holds all of a row's hard work, so each warp tile's tiles go to different
    // warps.
    for (int task = warp_index(); task < undecided_count * warp_tiles_ * kWarpsAcross;
         task += PlanShared::kWarps) {
      const int part = task / undecided_count;
      evaluate_warp_tile(task % undecided_count, part / kWarpsAcross,
                         part % kWarpsAcross * kScoreColumns);
    }
    sync_block();

    write_runs(seen ? seen : shared_.seen[place], slot_of(place));
    next_slot_ = smaller(next_slot_ + undecided_count, slots_end_);
  }

  // A thread takes one head's share of a cell at a time. A cell keeps what any head does.
  FM_DEVICE void plan_batch_of_heads() {
    int heads = smaller(args_.packed_heads, group() - scope_.h % group());
    shared_.seen[thread_index()] = 0;
    sync_block();
    for (int task = thread_index(); task < rows_ * tiles_ * heads; task += FM_PLAN_THREADS) {
      int cell = task / heads;
      Scope scope = scope_;
      scope.h += task % heads;
      atomic_or(&shared_.seen[cell],
                examine_alone(scope, first_m(cell / tiles_), args_.problem.tile_queries,
                              first_n(cell % tiles_)));
    }
    sync_block();
    write_runs(shared_.seen[thread_index()], FM_SLOT_EVALUATE);
  }

  // Each thread comes with what was seen in its cell, and the slot that it gets if it is partial.
  FM_DEVICE void write_runs(unsigned seen, int slot) {
    shared_.slots[thread_index()] = seen == kSawKept      ? FM_SLOT_FULL
                                    : seen == kSawDropped ? FM_SLOT_EMPTY
                                                          : slot;
    sync_block();

    int row = warp_index();
    if (row < rows_) {
      const long long in_plan = span_.first + row_of(row);
      const int *slots = shared_.slots + row * tiles_;
      if constexpr (config::kPlansPatterns) {
        add_patterns(args_.plan, in_plan, first_tile_, tiles_, slots);
      } else {
        RunWriter(args_.plan, in_plan, first_tile_ > 0).add_tiles(first_tile_, tiles_, slots);
      }
    }
    sync_block();
  }

  FM_DEVICE void summarise_columns() {
    if constexpr (variant::kColumnSummaries > 0) {
      constexpr int kLanes = 8;
      for (int base = 0; base < tiles_; base += FM_PLAN_THREADS / kLanes) {
        int tile = base + thread_index() / kLanes;
        if (!any_lane(tile < tiles_)) break;
        int first = first_n(smaller(tile, tiles_ - 1)) + thread_index() % kLanes;
        ColumnBounds bounds = column_bounds(first);
#pragma unroll
        for (int step = kLanes; step < config::kTileN; step += kLanes) {
          bounds.merge(column_bounds(first + step));
        }
        bounds.merge_lanes<kLanes>();
        if (tile < tiles_ && thread_index() % kLanes == 0) shared_.columns[tile] = bounds;
      }
    }
  }

  FM_DEVICE ColumnBounds column_bounds(int n) const {
    ColumnBounds bounds;
    variant::summarise_column(scope_, head_, smaller(n, scope_.col_end - 1), bounds.low,
                              bounds.high);
    return bounds;
  }

  FM_DEVICE void summarise_rows() {
    if constexpr (variant::kRowSummaries > 0) {
      for (int task = warp_index(); task < rows_ * warp_tiles_; task += PlanShared::kWarps) {
        int row = task / warp_tiles_, warp_tile = task % warp_tiles_;
        int m = first_m(row) + warp_tile * FM_WARP_TILE_ROWS + lane_index() % FM_WARP_TILE_ROWS;
        RowBounds bounds;
        variant::summarise_row(scope_, head_, smaller(m, larger(scope_.row_end - 1, 0)), bounds.low,
                               bounds.high);
        bounds.merge_lanes<FM_WARP_TILE_ROWS>();
        if (lane_index() == 0) shared_.warp_tiles[row][warp_tile] = bounds;
      }
    }
    if (variant::kRowSummaries + variant::kColumnSummaries > 0) sync_block();
  }

  FM_DEVICE bool is_negligible(int row, int tile, const RowBounds &rows) const {
#if FM_TOLERANCE
    if (!args_.bounds.tiles) return false;
    const ColumnBounds &columns = shared_.columns[tile];
    ScoreLimits limits(args_.bounds, scope_, keys_of(args_.problem, sequence_).length(),
                       row_of(row), first_tile_ + tile);
    fm_box box =
        box_within(scope_, first_m(row), args_.problem.tile_queries, first_n(tile), config::kTileN);
    return limits.reach < infinity() &&
           variant::stays_below(scope_, head_, box, rows.low, rows.high, columns.low, columns.high,
                                limits.reach, limits.limit);
#else
    return false;
#endif
  }

  FM_DEVICE fm_verdict test(int m, int height, const RowBounds &rows, int n, int width,
                            const ColumnBounds &columns) const {
    fm_box box = box_within(scope_, m, height, n, width);
    return variant::test_tile(scope_, head_, box, rows.low, rows.high, columns.low, columns.high);
  }

  // What the cell is seen to hold, or 0 if that takes a closer look.
  FM_DEVICE unsigned test_cell(int cell) const {
    int row = cell / tiles_, tile = cell % tiles_;
    if (FM_RAGGED && first_m(row) >= scope_.row_end) return kSawDropped;
    RowBounds bounds = shared_.warp_tiles[row][0];
#pragma unroll 1
    for (int warp_tile = 1; warp_tile < warp_tiles_; ++warp_tile)
      bounds.merge(shared_.warp_tiles[row][warp_tile]);
    if (is_negligible(row, tile, bounds)) return kSawDropped;
    const int m = first_m(row), n = first_n(tile), height = args_.problem.tile_queries;
    unsigned seen = seen_in(test(m, height, bounds, n, config::kTileN, shared_.columns[tile]));
    if (seen || !config::kPlansPatterns) return seen;
    return examine_blocks(scope_, head_, box_within(scope_, m, height, n, config::kTileN), bounds,
                          shared_.columns[tile]);
  }

  // Lists the undecided cells in order, so that neighbours get neighbouring slots. Returns this
  // thread's place in the list.
  FM_DEVICE int list_undecided(bool undecided, int &count) {
    unsigned votes = ballot(undecided);
    int warp = warp_index();
    if (lane_index() == 0) shared_.warp_undecided[warp] = count_bits(votes);
    sync_block();
    int place = count_bits(votes & ~(kAllLanes << lane_index()));
    count = 0;
#pragma unroll
    for (int other = 0; other < PlanShared::kWarps; ++other) {
      count += shared_.warp_undecided[other];
      if (other < warp) place += shared_.warp_undecided[other];
    }
    if (undecided) {
      shared_.undecided[place] = short(thread_index());
      shared_.seen[place] = 0;
    }
    sync_block();
    return place;
  }

  FM_DEVICE int slot_of(int place) const {
    return !config::kPlansPatterns && next_slot_ + place < slots_end_ ? next_slot_ + place
                                                                      : FM_SLOT_EVALUATE;
  }

  // Bounds that hold in the column block of the lane's own index. An ordered kernel's box says
  // nothing of its tokens, so there two lanes find each block's own.
  FM_DEVICE ColumnBounds block_bounds(int tile) const {
    if constexpr (!FM_ORDERED || Scores::kBlocks > 16) {
      return shared_.columns[tile];
    } else {
      constexpr int kEach = kBlockColumns / 2;
      int first = first_n(tile) + lane_index() % 16 * kBlockColumns + lane_index() / 16 * kEach;
      ColumnBounds bounds = column_bounds(first);
#pragma unroll
      for (int i = 1; i < kEach; ++i) bounds.merge(column_bounds(first + i));
      bounds.template merge_lanes<32, 16>();
      return bounds;
    }
  }

  FM_DEVICE void evaluate_warp_tile(int place, int warp_tile, int first_column) {
    int row = shared_.undecided[place] / tiles_, tile = shared_.undecided[place] % tiles_;
    int m = first_m(row) + warp_tile * FM_WARP_TILE_ROWS, n = first_n(tile) + first_column;
    int block = smaller(lane_index(), Scores::kBlocks - 1);
    fm_verdict verdict = test(m, FM_WARP_TILE_ROWS, shared_.warp_tiles[row][warp_tile],
                              n + block * kBlockColumns, kBlockColumns, block_bounds(tile));
    MaskBits bits;
    bits.settle(verdict, scope_, head_, m, n);

    bool kept = false, dropped = false;
#pragma unroll
    for (int w = 0; w < MaskBits::kWords; ++w) {
      kept |= bits.words[w] != 0;
      dropped |= bits.words[w] != MaskBits::used(w);
    }
    unsigned seen = any_lane(kept) * kSawKept | any_lane(dropped) * kSawDropped;
    if (lane_index() == 0) atomic_or(&shared_.seen[place], seen);

    int slot = slot_of(place);
    if (slot < 0) return;
    if (scope_.col_end - n < config::kTileN) bits.clip(scope_.col_end - n);
    bits.store(MaskBits::in_pool(args_.problem, args_.plan, slot, warp_tile));
  }

  const fm_plan_args &args_;
  PlanShared &shared_;
  int slice_, part_;
  Sequence sequence_;
  Scope scope_;
  RowSpan span_;
  variant::MaskHead head_;
  int warp_tiles_;  // in a row
  int next_slot_, slots_end_;
  int first_tile_, tiles_;  // the chunk whose keys are summarised
  int first_row_, rows_;    // the batch, among this block's rows
};

}  // namespace fm

extern "C" __global__ void __launch_bounds__(FM_PLAN_THREADS, 1)
    fm_plan_mask(const __grid_constant__ fm_plan_args args, const __grid_constant__ fm::Words mod) {
  __shared__ fm::PlanShared shared;
  fm::wait_for_previous_kernel();
  fm::let_next_kernel_start();

  fm::Planner(args, mod, shared).run();
}
