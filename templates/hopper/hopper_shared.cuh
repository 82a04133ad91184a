// What the producer and the consumers of the Hopper kernel share.
#pragma once
#include "async.cuh"
#include "schedule.cuh"
#include "score.cuh"

namespace fm {

constexpr int kConsumers = config::kTileQ / 64;  // warpgroups
constexpr int kConsumerWarps = 4 * kConsumers;

// A tile of Q, K or V, as panels that TMA fills one box at a time.
template <int kRows, int kColumns>
struct alignas(1024) Panels {
  static constexpr int kCount = (kColumns + FM_TMA_COLUMNS - 1) / FM_TMA_COLUMNS;
  static constexpr int kRowBytes = 2 * FM_TMA_COLUMNS;
  static constexpr int kPanelBytes = kRows * kRowBytes;
  unsigned char bytes[kCount][kPanelBytes];

  // Fills the rows from `first` on with one box.
  FM_DEVICE void copy(int first, const fm_tensor_map &map, Box box, int box_rows, Barrier &filled) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      copy_box(bytes[i] + first * kRowBytes, map, i * FM_TMA_COLUMNS, box, box_rows, filled);
    }
  }

  FM_DEVICE void load(const fm_tensor_map &map, Box box, int box_rows, Barrier &filled) {
    filled.arrive_expecting(sizeof bytes);
    copy(0, map, box, box_rows, filled);
  }

  static FM_DEVICE constexpr unsigned column_offset(int column) {
    return column / FM_TMA_COLUMNS * kPanelBytes + column % FM_TMA_COLUMNS * 2;
  }
};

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
  Item empty_item;  // here, since its warp has few registers
  Ring<config::kQStages> query_ring;
  Ring<config::kKvStages> key_ring, value_ring;
  Ring<kRequests> request_ring;
  ScoreStage stages[kConsumerWarps];
};

static_assert(sizeof(HopperShared) <= config::kSharedBytes);

}  // namespace fm
