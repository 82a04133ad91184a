// One block's walk over a work tile's tiles, for one part of V's columns.
//
// With one stage, V loads under Q.K and the next K under P.V, at two barriers a tile. With two, the
// next K and V load under the whole step, at one. Exponentials that come after the step's last
// branch get spread between the products of P.V. The first kEarlyWarpTiles warp tiles have theirs
// before it, which takes fewer registers.
#pragma once
#include "templates/forward/queries.cuh"
#include "templates/portable/forward_storage.cuh"
#include "templates/portable/mma.cuh"

namespace fm {

template <class Loader>
class AttentionPass {
 public:
  FM_DEVICE AttentionPass(const fm_forward_args &args, const Words &mod, const WorkTile &work_tile,
                          const Loader &loader, int value_column)
      : args_(args),
        mod_(mod),
        loader_(loader),
        value_column_(value_column),
        first_warp_tile_(warp_index() * kWarpTiles) {
    each_warp_tile([&](WarpTileState &own, int s) {
      WarpTilePlace place(args.problem, first_warp_tile_ + s);
      WarpTile warp_tile = place.in(args.problem, work_tile);
      if (lane_index() == 0) Shared::note(first_warp_tile_ + s) = {warp_tile, place.warp_tile};
      own.score_mod.begin(scope_of(warp_tile), warp_tile.row, dot_scales(args, warp_tile));
      own.softmax.begin(own.score_mod.factor(scope_of(warp_tile)));
      own.dropout.begin(args.dropout, scope_of(warp_tile), warp_tile.row);
    });
    sync_warp();
  }

  template <class Walk>
  FM_DEVICE void run(Walk walk) {
    if (!walk.done()) {
      Tile tile = start(walk);
      for (int stage = 0; tile.col != kNoTile; stage ^= config::kKvStages - 1) {
        tile = attend(tile, walk, stage);
      }
    }
    each_warp_tile([&](WarpTileState &own, int s) {
      store_warp_tile(args_, mod_, warp_tile_of(s), own.softmax.totals(), own.out, value_column_);
    });
  }

 private:
  using Shared = ForwardStorage;
  static constexpr int kWarpTiles = config::kTileM / FM_WARP_TILE_ROWS / (config::kThreads / 32);
  static constexpr int kNoTile = -1;
  static constexpr bool kOneStage = config::kKvStages == 1;
  // A head too wide for shared memory goes through it in parts, Q with K.
  static constexpr bool kSplitsHead = config::kHeadPart < config::kHeadDim;
  static_assert(config::kKvStages <= 2 && !(kSplitsHead && config::kQInRegisters));
  static_assert(kOneStage || !kSplitsHead);

  struct WarpTileState {
    ScoreMod score_mod;
    Softmax softmax;
    Dropout dropout;
    TileMask mask;
    OperandA queries[config::kQInRegisters ? config::kHeadPart / kMmaSize : 1];
    Scores scores;
    Weights weights;
    Fragment<config::kValuePart> out = {};
  };

  template <class Step>
  FM_DEVICE void each_warp_tile(Step step) {
#pragma unroll
    for (int s = 0; s < kWarpTiles; ++s) step(warp_tiles_[s], s);
  }

  FM_DEVICE WarpTile warp_tile_of(int s) const {
    return Shared::note(first_warp_tile_ + s).warp_tile;
  }

  FM_DEVICE Scope scope_of(const WarpTile &warp_tile) const {
    return warp_tile.scope(args_.problem, mod_);
  }

  FM_DEVICE QueryTile query_tile(int s) const {
    return Shared::queries().from_row((first_warp_tile_ + s) * FM_WARP_TILE_ROWS);
  }

  template <bool kOfKeys, bool kOfValues>
  static FM_DEVICE void finish_loads(int stage) {
    wait_for_copies();
    if (kOfKeys) widen_tile(Shared::keys(stage));
    if (kOfValues && FM_TOKEN_SCALES) sync_block();
    if (kOfValues) widen_tile<FM_TOKEN_SCALES>(Shared::values(stage), Shared::scales(stage));
    sync_block();
  }

  FM_DEVICE void start_queries(int column) {
    each_warp_tile([&](WarpTileState &, int s) {
      start_query_copy(args_, warp_tile_of(s), query_tile(s), column);
    });
  }

  FM_DEVICE void start_keys(int kv, int stage, int column) {
    if constexpr (kSplitsHead) start_queries(column);
    loader_.start_keys(Shared::keys(stage), kv, column);
    if constexpr (FM_TOKEN_SCALES) {
      if (!column) loader_.start_scales(args_.k_scale, Shared::scales(stage)->keys, kv);
    }
  }

  FM_DEVICE void start_values(int kv, int stage) {
    loader_.start_values(Shared::values(stage), kv, value_column_);
    if constexpr (FM_TOKEN_SCALES)
      loader_.start_scales(args_.v_scale, Shared::scales(stage)->values, kv);
  }

  template <class Walk>
  FM_DEVICE Tile start(Walk &walk) {
    if constexpr (!kSplitsHead) start_queries(0);
    Tile tile = start_next(walk, 0);
    if constexpr (config::kQInRegisters) {
      wait_for_copies();
      sync_warp();
      each_warp_tile([&](WarpTileState &own, int s) {
#pragma unroll
        for (int k = 0; k < config::kHeadPart; k += kMmaSize) {
          own.queries[k / kMmaSize] = load_a(query_tile(s), 0, k);
        }
      });
    }
    return tile;
  }

  // Starts the loads of the next tile, if there is one.
  template <class Walk>
  FM_DEVICE Tile start_next(Walk &walk, int stage) {
    if (walk.done()) return {kNoTile};
    Tile tile = walk.next();
    start_keys(tile.col, stage, 0);
    if constexpr (!kOneStage) start_values(tile.col, stage);
    return tile;
  }

  // Returns the next tile.
  template <class Walk>
  FM_DEVICE Tile attend(Tile tile, Walk &walk, int stage) {
    // Bits from the plan are fetched early, to hide the load. Others are cheap to make when needed.
    bool masked = TileMask::is_needed(warp_tile_of(0).cols(args_.problem).end, tile);
    if (variant::kHasMask && masked) fetch_masks(tile);
    each_warp_tile([&](WarpTileState &own, int s) {
      WarpTile warp_tile = warp_tile_of(s);
      ScoreStage &score_stage = Shared::score_stage(first_warp_tile_ + s);
      own.score_mod.fetch_tiles(scope_of(warp_tile), warp_tile.row, tile.col, score_stage);
      own.score_mod.stage(scope_of(warp_tile), warp_tile.row, tile.col, score_stage);
    });
    finish_loads<true, !kOneStage>(stage);
    Tile next;
    if constexpr (kOneStage) {
      start_values(tile.col, 0);
    } else {
      next = start_next(walk, stage ^ 1);
    }

    find_scores(tile.col, stage);
    each_warp_tile([&](WarpTileState &own, int s) {
      WarpTile warp_tile = warp_tile_of(s);
      own.score_mod.apply(scope_of(warp_tile), warp_tile.row, tile.col,
                          Shared::score_stage(first_warp_tile_ + s), own.scores);
      own.score_mod.apply_factor(scope_of(warp_tile), own.scores);
    });
    if (masked) {
      if (!variant::kHasMask) fetch_masks(tile);
      each_warp_tile([](WarpTileState &own, int) { own.mask.apply(own.scores); });
    }
    each_warp_tile([](WarpTileState &own, int) { own.softmax.observe(own.scores); });
    if constexpr (!config::kBoundedScores) rescale_if_needed();
    each_warp_tile([&](WarpTileState &own, int s) {
      if (s < config::kEarlyWarpTiles) find_weights(own, s, tile.col);
    });

    if constexpr (kOneStage) {
      finish_loads<false, true>(0);
      next = start_next(walk, 0);
    }
    if (next.col != kNoTile) prefetch_tiled_reads(tile);
    each_warp_tile([&](WarpTileState &own, int s) {
      if (s >= config::kEarlyWarpTiles) find_weights(own, s, tile.col);
    });
    multiply_values(Shared::values(stage));
    return next;
  }

  // The next finish_loads() waits for them.
  FM_DEVICE void prefetch_tiled_reads(Tile tile) {
    each_warp_tile([&](WarpTileState &own, int s) {
      WarpTile warp_tile = warp_tile_of(s);
      own.score_mod.prefetch_tiles(scope_of(warp_tile), warp_tile.row, tile.col,
                                   Shared::score_stage(first_warp_tile_ + s));
    });
  }

  FM_DEVICE void fetch_masks(Tile tile) {
    each_warp_tile([&](WarpTileState &own, int s) {
      WarpTileNote note = Shared::note(first_warp_tile_ + s);
      own.mask.fetch(args_, scope_of(note.warp_tile), note.warp_tile.row, note.place, tile);
    });
  }

  // Most tiles take one branch, however many warp tiles there are.
  FM_DEVICE void rescale_if_needed() {
    bool needs_rescale = false;
    each_warp_tile(
        [&](WarpTileState &own, int) { needs_rescale |= own.softmax.needs_rescale(own.scores); });
    if (!any_lane(needs_rescale)) return;
    each_warp_tile([](WarpTileState &own, int) {
      float corrections[2];
      own.softmax.rescale(own.scores, corrections);
      own.out.scale_rows(corrections);
    });
  }

  FM_DEVICE void find_weights(WarpTileState &own, int s, int kv) const {
    TileSums sums;
    if constexpr (config::kBoundedScores) {
      Softmax::exp_bounded_scores(own.scores, own.score_mod.factor(scope_of(warp_tile_of(s))));
      sums = Softmax::sums_of(own.scores);
    } else {
      own.softmax.exp_scores(own.scores, own.scores, sums);
    }
    own.softmax.add(sums);
    own.dropout.apply(args_.dropout, kv, own.scores);
    own.weights.pack(own.scores);
  }

  FM_DEVICE void find_scores(int kv, int stage) {
    each_warp_tile([](WarpTileState &own, int) { own.scores = {}; });
#pragma unroll 1
    for (int column = 0; column < config::kHeadDim; column += config::kHeadPart) {
      if (column) {
        sync_block();
        start_keys(kv, stage, column);
        finish_loads<true, false>(stage);
      }
      multiply_keys(Shared::keys(stage));
    }
    if constexpr (FM_TOKEN_SCALES) {
      each_warp_tile(
          [&](WarpTileState &own, int) { scale_columns(own.scores, Shared::scales(stage)->keys); });
    }
  }

  FM_DEVICE void multiply_keys(KeyTile keys) {
    // Unrolled, TF32's operands would be loaded so far ahead as to spill.
    constexpr bool kRolled = sizeof(Element) == 4 && FM_ARCH >= 80;
    static_assert(!(kRolled && config::kQInRegisters));
#pragma unroll(kRolled ? 1 : config::kHeadPart / kMmaSize)
    for (int k = 0; k < config::kHeadPart; k += kMmaSize) {
      OperandA queries[kWarpTiles];
      each_warp_tile([&](WarpTileState &own, int s) {
        if constexpr (config::kQInRegisters) {
          queries[s] = own.queries[k / kMmaSize];
        } else {
          queries[s] = load_a(query_tile(0), s * FM_WARP_TILE_ROWS, k);
        }
      });
#pragma unroll
      for (int kv = 0; kv < config::kTileN; kv += kMmaSize) {
        auto operand = load_b_transposed(keys, kv, k);
        each_warp_tile([&](WarpTileState &own, int s) {
          mma_transposed(own.scores.values + kv / kMmaSize * kMmaValues, queries[s], operand);
        });
      }
    }
  }

  FM_DEVICE void multiply_values(ValueTile values) {
#pragma unroll
    for (int kv = 0; kv < config::kTileN; kv += kMmaSize) {
      OperandA weights[kWarpTiles];
      each_warp_tile(
          [&](WarpTileState &own, int s) { weights[s] = weights_as_a(own.weights, kv); });
#pragma unroll
      for (int column = 0; column < config::kValuePart; column += kMmaSize) {
        auto operand = load_b(values, kv, column);
        each_warp_tile([&](WarpTileState &own, int s) {
          mma(own.out.values + column / kMmaSize * kMmaValues, weights[s], operand);
        });
      }
    }
  }

  const fm_forward_args &args_;
  const Words &mod_;
  const Loader &loader_;
  int value_column_;
  int first_warp_tile_;  // this warp's, in the tile
  WarpTileState warp_tiles_[kWarpTiles];
};

}  // namespace fm
