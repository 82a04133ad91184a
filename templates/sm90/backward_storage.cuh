// What the producer and the two consumers of the Hopper backward kernel share.
#pragma once
#include "templates/backward/accum.cuh"
#include "templates/backward/scheduler.cuh"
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

// Past a head dim of 128, a consumer's own dK and dV leave room for only one of S and dP at a time.
constexpr bool kCramped = !kSharesKeys && kHeadColumns > 128;

// A consumer's dQ is 64 queries of a tile that has 128, or else half of the head dim. Where
// registers are cramped, that is half of the first 128 columns and then half of the rest.
constexpr bool kSharesQueries = kTileQueries == 64;
constexpr bool kHalvesAt48 = kSharesQueries && kHeadColumns > 64 && kHeadColumns <= 96;
constexpr int kOwnQueryColumns = kCramped         ? 64
                                 : kHalvesAt48    ? 48
                                 : kSharesQueries ? kHalfOf<config::kHeadDim>
                                                  : kHeadColumns;
constexpr int kRestColumns = 32;

constexpr bool kHasDqWriter = config::kStagesDq || config::kOrdersDq;

// Consumers that are out of step send their halves of dQ apart.
constexpr int kDqParts = config::kStaggers ? 2 : 1;
static_assert(!config::kStaggers || (config::kStagesDq && config::kDsStages == 2));
static_assert(!config::kAddsBiasApart || (!kHasDqWriter && !kSharesKeys && config::kDsStages == 2));

// A transposed operand starts where a panel does, so K's second panel starts with its second half.
using KeyTile = Panels<kTileKeys, config::kHeadDim, 2, kHalvesAt48 ? 48 : FM_TMA_COLUMNS>;
using ValueTile = Panels<kTileKeys, config::kValueDim>;
using QueryTile = Panels<kTileQueries, config::kHeadDim>;
using DoutTile = Panels<kTileQueries, config::kValueDim>;
using ScoreTile = Panels<kTileKeys, kTileQueries>;  // of P or dS

struct alignas(16) KeyWorkTile {
  WorkTile work_tile;
  int kv_head;  // negative at the end of the block's work
  int slot;
};

struct BackwardStorage {
  // The producer gets ahead of a consumer's epilogue by at most one work tile more than K's stages,
  // and ahead of the warps that add to a bias by Q's stages.
  static constexpr int kWorkTiles = config::kAddsBiasApart ? 4 : config::kKvStages + 2;
  static constexpr int kScoreTiles = config::kQueryParts * config::kDsStages;
  static constexpr int kStagedDq = config::kStagesDq ? kTileQueries * kHeadColumns : 4;

  // Half of a head dim may reach one panel past its tile, into the next buffer. Nothing keeps the
  // columns that come of it.
  KeyTile keys[config::kKvStages];
  ValueTile values[config::kKvStages];
  QueryTile queries[config::kQStages];
  DoutTile douts[config::kQStages];
  ScoreTile scores[kScoreTiles];     // dS of each stage, then any P
  alignas(128) float dq[kStagedDq];  // dQ, on its way out
  QueryStats stats[config::kQStages];
  Step steps[config::kQStages];
  KeyWorkTile work_tiles[kWorkTiles];
  KeyAssignment found;
  Assignment empty;  // these four are here since the producer has few registers
  StepWalk walk;
  Step step;
  Barrier ending;  // of the block's work
  Ring<1> work_tile_ring, dq_rings[kDqParts];
  Ring<2> score_ring;  // of consumers that stagger, or for the warps that add to a bias
  Ring<config::kQStages> query_ring;
  Ring<config::kKvStages> key_ring, value_ring;
  ScoreStage stages[kConsumerWarps];
};

static_assert(sizeof(BackwardStorage) <= config::kSharedBytes);

}  // namespace fm
