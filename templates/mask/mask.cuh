// A warp tile's mask for one tile, as one bit for each value of a thread's fragment.
#pragma once
#include "templates/core/fragment.cuh"
#include "templates/core/sequence.cuh"

namespace fm {

// What a mask leaves of a pair that it drops. A kernel may mask bounded scores once they are
// weights.
FM_DEVICE float dropped_score() {
  return config::kMasksWeights || !variant::kHasSoftmax ? 0.0f : -infinity();
}

// A box that starts past a length shrinks to the last position, as MaskBits::evaluate has it.
FM_DEVICE fm_box box_within(const Scope &scope, int row, int height, int col, int width) {
  int last_row = scope.row_end - 1, last_col = scope.col_end - 1;
  return {smaller(row, last_row), smaller(row + height - 1, last_row), smaller(col, last_col),
          smaller(col + width - 1, last_col)};
}

struct MaskBits {
  static constexpr int kWords = FM_MASK_WORDS(kScoreColumns);
  static constexpr int kWordBlocks = 32 / kBlockValues;
  static constexpr unsigned kAllBlocks = kAllLanes >> (32 - Scores::kBlocks);
  unsigned words[kWords];

  // The bits of a word that stand for a value.
  static FM_DEVICE constexpr unsigned used(int word) {
    return Scores::kValues >= 32 * (word + 1) ? ~0u : ~(~0u << Scores::kValues % 32);
  }

  static FM_DEVICE unsigned *in_pool(const fm_problem &problem, const fm_plan_view &plan, int slot,
                                     int warp_tile) {
    long long warp_tiles = unsigned(problem.tile_queries) / FM_WARP_TILE_ROWS;
    return plan.pool + (slot * warp_tiles + warp_tile) * (kWords * 32) + lane_index();
  }

  FM_DEVICE void load(const unsigned *from) {
#pragma unroll
    for (int w = 0; w < kWords; ++w) words[w] = from[32 * w];
  }

  FM_DEVICE void store(unsigned *to) const {
#pragma unroll
    for (int w = 0; w < kWords; ++w) to[32 * w] = words[w];
  }

  // Keeps exactly the column blocks whose bits are set.
  FM_DEVICE void keep_blocks(unsigned blocks) {
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      unsigned spread = blocks >> kWordBlocks * w & 0xffu;
      spread = (spread | spread << 12) & 0x000f000fu;
      spread = (spread | spread << 6) & 0x03030303u;
      words[w] = ((spread | spread << 3) & 0x11111111u) * 0xfu;
    }
  }

  // Adds what mask_mod keeps in those blocks. Positions past the lengths repeat the last ones, so
  // they never make a tile look partial. The loop stays rolled, to need few registers.
  FM_DEVICE void evaluate(const Scope &scope, const variant::MaskHead &head, int first_row,
                          int first_col, unsigned blocks) {
    int row[2];
    variant::MaskHead heads[2] = {head, head};
    variant::MaskRow rows[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (kHeadsDiffer) heads[r] = variant::mask_head(scope.of_row(r));
      row[r] = smaller(scope.row(first_row, r), scope.row_end - 1);
      rows[r] = variant::mask_row(scope.of_row(r), heads[r], row[r]);
    }
#pragma unroll kBlocksAtOnce
    for (; blocks; blocks &= blocks - 1) {
      unsigned block = lowest_bit(blocks);
      unsigned kept = 0;
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        int col = first_col + int(block) * kBlockColumns + lane_column() + c;
        col = FM_KEY_LISTS ? position_of(col) : smaller(col, scope.col_end - 1);
        variant::MaskColumn column;
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          if (!r || kHeadsDiffer) column = variant::mask_column(scope.of_row(r), heads[r], col);
          kept |= unsigned(variant::mask(scope.of_row(r), heads[r], rows[r], column, row[r], col))
                  << (2 * r + c);
        }
      }
#pragma unroll
      for (int w = 0; w < kWords; ++w) {
        words[w] |= block / kWordBlocks == w ? kept << block % kWordBlocks * kBlockValues : 0;
      }
    }
  }

  // Each lane comes with the verdict on the column block of its own index.
  FM_DEVICE void settle(fm_verdict verdict, const Scope &scope, const variant::MaskHead &head,
                        int first_row, int first_col) {
    keep_blocks(ballot(verdict == FM_TILE_FULL) & kAllBlocks);
    evaluate(scope, head, first_row, first_col, ballot(verdict == FM_TILE_UNDECIDED) & kAllBlocks);
  }

  // Drops every column from `columns` on.
  FM_DEVICE void clip(int columns) {
    int own = columns - lane_column();
    // Blocks in which this thread's first column is inside, and its second.
    int first = (own + kBlockColumns - 1) / kBlockColumns;
    int second = (own + kBlockColumns - 2) / kBlockColumns;
#pragma unroll
    for (int w = 0; w < kWords; ++w) {
      words[w] &= (low_blocks(first - kWordBlocks * w) & 0x55555555u) |
                  (low_blocks(second - kWordBlocks * w) & 0xaaaaaaaau);
    }
  }

  // With key lists, drops the columns that have no key.
  FM_DEVICE void drop_unlisted(int first_col) {
#pragma unroll
    for (int i = 0; i < Scores::kValues; ++i) {
      if (which_row(i) || listed_position(first_col + lane_column() + column_step(i)) >= 0)
        continue;
      words[i / 32] &= ~(5u << i % 32);
    }
  }

  FM_DEVICE bool keeps(int i) const { return words[i / 32] & 1u << i % 32; }

  FM_DEVICE void apply(Scores &scores) const {
#pragma unroll
    for (int i = 0; i < Scores::kValues; ++i) {
      if (!keeps(i)) scores.values[i] = dropped_score();
    }
  }

 private:
  static constexpr bool kHeadsDiffer = FM_PACK_GQA && config::kMaskUsesHead;
  // A plan stores no bits for packed heads, so evaluate() is then common, and must hide its reads.
  static constexpr int kBlocksAtOnce = FM_PACK_GQA ? 4 : 1;

  static FM_DEVICE unsigned low_blocks(int count) {
    return count >= kWordBlocks ? ~0u : ~(~0u << larger(count, 0) * kBlockValues);
  }
};

// One step of a row: where its keys start, and how it is masked.
struct Tile {
  int col;
  int slot;
};

// The mask of a tile that needs one. Fetch it early, so that the load is hidden.
class TileMask {
 public:
  static FM_DEVICE bool is_needed(int col_end, Tile tile) {
    if (FM_KEY_LISTS) return tile.slot != FM_SLOT_FULL;
    return (variant::kHasMask && tile.slot != FM_SLOT_FULL) || col_end - tile.col < kScoreColumns;
  }

  FM_DEVICE void fetch(const fm_forward_args &args, const Scope &scope, int row, int warp_tile,
                       Tile tile) {
    if (variant::kHasMask && !FM_PACK_GQA && !config::kPlansPatterns && tile.slot >= 0) {
      bits_.load(MaskBits::in_pool(args.problem, args.plan, tile.slot, warp_tile));
      return;
    }
    if (kTestsBlocks && tile.slot == FM_SLOT_EVALUATE) {
      const variant::MaskHead head = variant::mask_head(scope);
      const int col = tile.col + lane_index() % Scores::kBlocks * kBlockColumns;
      const fm_box box = box_within(scope, row, FM_WARP_TILE_ROWS, col, kBlockColumns);
      bits_.settle(variant::test_tile(scope, head, box, nullptr, nullptr, nullptr, nullptr), scope,
                   head, row, tile.col);
    } else if (variant::kHasMask && tile.slot == FM_SLOT_EVALUATE) {
      bits_.keep_blocks(0);
      bits_.evaluate(scope, variant::mask_head(scope), row, tile.col, MaskBits::kAllBlocks);
    } else {
      bits_.keep_blocks(MaskBits::kAllBlocks);
    }
    FM_KEY_LISTS ? bits_.drop_unlisted(tile.col) : bits_.clip(scope.col_end - tile.col);
  }

  FM_DEVICE void apply(Scores &scores) const { bits_.apply(scores); }
  FM_DEVICE MaskBits bits() const { return bits_; }

 private:
  // A block mask's tile test decides most of a partial tile, at one read for each column block.
  static constexpr bool kTestsBlocks =
      config::kPlansPatterns && variant::kRowSummaries + variant::kColumnSummaries == 0;

  MaskBits bits_;
};

}  // namespace fm
