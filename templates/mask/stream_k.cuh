// Stream-K: shares out a call's work on the device, from the real lengths and what the mask keeps.
//
// The tiles that every work tile visits are laid end to end, and that line is cut into equal
// shares, which the blocks take in turn. A work tile that a cut falls in is done in parts, and the
// merge kernel joins them. The line goes head group by head group. Each stretch of it so has the
// whole batch's mix of decode and prefill, and head groups with the same keys read them at the same
// time.
#pragma once
#include "templates/mask/tile_scheduler.cuh"

namespace fm {

#if FM_SPLITS

// The extents as they stand, for a block that has waited for the kernel before it.
struct SettledSequences {
  static constexpr bool kAreEarly = false;

  FM_DEVICE Sequence at(const fm_problem &problem, int b) const { return Sequence(problem, b); }
  FM_DEVICE bool confirm() const { return true; }
};

// A whole warp uses it. Every block works out the same line for itself.
template <class Sequences = SettledSequences>
class StreamK {
 public:
  FM_DEVICE StreamK(const fm_forward_args &args, const Words &mod, Sequences sequences = {})
      : args_(args), mod_(mod), sequences_(sequences) {
    unsigned own = 0, first = lane_index() * span();
    if (kKeepsSurveys && args.stream_k.period == 1) {
      own = length_of(work_tile<true>(0, &survey_)) * !lane_index();
    } else {
#pragma unroll 1
      for (unsigned i = first; i < smaller(first + span(), args.stream_k.period); ++i) {
        own += length_of(work_tile<false>(i, &survey_));
      }
    }
    span_end_ = sum_up_to_lane(own);
    total_ = from_lane(span_end_, 31) * args.stream_k.periods;
    unsigned rounds = 1;
    if (kHasRounds) {
      rounds = clamped(total_ / (block_count() * kRoundTiles), 1u, args.stream_k.most_rounds);
    }
    shares_ = clamped(total_ >> args.stream_k.least_share_log2, 1u, rounds * block_count());
    least_length_ = total_ / shares_;
  }

  // Calls use() with each of this block's assignments. Some may have rows, but no tiles.
  template <class Use>
  FM_DEVICE void each_assignment(Use use) const {
    each_assignment(use, [](const Assignment &) {});
  }

  // For early sequences: foresee() hears of the first assignment before they are confirmed. Returns
  // false, having written nothing, if they were out of date.
  template <class Use, class Foresee>
  FM_DEVICE bool each_assignment(Use use, Foresee foresee) const {
    unsigned share = block_index();
#pragma unroll 1
    do {
      bool has_begun = false;
      auto begin = [&] {
        if (has_begun || !sequences_.confirm()) return has_begun;
        if (!args_.schedule.split_tiles && lane_index() == 0) args_.stream_k.cuts[share].parts = 0;
        return has_begun = true;
      };
      auto may_use = [&](const Assignment &found) {
        if (!has_begun) foresee(found);
        return begin();
      };
      if (!Sequences::kAreEarly) begin();
      if ((share < shares_ && !walk_share(share, may_use, use)) || !begin()) return false;
      share += block_count();
    } while (kHasRounds && share < args_.stream_k.most_rounds * block_count());
    return true;
  }

 private:
  // Where a lane measures one work tile at most, the decode kernel keeps what that has found.
  static constexpr bool kKeepsSurveys = kScansRuns && FM_KEY_WARPS > 0;
  // Blocks that all take one long share would be in every key head at once, and overflow L2.
  static constexpr bool kHasRounds = config::kTileM > FM_MOST_DECODE_ROWS;
  static constexpr unsigned kRoundTiles = 192;
  // What it costs to begin and end a work tile, in tiles. In decode that hides under the loads.
  static constexpr int kOverhead = config::kTileM > FM_MOST_DECODE_ROWS;

  // The parts of a work tile that a share takes, from `first` to `end`, and all that it has.
  struct Parts {
    int first, end, count;
    int tiles_each;  // 0 where the shares' own ends divide it
    unsigned partial_row;
  };

  static FM_DEVICE unsigned length_of(const Assignment &found) {
    return larger(found.tiles + kOverhead, 1);
  }

  static FM_DEVICE unsigned sum_up_to_lane(unsigned value) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      unsigned before = from_lane(value, (lane_index() - distance) & 31);
      if (lane_index() >= distance) value += before;
    }
    return value;
  }

  // Each lane measures this many neighbouring work tiles.
  FM_DEVICE unsigned span() const { return (args_.stream_k.period + 31) / 32; }

  FM_DEVICE unsigned start_of(unsigned share) const {
    return share * least_length_ + share * (total_ - least_length_ * shares_) / shares_;
  }

  FM_DEVICE unsigned share_at(unsigned place) const {
    unsigned share = unsigned(float(place) * float(shares_) * fast_reciprocal(float(total_)));
    share = clamped(share, 1u, shares_) - 1;
#pragma unroll 1
    while (start_of(share + 1) <= place) ++share;
    return share;
  }

  // Whether first_shared_row(b) <= shared_row, without its division. b is neither 0 nor the batch.
  FM_DEVICE bool starts_by(int b, int shared_row) const {
    const fm_problem &problem = args_.problem;
    return clamped(problem.queries.starts[b], 0, problem.queries.packed_rows) <
           (shared_row - b + 1ll) * problem.tile_queries;
  }

  // The sequence that owns a row of a packed batch.
  FM_DEVICE int sequence_at(int shared_row) const {
    int low = 0, high = args_.problem.batch;
#pragma unroll 1
    while (high - low > 1) {
      int middle = (low + high) / 2;
      (starts_by(middle, shared_row) ? low : high) = middle;
    }
    return low;
  }

  FM_DEVICE RowSurvey survey_of(int lane) const {
    const fm_run &run = survey_.last_run;
    return {from_lane(survey_.tiles, lane),
            {from_lane(run.first, lane), from_lane(run.count, lane), from_lane(run.slot, lane)}};
  }

  // kTogether says that every lane has the same index. The constructor's calls give `kept`.
  template <bool kTogether>
  FM_DEVICE Assignment work_tile(unsigned index, RowSurvey *kept = nullptr) const {
    const fm_problem &problem = args_.problem;
    auto [head_group, in_head_group] = divide(index, args_.stream_k.work_tiles_per_group);
    auto [b, row] = divide(in_head_group, args_.stream_k.rows);
    long long planned_row = row;
    if (FM_RAGGED && problem.shares_rows) {
      b = sequence_at(row);
      row -= first_shared_row(problem, b);
    } else if (FM_RAGGED || config::kMaskUsesBatch) {
      planned_row += (long long)b * (args_.plan.slices / problem.batch) * problem.rows;
    }
    if (config::kMaskUsesHead) planned_row += (long long)head_group * problem.rows;

    Assignment found;
    WorkTile &own = found.work_tile;
    auto [kv_head, in_kv_head] = divide(head_group, args_.schedule.groups_per_kv_head);
    set_heads(args_.schedule, kv_head, in_kv_head, found);
    static_cast<Sequence &>(own) = sequences_.at(problem, b);
    Extent queries = own.rows(problem);
    own.row = queries.first + int(smaller<long long>((long long)row * problem.tile_queries,
                                                     queries.stop - queries.first));
    found.skipped = 0;
    found.runs.end = nullptr;
    if (own.row >= queries.end) {
      found.tiles = 0;
    } else if constexpr (kScansRuns) {
      const RowSurvey survey = kKeepsSurveys && kTogether && !kept && span() == 1
                                   ? survey_of(in_head_group)
                                   : ScannedRuns(problem, mod_, own).survey<kTogether>();
      if (kKeepsSurveys && kept) *kept = survey;
      found.tiles = survey.tiles;
#if FM_KEY_WARPS
      found.last_run = survey.last_run;
#endif
    } else if constexpr (kReadsRuns) {
      fm_row_size size = args_.plan.sizes[planned_row];
      found.runs.end = args_.plan.runs + planned_row * args_.plan.runs_per_row + size.runs;
      found.tiles = size.tiles;
    } else {
      found.tiles = tile_count(own.cols(problem));
    }
    return found;
  }

  // Finds the work tile at a place of the line, and where it starts.
  FM_DEVICE unsigned seek(unsigned place, unsigned &start) const {
    unsigned period_length = from_lane(span_end_, 31), period = place / period_length;
    start = period * period_length;
    int lane = count_bits(ballot(start + span_end_ <= place));
    start += from_lane(lane_index() < lane ? span_end_ : 0, larger(lane - 1, 0));
    unsigned index = period * args_.stream_k.period + lane * span();
#pragma unroll 1
    for (int passed = span() > 1 ? 32 : 0; passed == 32; index += passed) {
      unsigned own = index + lane_index();
      unsigned length = own < args_.schedule.work_tiles ? length_of(work_tile<false>(own)) : 0;
      unsigned end = sum_up_to_lane(length);
      passed = count_bits(ballot(length && start + end <= place));
      start += from_lane(passed ? end : 0, larger(passed - 1, 0));
    }
    return index;
  }

  template <class MayUse, class Use>
  FM_DEVICE bool walk_share(unsigned share, MayUse may_use, Use use) const {
    const unsigned from = start_of(share), to = start_of(share + 1);
    unsigned start;
#pragma unroll 1
    for (unsigned index = seek(from, start); start < to && index < args_.schedule.work_tiles;
         ++index) {
      Assignment found = work_tile<true>(index);
      // The work tile's own tiles that lie in the share, in the order of its walk.
      const int tiles = found.tiles, first = from > start ? from - start : 0;
      const int end = int(smaller(to - start, unsigned(tiles)));
      const Parts parts = args_.schedule.split_tiles ? fixed_parts(found, first, end)
                                                     : shared_parts(found, share, start, from, to);
      start += length_of(found);
      if (first >= larger(tiles, 1)) continue;
#pragma unroll 1
      for (int part = parts.first; part < parts.end; ++part) {
        found.skipped = parts.tiles_each ? part * parts.tiles_each : first;
        found.tiles =
            parts.tiles_each ? smaller(parts.tiles_each, tiles - found.skipped) : end - first;
        if (!may_use(found)) return false;
        direct_results(parts, part, parts.tiles_each ? index : share, found.work_tile);
        if (found.work_tile.row < found.work_tile.rows(args_.problem).stop) use(found);
      }
    }
    return true;
  }

  // A work tile has a part in each share that it reaches. Their slots follow each other, and end
  // before those of the next work tile to be cut.
  FM_DEVICE Parts shared_parts(const Assignment &found, unsigned share, unsigned start,
                               unsigned from, unsigned to) const {
    unsigned last_place = start + larger(found.tiles, 1) - 1;
    unsigned first = start >= from ? share : share_at(start);
    unsigned last = last_place < to ? share : share_at(last_place);
    return {int(share - first), int(share - first + 1), int(last - first + 1), 0,
            2 * first * args_.stream_k.slot_rows};
  }

  // With split_keys, the parts follow from the work tile's own sequence alone, and a share takes
  // those that start in it. They grow longer where the sequence's slot could not hold them all.
  FM_DEVICE Parts fixed_parts(const Assignment &found, int first, int end) const {
    const fm_problem &problem = args_.problem;
    const WorkTile &own = found.work_tile;
    auto divide_up = [](unsigned n, unsigned by) { return int((n + by - 1) / by); };
    Extent queries = own.rows(problem);
    int least = args_.schedule.split_tiles, wanted = divide_up(larger(found.tiles, 1), least);
    int possible = divide_up(larger(tile_count(own.cols(problem)), 1), least);
    int most = clamped(FM_FIXED_SPLIT_ROWS / larger(queries.length(), 1), 1, possible);
    int each = least * divide_up(wanted, most);
    unsigned row = (own.b * problem.heads + own.h) * args_.stream_k.slot_rows +
                   (own.row - queries.first) * packed_heads(own) * most;
    return {divide_up(first, each), divide_up(larger(end, 1), each),
            divide_up(larger(found.tiles, 1), each), each, row};
  }

  FM_DEVICE int packed_heads(const WorkTile &own) const {
    return smaller(own.heads, args_.schedule.packed_heads);
  }

  // Says where a part's results go, and tells the merge in record number `cut`. Each share that
  // ends inside a work tile helps to merge it.
  FM_DEVICE void direct_results(const Parts &parts, int part, unsigned cut, WorkTile &own) const {
    const fm_problem &problem = args_.problem;
    Extent rows = own.rows(problem);
    int queries = smaller(rows.end - own.row, problem.tile_queries), heads = packed_heads(own);
    bool is_cut = parts.count > 1;
    own.split = part;
    own.partial_queries = is_cut ? queries : 0;
    own.partial_row = parts.partial_row + unsigned(part * heads - own.h) * queries - own.row;
    int helpers = parts.tiles_each ? 1 : parts.count - 1;
    if (part >= helpers || lane_index()) return;
    args_.stream_k.cuts[cut] = {is_cut ? parts.count : 0,
                                parts.partial_row,
                                own.b,
                                own.h,
                                own.row + rows.row_offset,
                                heads,
                                queries,
                                smaller(rows.stop - own.row, problem.tile_queries),
                                part,
                                helpers};
  }

  const fm_forward_args &args_;
  const Words &mod_;
  Sequences sequences_;
  RowSurvey survey_ = {};
  unsigned span_end_;  // where this lane's work tiles end, in a period
  unsigned total_, shares_, least_length_;
};

#endif

}  // namespace fm
