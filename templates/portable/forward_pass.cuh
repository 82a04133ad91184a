// One block's walk over an item's tiles, for one part of V's columns.
//
// With one stage, V loads under Q.K and the next K under P.V, at two barriers a tile. With two, the
// next K and V load under the whole step, at one. Exponentials that come after the step's last
// branch get spread between the products of P.V. The first kEarlySlabs slabs have theirs before it,
// which takes fewer registers.
#pragma once
#include "templates/forward/epilogue.cuh"
#include "templates/portable/forward_storage.cuh"
#include "templates/portable/mma.cuh"

namespace fm {

template <class Loader>
class AttentionPass {
 public:
  FM_DEVICE AttentionPass(const fm_forward_args &args, const Words &mod, const Item &item,
                          const Loader &loader, int value_column)
      : args_(args),
        mod_(mod),
        loader_(loader),
        value_column_(value_column),
        first_slab_(warp_index() * kSlabs) {
    each_slab([&](SlabState &own, int s) {
      SlabPlace place(args.problem, first_slab_ + s);
      Slab slab = place.in(args.problem, item);
      if (lane_index() == 0) Shared::note(first_slab_ + s) = {slab, place.slab};
      own.score_mod.begin(scope_of(slab), slab.q);
      own.softmax.begin(own.score_mod.factor(scope_of(slab)));
      own.dropout.begin(args.dropout, slab.b, slab.h, slab.q);
    });
    sync_warp();
  }

  FM_DEVICE void run(TileWalk walk) {
    if (!walk.done()) {
      Tile tile = start(walk);
      for (int stage = 0; tile.kv != kNoTile; stage ^= config::kKvStages - 1) {
        tile = attend(tile, walk, stage);
      }
    }
    each_slab([&](SlabState &own, int s) {
      store_slab(args_, mod_, slab_of(s), own.softmax.totals(), own.out, value_column_);
    });
  }

 private:
  using Shared = PortableShared;
  static constexpr int kSlabs = config::kTileQ / FM_SLAB_ROWS / (config::kThreads / 32);
  static constexpr int kNoTile = -1;
  static constexpr bool kOneStage = config::kKvStages == 1;
  // A head too wide for shared memory goes through it in parts, Q with K.
  static constexpr bool kSplitsHead = config::kHeadPart < config::kHeadDim;
  static_assert(config::kKvStages <= 2 && !(kSplitsHead && config::kQInRegisters));
  static_assert(kOneStage || !kSplitsHead);

  struct SlabState {
    ScoreMod score_mod;
    Softmax softmax;
    Dropout dropout;
    TileMask mask;
    LeftSquare queries[config::kQInRegisters ? config::kHeadPart / kSquare : 1];
    Scores scores;
    Weights weights;
    Fragment<config::kValuePart> out = {};
  };

  template <class Step>
  FM_DEVICE void each_slab(Step step) {
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) step(slabs_[s], s);
  }

  FM_DEVICE Slab slab_of(int s) const { return Shared::note(first_slab_ + s).slab; }

  FM_DEVICE Scope scope_of(const Slab &slab) const {
    return make_scope(args_.problem, mod_, slab, slab.h);
  }

  FM_DEVICE QueryTile query_tile(int s) const {
    return Shared::queries().from_row((first_slab_ + s) * FM_SLAB_ROWS);
  }

  static FM_DEVICE void finish_loads() {
    wait_for_copies();
    sync_block();
  }

  FM_DEVICE void start_queries(int column) {
    each_slab([&](SlabState &, int s) {
      Slab slab = slab_of(s);
      QueryCopier(Rows(args_.q, slab.b, slab.h, slab.queries(args_.problem)))
          .start(query_tile(s), slab.q, column);
    });
  }

  FM_DEVICE void start_keys(int kv, int stage, int column) {
    if constexpr (kSplitsHead) start_queries(column);
    loader_.start_keys(Shared::keys(stage), kv, column);
  }

  FM_DEVICE void start_values(int kv, int stage) {
    loader_.start_values(Shared::values(stage), kv, value_column_);
  }

  FM_DEVICE Tile start(TileWalk &walk) {
    if constexpr (!kSplitsHead) start_queries(0);
    Tile tile = start_next(walk, 0);
    if constexpr (config::kQInRegisters) {
      wait_for_copies();
      sync_warp();
      each_slab([&](SlabState &own, int s) {
#pragma unroll
        for (int k = 0; k < config::kHeadPart; k += kSquare) {
          own.queries[k / kSquare] = query_square(query_tile(s), 0, k);
        }
      });
    }
    return tile;
  }

  // Starts the loads of the next tile, if there is one.
  FM_DEVICE Tile start_next(TileWalk &walk, int stage) {
    if (walk.done()) return {kNoTile};
    Tile tile = walk.next();
    start_keys(tile.kv, stage, 0);
    if constexpr (!kOneStage) start_values(tile.kv, stage);
    return tile;
  }

  // Returns the next tile.
  FM_DEVICE Tile attend(Tile tile, TileWalk &walk, int stage) {
    // Bits from the plan are fetched early, to hide the load. Others are cheap to make when needed.
    bool masked = TileMask::is_needed(slab_of(0).keys(args_.problem).end, tile);
    if (variant::kHasMask && masked) fetch_masks(tile);
    each_slab([&](SlabState &own, int s) {
      Slab slab = slab_of(s);
      own.score_mod.stage(scope_of(slab), slab.q, tile.kv, Shared::score_stage(first_slab_ + s));
    });
    finish_loads();
    Tile next;
    if constexpr (kOneStage) {
      start_values(tile.kv, 0);
    } else {
      next = start_next(walk, stage ^ 1);
    }

    find_scores(tile.kv, stage);
    each_slab([&](SlabState &own, int s) {
      Slab slab = slab_of(s);
      own.score_mod.apply(scope_of(slab), slab.q, tile.kv, Shared::score_stage(first_slab_ + s),
                          own.scores);
      own.score_mod.apply_factor(scope_of(slab), own.scores);
    });
    if (masked) {
      if (!variant::kHasMask) fetch_masks(tile);
      each_slab([](SlabState &own, int) { own.mask.apply(own.scores, -infinity()); });
    }
    if constexpr (!config::kBoundedScores) follow_maxima();
    each_slab([&](SlabState &own, int s) {
      if (s < config::kEarlySlabs) weigh(own, tile.kv);
    });

    if constexpr (kOneStage) {
      finish_loads();
      next = start_next(walk, 0);
    }
    each_slab([&](SlabState &own, int s) {
      if (s >= config::kEarlySlabs) weigh(own, tile.kv);
    });
    multiply_values(Shared::values(stage));
    return next;
  }

  FM_DEVICE void fetch_masks(Tile tile) {
    each_slab([&](SlabState &own, int s) {
      SlabNote note = Shared::note(first_slab_ + s);
      own.mask.fetch(args_, scope_of(note.slab), note.slab.q, note.place, tile);
    });
  }

  // Most tiles take one branch, however many slabs there are.
  FM_DEVICE void follow_maxima() {
    bool lags = false;
    each_slab([&](SlabState &own, int) { lags |= own.softmax.lags(own.scores); });
    if (!any_lane(lags)) return;
    each_slab([](SlabState &own, int) {
      float corrections[2];
      own.softmax.follow(own.scores, corrections);
      own.out.scale_rows(corrections);
    });
  }

  FM_DEVICE void weigh(SlabState &own, int kv) const {
    TileSums sums;
    own.softmax.weigh(own.scores, own.scores, sums);
    own.softmax.add(sums);
    own.dropout.apply(args_.dropout, kv, own.scores);
    own.weights.pack(own.scores);
  }

  FM_DEVICE void find_scores(int kv, int stage) {
    each_slab([](SlabState &own, int) { own.scores = {}; });
#pragma unroll 1
    for (int column = 0; column < config::kHeadDim; column += config::kHeadPart) {
      if (column) {
        sync_block();
        start_keys(kv, stage, column);
        finish_loads();
      }
      multiply_keys(Shared::keys(stage));
    }
  }

  FM_DEVICE void multiply_keys(KeyTile keys) {
#pragma unroll
    for (int k = 0; k < config::kHeadPart; k += kSquare) {
      LeftSquare queries[kSlabs];
      each_slab([&](SlabState &own, int s) {
        if constexpr (config::kQInRegisters) {
          queries[s] = own.queries[k / kSquare];
        } else {
          queries[s] = query_square(query_tile(0), s * FM_SLAB_ROWS, k);
        }
      });
#pragma unroll
      for (int kv = 0; kv < config::kTileKv; kv += kSquare) {
        auto square = key_square(keys, kv, k);
        each_slab([&](SlabState &own, int s) {
          add_scores(own.scores.values + kv / kSquare * kSquareValues, queries[s], square);
        });
      }
    }
  }

  FM_DEVICE void multiply_values(ValueTile values) {
#pragma unroll
    for (int kv = 0; kv < config::kTileKv; kv += kSquare) {
      LeftSquare weights[kSlabs];
      each_slab([&](SlabState &own, int s) { weights[s] = weight_square(own.weights, kv); });
#pragma unroll
      for (int column = 0; column < config::kValuePart; column += kSquare) {
        auto square = value_square(values, kv, column);
        each_slab([&](SlabState &own, int s) {
          add_output(own.out.values + column / kSquare * kSquareValues, weights[s], square);
        });
      }
    }
  }

  const fm_forward_args &args_;
  const Words &mod_;
  const Loader &loader_;
  int value_column_;
  int first_slab_;  // this warp's, in the tile
  SlabState slabs_[kSlabs];
};

}  // namespace fm
