// What the producer and the two consumers of the Hopper backward kernel share.
#pragma once
#include "templates/backward/accum.cuh"
#include "templates/core/score.cuh"
#include "templates/sm90/panels.cuh"

namespace fm {

constexpr int kConsumerWarps = 8;

// Each consumer has 64 keys of its own, unless their dK and dV would not fit its registers. Then
// both have the same keys, and each takes half of the queries and then half of every head dim.
constexpr bool kSharesKeys = config::kQueryParts == 2;
static_assert(kTileKeys * config::kQueryParts == 128);

template <int kDim>
constexpr int kHalfOf = kDim <= 64    ? 32
                        : kDim <= 128 ? 64
                                      : 128;

constexpr int kOwnHeadColumns = kSharesKeys ? kHalfOf<config::kHeadDim> : kHeadColumns;
constexpr int kOwnValueColumns = kSharesKeys ? kHalfOf<config::kValueDim> : kValueColumns;

// A consumer's dQ is 64 queries of a tile that has 128, or else half of the head dim.
constexpr bool kSharesQueries = kTileQueries == 64;
constexpr int kOwnQueryColumns = kSharesQueries ? kHalfOf<config::kHeadDim> : kHeadColumns;

using KeyTile = Panels<kTileKeys, config::kHeadDim>;
using ValueTile = Panels<kTileKeys, config::kValueDim>;
using QueryTile = Panels<kTileQueries, config::kHeadDim>;
using DoutTile = Panels<kTileQueries, config::kValueDim>;
using ScoreTile = Panels<kTileKeys, kTileQueries>;  // of P or dS

struct alignas(16) KeyWorkTile {
  WorkTile work_tile;
  int kv_head;  // negative at the end of the block's work
};

struct BackwardStorage {
  // The producer gets ahead of a consumer's epilogue by at most one work tile more than K's stages.
  static constexpr int kWorkTiles = 4;
  static constexpr int kScoreTiles = config::kQueryParts * config::kDsStages;
  static constexpr int kStagedDq = config::kStagesDq ? kOwnQueryColumns * FM_WARP_TILE_ROWS : 4;

  // Half of a head dim may reach one panel past its tile, into the next buffer. Nothing keeps the
  // columns that come of it.
  KeyTile keys[config::kKvStages];
  ValueTile values[config::kKvStages];
  QueryTile queries[config::kQStages];
  DoutTile douts[config::kQStages];
  ScoreTile scores[kScoreTiles];                     // dS of each stage, then any P
  alignas(128) float dq[kConsumerWarps][kStagedDq];  // dQ, on its way out
  QueryStats stats[config::kQStages];
  Step steps[config::kQStages];
  KeyWorkTile work_tiles[kWorkTiles];
  Assignment found, empty;  // these four are here since the producer has few registers
  StepWalk walk;
  Step step;
  Ring<1> work_tile_ring;
  Ring<config::kQStages> query_ring;
  Ring<config::kKvStages> key_ring, value_ring;
  ScoreStage stages[kConsumerWarps];
};

static_assert(sizeof(BackwardStorage) <= config::kSharedBytes);

}  // namespace fm
