// Where a work tile's tiles come from: runs of tiles that are masked alike, from the last key to
// the first.
#pragma once
#include "templates/mask/warp_tile.cuh"

namespace fm {

// Without a mask, a row visits all of its sequence's tiles, and a plan only says whose row it is.
// So it does in a kernel for short sequences, which evaluates its mask on every tile.
constexpr bool kScansRuns = FM_SPLITS && config::kScansMask;
constexpr bool kReadsRuns =
    (FM_PLANNED && variant::kHasMask && !config::kShortSequences) || kScansRuns;
constexpr int kUnplannedSlot =
    variant::kHasMask && config::kShortSequences ? FM_SLOT_EVALUATE : FM_SLOT_FULL;

struct PlannedRuns {
  static constexpr bool kIsScanned = false;
  const fm_run *end;

  FM_DEVICE fm_run previous() { return *--end; }
};

// How many tiles a row visits, and the run that its walk begins with.
struct RowSurvey {
  int tiles;
  fm_run last_run;
};

// The runs of a mask of linear comparisons, found by testing intervals. A whole warp looks for
// them together, unless it is told that each lane has a work tile of its own.
class ScannedRuns {
 public:
  static constexpr bool kIsScanned = true;

  FM_DEVICE ScannedRuns(const fm_problem &problem, const Words &mod, const WorkTile &work_tile)
      : scope_(make_scope(problem, mod, work_tile, 0)),
        first_row_(work_tile.row),
        last_row_(smaller(work_tile.row + problem.tile_queries, work_tile.rows(problem).end) - 1),
        keys_(work_tile.cols(problem)),
        end_(tile_count(keys_)) {}

  // The run is empty once there are no more. Only a box that was itself tested counts as decided.
  template <bool kTogether = true>
  FM_DEVICE fm_run previous() {
#pragma unroll 1
    while (end_) {
      // The box from tile `decided` on is known to be full or empty, and the one from `undecided`
      // on is not. A lone lane tries all that is left, then the last tile, and then bisects.
      int decided = end_, undecided = -1;
      fm_verdict verdict = FM_TILE_UNDECIDED;
#pragma unroll 1
      while (decided - undecided > 1) {
        int first = undecided < 0 ? 0 : decided == end_ ? end_ - 1 : (decided + undecided) / 2;
        if (kTogether)
          first = undecided + 1 + (decided - undecided - 2) * unsigned(lane_index()) / 31;
        fm_verdict found = test(first);
        if (kTogether) {
          int lane = lowest_bit(ballot(found != FM_TILE_UNDECIDED) | 1u << 31);
          int before = from_lane(first, larger(lane - 1, 0));
          if (lane) undecided = before;
          first = from_lane(first, lane);
          found = fm_verdict(from_lane(int(found), lane));
        }
        (found == FM_TILE_UNDECIDED ? undecided : decided) = first;
        if (found != FM_TILE_UNDECIDED) verdict = found;
      }
      int first = smaller(decided, end_ - 1), count = end_ - first;
      end_ = first;
      if (verdict == FM_TILE_EMPTY) continue;
      return {first, count, verdict == FM_TILE_FULL ? FM_SLOT_FULL : FM_SLOT_EVALUATE};
    }
    return {0, 0, FM_SLOT_EMPTY};
  }

  template <bool kTogether>
  FM_DEVICE RowSurvey survey() const {
    ScannedRuns rest = *this;
    RowSurvey found = {};
#pragma unroll 1
    while (rest.end_) {
      const fm_run run = rest.previous<kTogether>();
      if (!found.tiles) found.last_run = run;
      found.tiles += run.count;
    }
    return found;
  }

  FM_DEVICE void go_on_before(const fm_run &run) { end_ = run.first; }

 private:
  FM_DEVICE fm_verdict test(int first_tile) const {
    fm_box box = {first_row_, last_row_, keys_.first + first_tile * config::kTileN,
                  smaller(keys_.first + end_ * config::kTileN, keys_.end) - 1};
    return variant::test_tile(scope_, variant::mask_head(scope_), box, nullptr, nullptr, nullptr,
                              nullptr);
  }

  fm_scope scope_;
  int first_row_, last_row_;
  Extent keys_;
  int end_;  // tiles from here on are done with
};

}  // namespace fm
