// Finds a row's tiles with no plan, for a mask of linear comparisons: intervals alone decide those
// well, and a pair is as cheap to test as a bit. A whole warp calls each of these.
#pragma once
#include "templates/mask/mask.cuh"

namespace fm {

class TileScan {
 public:
  FM_DEVICE TileScan(const fm_problem &problem, const Words &mod)
      : problem_(problem),
        scope_(make_scope(problem, mod, Sequence(problem, 0), 0)),
        head_(variant::mask_head(scope_)),
        tiles_(tile_count({0, problem.kv_len})) {}

  // Whether the last row is at least as long as the first, and so should go first.
  FM_DEVICE bool rows_grow() const {
    int span = (tiles_ + 15) / 16, first = lane_index() % 16 * span;
    int row = lane_index() < 16 ? 0 : larger(problem_.q_len - problem_.tile_queries, 0);
    unsigned kept = ballot(test(row, first, first + span) != FM_TILE_EMPTY);
    return count_bits(kept >> 16) >= count_bits(kept & 0xffffu);
  }

  // Starts on the row whose first row is `row`. A row that keeps nothing gets one masked tile.
  FM_DEVICE void begin(int row) {
    row_ = row;
    kept_ = partial_ = 0;
    floor_ = 0;
    base_ = tiles_;
    if (tiles_ > 32) narrow();
    refill();
    if (done()) {
      base_ = floor_ = 0;
      kept_ = partial_ = 1;
    }
  }

  FM_DEVICE bool done() const { return !kept_; }

  // From the last key to the first, as in TileWalk.
  FM_DEVICE Tile next() {
    int lane = highest_bit(kept_);
    Tile tile = {(base_ + lane) * config::kTileN,
                 partial_ >> lane & 1 ? FM_SLOT_EVALUATE : FM_SLOT_FULL};
    kept_ ^= 1u << lane;
    refill();
    return tile;
  }

 private:
  FM_DEVICE fm_verdict test(int row, int first_tile, int end_tile) const {
    if (first_tile >= tiles_) return FM_TILE_EMPTY;
    fm_box box = {row, smaller(row + problem_.tile_queries, problem_.q_len) - 1,
                  first_tile * config::kTileN,
                  smaller(end_tile * config::kTileN, problem_.kv_len) - 1};
    return variant::test_tile(scope_, head_, box, nullptr, nullptr, nullptr, nullptr);
  }

  // Drops the ends of a long row, a 32nd of it at a time.
  FM_DEVICE void narrow() {
    int span = (tiles_ + 31) / 32, first = lane_index() * span;
    unsigned kept = ballot(test(row_, first, first + span) != FM_TILE_EMPTY);
    floor_ = kept ? lowest_bit(kept) * span : 0;
    base_ = kept ? (highest_bit(kept) + 1) * span : 0;
  }

  FM_DEVICE void refill() {
#pragma unroll 1
    while (!kept_ && base_ > floor_) {
      int end = base_;
      base_ = larger(base_ - 32, floor_);
      int tile = base_ + lane_index();
      fm_verdict verdict = tile < end ? test(row_, tile, tile + 1) : FM_TILE_EMPTY;
      kept_ = ballot(verdict != FM_TILE_EMPTY);
      partial_ = ballot(verdict == FM_TILE_UNDECIDED);
    }
  }

  const fm_problem &problem_;
  Scope scope_;
  variant::MaskHead head_;
  int tiles_;
  int row_;
  int floor_, base_;         // tiles below `base_` are still to be tested, down to `floor_`
  unsigned kept_, partial_;  // the 32 tiles from `base_` on
};

// Masks a warp tile's scores by testing each pair.
FM_DEVICE void mask_elements(const Scope &scope, int first_row, int first_col, Scores &scores) {
  variant::MaskHead head = variant::mask_head(scope);
#pragma unroll
  for (int i = 0; i < Scores::kValues; ++i) {
    int row = scope.row(first_row, which_row(i)), col = first_col + lane_column() + column_step(i);
    bool inside = column_step(i) < scope.col_end - first_col - lane_column();
    bool kept = variant::mask(scope, head, variant::mask_row(scope, head, row),
                              variant::mask_column(scope, head, col), row, col);
    scores.values[i] = inside & kept ? scores.values[i] : dropped_score();
  }
}

}  // namespace fm
