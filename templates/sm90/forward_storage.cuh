// What the producer and the consumers of the Hopper kernel share.
#pragma once
#include "templates/core/score.cuh"
#include "templates/mask/tile_scheduler.cuh"
#include "templates/sm90/panels.cuh"

namespace fm {

constexpr int kConsumers = config::kTileQ / 64;  // warpgroups
constexpr int kConsumerWarps = 4 * kConsumers;

using QueryTile = Panels<config::kTileQ, config::kHeadDim>;
using KeyTile = Panels<config::kTileKv, config::kHeadDim>;
using ValueTile = Panels<config::kTileKv, config::kValueDim>;

// A block's work is one stream of steps, which runs on from each item into the next.
struct alignas(16) Step {
  // The first and last of its item, one that needs a mask, and the end of the stream.
  enum : int { kFirst = 1, kLast = 2, kMasked = 4, kEnd = 8 };
  Tile tile;
  int flags;
};

struct Request {
  Step step;
  Box keys;  // of the whole tile; with pages, its row is the logical one
};

struct HopperShared {
  // Requests hide the latency of finding the next item. More would claim it too early.
  static constexpr int kRequests = 2;
  // The scheduler gets ahead of a consumer's epilogue by at most two items more than Q's stages.
  static constexpr int kItems = 8;

  QueryTile queries[config::kQStages];
  KeyTile keys[config::kKvStages];
  ValueTile values[config::kKvStages];
  Step steps[config::kKvStages];  // travels with the keys
  Request requests[kRequests];
  Item items[kItems];
  Assignment empty;
  Ring<config::kQStages> query_ring;
  Ring<config::kKvStages> key_ring, value_ring;
  Ring<kRequests> request_ring;
  ScoreStage stages[kConsumerWarps];
};

static_assert(sizeof(HopperShared) <= config::kSharedBytes);

}  // namespace fm
