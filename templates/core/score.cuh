// Applies score_mod to a warp tile, with each hoisted value worked out as seldom as it can be.
#pragma once
#include "templates/core/scales.cuh"
#include "templates/core/sigmoid.cuh"
#include "templates/core/tiled_read.cuh"

namespace fm {

// A kernel with no room for them reads element by element.
constexpr int kTiledReads = config::kTiledColumns ? variant::kTiledReads : 0;

// One warp's values for the current tile: those that depend on kv alone or on kv - q alone, and its
// tiled reads. With FM_PACK_GQA its rows share none, and each is worked out where it is used.
struct alignas(kTiledReads ? sizeof(Vector) : sizeof(unsigned)) ScoreStage {
  static constexpr int kColumns = config::kTileN;
  static constexpr int kDiagonals = config::kTileN + FM_WARP_TILE_ROWS;
  // A backward kernel may keep the entry of a learned table that each diagonal reads.
  static constexpr int kDiagonalWords = variant::kDiagonalWords + 2 * config::kStagesPlaces;
  static constexpr int kHoistedWords =
      FM_PACK_GQA ? 0 : variant::kColumnWords * kColumns + kDiagonalWords * kDiagonals;
  static constexpr int kWords = kHoistedWords + TiledReads<kTiledReads>::kBytes / 4;
  unsigned words[kAtLeastOne<kWords>];

  // Each is laid out [word][index].
  FM_DEVICE unsigned *columns() { return words; }
  FM_DEVICE unsigned *diagonals() { return words + variant::kColumnWords * kColumns; }

  static FM_DEVICE void put_place(unsigned *words, fm_place place) {
    words[variant::kDiagonalWords] = unsigned(place.offset);
    words[variant::kDiagonalWords + 1] = place.inside ? unsigned(place.offset >> 32) : ~0u;
  }

  // Of the diagonal where the tile's column less its row is `distance`, or else of the nearest.
  FM_DEVICE fm_place place(int distance) {
    const unsigned *own = diagonals() + variant::kDiagonalWords * kDiagonals +
                          clamped(FM_WARP_TILE_ROWS - 1 + distance, 0, kDiagonals - 1);
    return {(unsigned long long)own[kDiagonals] << 32 | own[0], own[kDiagonals] != ~0u};
  }

  FM_DEVICE unsigned char *tiles() {
    return reinterpret_cast<unsigned char *>(words + kHoistedWords);
  }
};

class ScoreMod {
 public:
  // The scope that the mod's own code must be given.
  FM_DEVICE decltype(auto) scaled(const Scope &scope) const { return scales_.in(scope); }

  // Begins the warp tile whose first row is `row`.
  FM_DEVICE void begin(const Scope &unscaled, int row, const DotScales &scales) {
    scales_ = scales;
    const Scope &scope = scaled(unscaled);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (r < kRowHeads) heads_[r] = variant::score_head(scope.of_row(r));
      rows_[r] = variant::score_row(scope.of_row(r), heads_[r % kRowHeads], scope.row(row, r));
    }
    tiled_.begin();
    prefetched_col_ = kNoTile;
  }

#if !FM_KV_STORED
  FM_DEVICE void begin(const Scope &scope, int row) { begin(scope, row, {}); }
#endif

  FM_DEVICE const variant::Head &head() const { return heads_[0]; }

  FM_DEVICE float whole_factor(const Scope &scope, int r = 0) const {
    return variant::score_factor(scaled(scope).of_row(r), heads_[r % kRowHeads]);
  }

  // What the softmax must still multiply the scores by. Always positive.
  FM_DEVICE float factor(const Scope &scope) const {
    return defers_factor(scope) ? whole_factor(scope) : 1.0f;
  }

  // The softmax takes maxima before it multiplies, and divides by the factor. It takes one factor
  // for both rows, and the whole warp must agree on whether it does.
  FM_DEVICE bool defers_factor(const Scope &scope) const {
    float factor = whole_factor(scope);
    bool is_moderate = factor > 1e-18f && factor < 1e18f;
    return FM_PACK_GQA ? !any_lane(!is_moderate || factor != whole_factor(scope, 1)) : is_moderate;
  }

  FM_DEVICE void stage(const Scope &scope, int row, int col, ScoreStage &stage,
                       bool with_diagonals = true) const {
    if constexpr (ScoreStage::kHoistedWords > 0) {
      sync_warp();
      fill<ScoreStage::kColumns, variant::kColumnWords>(
          stage.columns(), [&](int index, unsigned *words) {
            variant::score_column(scaled(scope), heads_[0], col + index, words);
          });
      if (with_diagonals)
        fill<ScoreStage::kDiagonals, ScoreStage::kDiagonalWords>(
            stage.diagonals(), [&](int index, unsigned *words) {
              fm_place place = variant::score_diagonal(scaled(scope), heads_[0],
                                                       col - row - kMainDiagonal + index, words);
              if (config::kStagesPlaces) ScoreStage::put_place(words, place);
            });
      sync_warp();
    }
  }

  // Starts on the tiled reads of the warp's columns from `col` on, unless prefetch_tiles() has.
  FM_DEVICE void fetch_tiles(const Scope &scope, int row, int col, ScoreStage &stage) {
    if constexpr (kTiledReads > 0) {
      if (col == prefetched_col_) return;
      wait_for_tiles();  // of a wrong guess
      tiled_.template start<false>(scope, heads_[0], {scope, row, col}, stage.tiles());
      commit_copies();
    }
  }

  // Goes between fetch_tiles() and the scores.
  FM_DEVICE void wait_for_tiles() const {
    if constexpr (kTiledReads > 0) {
      wait_for_committed_copies();
      sync_warp();
    }
  }

  // Follows the scores of the tile at `col`, if the warp tile has another. A row is walked from its
  // end, so that is as a rule the neighbour before.
  FM_DEVICE void prefetch_tiles(const Scope &scope, int row, int col, ScoreStage &stage) {
    if constexpr (kTiledReads > 0) {
      col -= config::kTileN;
      if (!tiled_.reach(col)) return;
      sync_warp();
      tiled_.template start<true>(scope, heads_[0], {scope, row, col}, stage.tiles());
      commit_copies();
      prefetched_col_ = col;
    }
  }

  // The score of value i, in a fragment that starts at `first_column` of the tile.
  template <bool kForTanh = false, class... Derivatives>
  FM_DEVICE float at(const Scope &scope, int row, int col, ScoreStage &stage, int first_column,
                     int i, float dot, Derivatives... derivatives) const {
    if constexpr (FM_PACK_GQA) return unstaged<kForTanh>(scope, row, col + first_column, i, dot);
    const void *tiled[kAtLeastOne<kTiledReads>];
    tiled_.find(stage.tiles(), first_column % kAtLeastOne<config::kTiledColumns>, i, tiled);
    return score_of<kForTanh>(scope, row, col, stage, first_column, i, dot, tiled, derivatives...);
  }

  // at() for every value of a fragment, as a loop. What it indexes so lives in local memory.
  template <int kColumns, class... Derivatives>
  FM_DEVICE Fragment<kColumns> in_a_loop(const Scope &scope, int row, int col, ScoreStage &stage,
                                         int first_column, const Fragment<kColumns> &dots,
                                         Derivatives... derivatives) const {
    Fragment<kColumns> scores = dots;
#pragma unroll 1
    for (int block = 0; block < scores.kBlocks; ++block) {
#pragma unroll
      for (int i = 0; i < kBlockValues; ++i) {
        float &score = scores.values[block * kBlockValues + i];
        score = at(scope, row, col, stage, first_column + block * kBlockColumns, i, score,
                   derivatives[block * kBlockValues + i]...);
      }
    }
    return scores;
  }

  template <int kColumns>
  FM_DEVICE void apply(const Scope &scope, int row, int col, ScoreStage &stage,
                       Fragment<kColumns> &scores) const {
    evaluate(scope, row, col, stage, scores);
    if constexpr (variant::kSigmoidWeights) take_sigmoids(scores);
  }

  // apply() short of a last sigmoid. For kForTanh, see fm_element; a long score does not take it.
  template <bool kForTanh = false, int kColumns>
  FM_DEVICE void evaluate(const Scope &unscaled, int row, int col, ScoreStage &stage,
                          Fragment<kColumns> &scores) const {
    const Scope &scope = scaled(unscaled);
    scales_.scale_tokens(scores);
    if constexpr (config::kLongScore) {
      scores = in_a_loop(scope, row, col, stage, 0, scores);
    } else if (!apply_by_matrices<kForTanh>(scope, row, col, stage, tiled_, scores)) {
#pragma unroll
      for (int i = 0; i < scores.kValues; ++i) {
        scores.values[i] = at<kForTanh>(scope, row, col, stage, 0, i, scores.values[i]);
      }
    }
  }

  // Follows apply(), and does nothing where the factor is left to the softmax.
  FM_DEVICE void apply_factor(const Scope &scope, Scores &scores) const {
    if (!defers_factor(scope)) scores.scale_rows({whole_factor(scope, 0), whole_factor(scope, 1)});
  }

 private:
  static constexpr int kMainDiagonal = FM_WARP_TILE_ROWS - 1;
  static constexpr int kNoTile = -1;

  template <bool kForTanh, class... Derivatives>
  FM_DEVICE float score_of(const Scope &scope, int row, int col, ScoreStage &stage,
                           int first_column, int i, float dot, const void *const *tiled,
                           Derivatives... derivatives) const {
    int own_column = first_column + lane_column(), own_distance = own_column - lane_row();
    const unsigned *columns = stage.columns() + own_column;
    const unsigned *diagonals = stage.diagonals() + kMainDiagonal + own_distance;
    fm_element element = {row + lane_row() + row_step(i),
                          col + own_column,
                          column_step(i),
                          col - row + own_distance,
                          column_step(i) - row_step(i),
                          kTiledReads ? tiled : nullptr,
                          kForTanh};
    unsigned column[kAtLeastOne<variant::kColumnWords>];
    unsigned diagonal[kAtLeastOne<variant::kDiagonalWords>];
#pragma unroll
    for (int w = 0; w != variant::kColumnWords; ++w) {
      column[w] = columns[w * ScoreStage::kColumns + element.kv_step];
    }
#pragma unroll
    for (int w = 0; w != variant::kDiagonalWords; ++w) {
      diagonal[w] = diagonals[w * ScoreStage::kDiagonals + element.distance_step];
    }
    return variant::score(scope, heads_[0], rows_[which_row(i)], column, diagonal, dot, element,
                          derivatives...);
  }

  // apply() for the usual bias, where one ldmatrix does the work of eight loads. False for others.
  template <bool kForTanh, int kColumns, class Tiled>
  FM_DEVICE bool apply_by_matrices(const Scope &scope, int row, int col, ScoreStage &stage,
                                   const Tiled &reads, Fragment<kColumns> &scores) const {
    if constexpr (kTiledReads == 1) {
      if constexpr (decltype(reads.last)::kSuitsLdmatrix) {
        if (!reads.last.is_aligned()) return false;
        unsigned half2s[4];
#pragma unroll
        for (int i = 0; i < scores.kValues; ++i) {
          if (i % 8 == 0) reads.last.load_matrices(stage.tiles(), column_step(i), half2s);
          const unsigned short bits = half2s[i % 8 / 2] >> i % 2 * 16;
          const void *tiled[] = {&bits};
          scores.values[i] =
              score_of<kForTanh>(scope, row, col, stage, 0, i, scores.values[i], tiled);
        }
        return true;
      }
    }
    return false;
  }

  template <bool kForTanh>
  FM_DEVICE float unstaged(const Scope &scope, int row, int col, int i, float dot) const {
#if FM_PACK_GQA
    const int r = which_row(i), q = scope.row(row, r), kv = col + lane_column();
    const fm_scope own = scope.of_row(r);
    unsigned column[kAtLeastOne<variant::kColumnWords>];
    unsigned diagonal[kAtLeastOne<variant::kDiagonalWords>];
    const int step = FM_KEY_LISTS ? 0 : column_step(i);
    const int base = position_of(kv + column_step(i) - step);
    variant::score_column(own, heads_[r], base + step, column);
    variant::score_diagonal(own, heads_[r], base + step - q, diagonal);
    dot = variant::score(own, heads_[r], rows_[r], column, diagonal, dot,
                         {q, base, step, base - q, step, nullptr, kForTanh});
#endif
    return dot;
  }

  // Every value is worked out before any is stored, so that their tensor reads overlap.
  template <int kCount, int kWords, class Compute>
  static FM_DEVICE void fill(unsigned *stage, Compute compute) {
    if constexpr (kWords > 0) {
      constexpr int kRounds = (kCount + 31) / 32;
      unsigned words[kRounds][kWords];
#pragma unroll
      for (int r = 0; r < kRounds; ++r) compute(32 * r + lane_index(), words[r]);
#pragma unroll
      for (int r = 0; r < kRounds; ++r) {
        int index = 32 * r + lane_index();
#pragma unroll
        for (int w = 0; w < kWords; ++w) {
          if (32 * r + 32 <= kCount || index < kCount) stage[w * kCount + index] = words[r][w];
        }
      }
    }
  }

  variant::Head heads_[kRowHeads];
  variant::Row rows_[2];
  TiledReads<kTiledReads> tiled_;
  int prefetched_col_;
  DotScales scales_;
};

}  // namespace fm
