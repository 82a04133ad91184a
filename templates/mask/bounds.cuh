// What a mask may keep in a box, from the bounds of the values that it reads there.
#pragma once
#include "templates/core/sequence.cuh"

#include "templates/abi/block_size.h"

namespace fm {

// The bounds of the summarised values over some queries or keys.
template <int kCount>
struct Bounds {
  variant::Summary low[kAtLeastOne<kCount>], high[kAtLeastOne<kCount>];

  FM_DEVICE void merge(const Bounds &other) {
#pragma unroll
    for (int i = 0; i != kCount; ++i) {
      low[i] = smaller(low[i], other.low[i]);
      high[i] = larger(high[i], other.high[i]);
    }
  }

  // Over each aligned group of kLanes lanes, or over those of them that are kStep apart.
  template <int kLanes, int kStep = 1>
  FM_DEVICE void merge_lanes() {
#pragma unroll
    for (int bit = kStep; bit < kLanes; bit *= 2) {
#pragma unroll
      for (int i = 0; i != kCount; ++i) {
        low[i] = smaller(low[i], from_lane_xor(low[i], bit));
        high[i] = larger(high[i], from_lane_xor(high[i], bit));
      }
    }
  }
};

using RowBounds = Bounds<variant::kRowSummaries>;
using ColumnBounds = Bounds<variant::kColumnSummaries>;

constexpr unsigned kSawKept = 1, kSawDropped = 2;

FM_DEVICE unsigned seen_in(fm_verdict verdict) {
  return verdict == FM_TILE_FULL ? kSawKept : verdict == FM_TILE_EMPTY ? kSawDropped : 0;
}

// Tests each of a block mask's blocks that a box meets. Gives 0 if they leave its kind in doubt.
FM_DEVICE unsigned examine_blocks(const Scope &scope, const variant::MaskHead &head, fm_box box,
                                  const RowBounds &rows, const ColumnBounds &columns) {
  const int height =
      fm_block_tokens({config::kRowBlocksFactor, config::kRowBlocksWord}, scope.words);
  const int width =
      fm_block_tokens({config::kColumnBlocksFactor, config::kColumnBlocksWord}, scope.words);
  if (smaller(height, width) < FM_SMALLEST_BLOCK || box.q_first < 0 || box.kv_first < 0) return 0;
  auto last_in_block = [](int token, int size, int last) {
    return token + smaller(size - 1 - token % size, last - token);
  };
  unsigned seen = 0;
  bool doubts = false;
  fm_box part = box;
#pragma unroll 1
  for (; part.q_first <= box.q_last; part.q_first = part.q_last + 1) {
    part.q_last = last_in_block(part.q_first, height, box.q_last);
#pragma unroll 1
    for (part.kv_first = box.kv_first; part.kv_first <= box.kv_last;
         part.kv_first = part.kv_last + 1) {
      part.kv_last = last_in_block(part.kv_first, width, box.kv_last);
      unsigned own = seen_in(
          variant::test_tile(scope, head, part, rows.low, rows.high, columns.low, columns.high));
      seen |= own;
      doubts |= !own;
      if (seen == (kSawKept | kSawDropped)) return seen;
    }
  }
  return doubts ? 0 : seen;
}

// What one thread sees of one head in a tile with few queries.
FM_DEVICE unsigned examine_alone(const Scope &scope, int first_row, int height, int first_col) {
  if (first_row >= scope.row_end) return kSawDropped;
  const variant::MaskHead head = variant::mask_head(scope);
  const fm_box box = {first_row, smaller(first_row + height, scope.row_end) - 1, first_col,
                      smaller(first_col + config::kTileN, scope.col_end) - 1};
  RowBounds rows, next_row;
  ColumnBounds columns, next_column;
  variant::summarise_row(scope, head, box.q_first, rows.low, rows.high);
  variant::summarise_column(scope, head, box.kv_first, columns.low, columns.high);
  for (int q = box.q_first + 1; variant::kRowSummaries && q <= box.q_last; ++q) {
    variant::summarise_row(scope, head, q, next_row.low, next_row.high);
    rows.merge(next_row);
  }
#pragma unroll 16
  for (int i = 0; variant::kColumnSummaries && i < config::kTileN; ++i) {
    variant::summarise_column(scope, head, smaller(first_col + i, box.kv_last), next_column.low,
                              next_column.high);
    columns.merge(next_column);
  }
  fm_verdict verdict =
      variant::test_tile(scope, head, box, rows.low, rows.high, columns.low, columns.high);
  if (verdict != FM_TILE_UNDECIDED) return seen_in(verdict);

  bool kept = false, dropped = false;
#pragma unroll 1
  for (int q = box.q_last; q >= box.q_first && !(kept && dropped); --q) {
    const variant::MaskRow row = variant::mask_row(scope, head, q);
#pragma unroll 1
    for (int first = first_col; first <= box.kv_last && !(kept && dropped); first += 16) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        int kv = smaller(first + i, box.kv_last);
        bool keeps = variant::mask(scope, head, row, variant::mask_column(scope, head, kv), q, kv);
        kept |= keeps;
        dropped |= !keeps;
      }
    }
  }
  return kept * kSawKept | dropped * kSawDropped;
}

}  // namespace fm
