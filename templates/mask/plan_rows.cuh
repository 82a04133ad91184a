// The plan's last steps: a row's tiles become runs, and a slice's rows are sorted by length.
#pragma once
#include "templates/core/sequence.cuh"

namespace fm {

// Where one slice's rows lie in a plan's arrays.
struct RowSpan {
  long long first;
  int count;

  FM_DEVICE RowSpan(const fm_problem &problem, int b, int h, int heads) {
    first = ((long long)b * heads + h) * problem.rows;
    count = problem.rows;
    if (FM_RAGGED && problem.shares_rows) {
      int start = first_shared_row(problem, b);
      first = (long long)h * problem.rows + start;
      count = larger(first_shared_row(problem, b + 1) - start, 0);
    }
  }
};

// Whether a tile with slot `next` can join a run of `count` tiles that starts with `slot`.
FM_DEVICE bool continues(int slot, int count, int next) {
  return next == (slot >= 0 ? slot + count : slot);
}

// Appends to one row. Every lane of a warp holds the same state.
class RunWriter {
 public:
  FM_DEVICE RunWriter(const fm_plan_view &plan, long long row, bool resume)
      : runs_(plan.runs + row * plan.runs_per_row),
        stored_size_(plan.sizes + row),
        capacity_(plan.runs_per_row),
        size_{0, 0},
        open_{0, 0, FM_SLOT_EMPTY} {
    if (resume) size_ = *stored_size_;
    if (size_.runs) open_ = runs_[size_.runs - 1];
    sync_warp();
  }

  // Takes up to 1,024 tiles. Few of them start a run, so those are all found first.
  FM_DEVICE void add_tiles(int first_tile, int count, const int *slots) {
    unsigned own_starts = 0;  // among the lane's 32 tiles
#pragma unroll 4
    for (int base = 0; base < count; base += 32) {
      int tile = smaller(base + lane_index(), count - 1);
      bool joins = continues(slots[larger(tile - 1, 0)], 1, slots[tile]);
      unsigned starts = ballot(tile == base + lane_index() && (tile == 0 || !joins));
      if (lane_index() == base / 32) own_starts = starts;
    }
    unsigned busy_lanes = ballot(own_starts), starts = 0;
    int base = 0;
    auto next_start = [&] {
      if (!starts && busy_lanes) {
        base = 32 * lowest_bit(busy_lanes);
        starts = from_lane(own_starts, base / 32);
        busy_lanes &= busy_lanes - 1;
      }
      int start = starts ? base + lowest_bit(starts) : count;
      starts &= starts - 1;
      return start;
    };
    for (int start = next_start(), end; start < count; start = end) {
      end = next_start();
      add_run({first_tile + start, end - start, slots[start]});
    }
    store_open_run();
    if (lane_index() == 0) *stored_size_ = size_;
  }

 private:
  FM_DEVICE void add_run(fm_run run) {
    if (run.slot == FM_SLOT_EMPTY) return;
    int open_end = open_.first + open_.count;
    bool joins = run.first == open_end && continues(open_.slot, open_.count, run.slot);
    if (!joins && size_.runs < capacity_) {
      store_open_run();
      open_ = run;
      size_.runs += 1;
      size_.tiles += run.count;
      return;
    }
    // With no room left, the last run swallows the gap, and the kernel evaluates the mask there.
    if (!joins) open_.slot = FM_SLOT_EVALUATE;
    int added = run.first + run.count - open_end;
    open_.count += added;
    size_.tiles += added;
  }

  FM_DEVICE void store_open_run() const {
    if (size_.runs && lane_index() == 0) runs_[size_.runs - 1] = open_;
  }

  fm_run *runs_;
  fm_row_size *stored_size_;
  int capacity_;
  fm_row_size size_;
  fm_run open_;
};

// RunWriter's counterpart for a block mask. A row always has room for its patterns.
FM_DEVICE void add_patterns(const fm_plan_view &plan, long long row, int first_tile, int count,
                            const int *slots) {
  fm_row_size size = first_tile ? plan.sizes[row] : fm_row_size{};
  fm_run own = {first_tile + lane_index() * FM_PATTERN_TILES, 0, 0};
#pragma unroll 4
  for (int base = 0; base < count; base += FM_PATTERN_TILES) {
    int slot = base + lane_index() < count ? slots[base + lane_index()] : FM_SLOT_EMPTY;
    unsigned visited = ballot(slot != FM_SLOT_EMPTY), evaluated = ballot(slot == FM_SLOT_EVALUATE);
    if (lane_index() == base / FM_PATTERN_TILES) own = {own.first, int(visited), int(evaluated)};
    size.tiles += count_bits(visited);
  }
  unsigned writers = ballot(own.count);
  int place = size.runs + count_bits(writers & ~(kAllLanes << lane_index()));
  if (own.count) plan.runs[row * plan.runs_per_row + place] = own;
  size.runs += count_bits(writers);
  if (lane_index() == 0) plan.sizes[row] = size;
}

// A counting sort by the whole block, longest first. Rows of nearly equal length share a bucket.
struct RowSorter {
  static constexpr int kBuckets = 256;
  int cursors[kBuckets];

  FM_DEVICE void sort(const fm_plan_view &plan, RowSpan rows, int b, int most_tiles) {
    int shift = 0;
    while (most_tiles >> shift >= kBuckets) ++shift;
    auto cursor = [&](fm_row_size size) { return &cursors[kBuckets - 1 - (size.tiles >> shift)]; };
    auto size_of = [&](int row) {
      const volatile fm_row_size &size = plan.sizes[rows.first + row];
      return fm_row_size{size.tiles, size.runs};
    };

    if constexpr (FM_FOLLOWS_KEYS) {  // see backward/turns.cuh
      for (int row = thread_index(); row < rows.count; row += FM_PLAN_THREADS) {
        plan.order[rows.first + row] = {b, row, size_of(row)};
      }
      return;
    }

    // Most slices have at most a row for each thread, which is then read only once.
    int own = thread_index();
    fm_row_size own_size = own < rows.count ? size_of(own) : fm_row_size{};
    if (own < kBuckets) cursors[own] = 0;
    sync_block();
#pragma unroll 1
    for (int row = own; row < rows.count; row += FM_PLAN_THREADS) {
      atomic_add(cursor(row == own ? own_size : size_of(row)), 1);
    }
    sync_block();
    if (own < 32) counts_to_starts();
    sync_block();
#pragma unroll 1
    for (int row = own; row < rows.count; row += FM_PLAN_THREADS) {
      fm_row_size size = row == own ? own_size : size_of(row);
      plan.order[rows.first + atomic_add(cursor(size), 1)] = {b, row, size};
    }
  }

 private:
  FM_DEVICE void counts_to_starts() {
    constexpr int kEach = kBuckets / 32;
    int *own = cursors + kEach * lane_index();
    int counts[kEach], end = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) end += counts[i] = own[i];
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      int before = from_lane(end, (lane_index() - distance) & 31);
      if (lane_index() >= distance) end += before;
    }
#pragma unroll
    for (int i = kEach - 1; i >= 0; --i) own[i] = end -= counts[i];
  }
};

}  // namespace fm
