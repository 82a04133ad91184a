// Where the portable kernel's buffers lie in shared memory.
#pragma once
#include "templates/core/score.cuh"
#include "templates/portable/loader.cuh"

namespace fm {

// What a warp seldom needs to know about a warp tile, and so keeps out of its registers.
struct alignas(16) WarpTileNote {
  WarpTile warp_tile;
  int place;  // among its head's warp tiles in the tile
};

// K and V of each stage, Q, any TileScales, and then a WarpTileNote and a ScoreStage for each warp
// tile. Queries that move on to registers only pass through, and borrow the buffers that the first
// loads leave alone.
struct ForwardStorage {
  static constexpr unsigned kKeyBytes = config::kTileN * KeyTile::kPitch;
  static constexpr unsigned kStageBytes = kKeyBytes + config::kTileN * ValueTile::kPitch;
  static constexpr unsigned kStagesEnd = config::kKvStages * kStageBytes;
  static constexpr unsigned kQueries = !config::kQInRegisters  ? kStagesEnd
                                       : config::kKvStages > 1 ? kStageBytes
                                                               : kKeyBytes;
  static constexpr unsigned kQueriesEnd = kQueries + config::kTileM * QueryTile::kPitch;
  static constexpr unsigned kWarpTiles = config::kTileM / FM_WARP_TILE_ROWS;
  static constexpr unsigned kScales = kQueriesEnd > kStagesEnd ? kQueriesEnd : kStagesEnd;
  static constexpr unsigned kNotes =
      kScales + FM_TOKEN_SCALES * config::kKvStages * sizeof(TileScales);
  static constexpr unsigned kScoreStages = kNotes + kWarpTiles * sizeof(WarpTileNote);
  static constexpr unsigned kScoreStageBytes = ScoreStage::kWords * sizeof(unsigned);
  static_assert(kScoreStages + kWarpTiles * kScoreStageBytes + kWalkBytes == config::kSharedBytes);

  static FM_DEVICE KeyTile keys(int stage) {
    return {dynamic_shared_address() + stage * kStageBytes};
  }
  static FM_DEVICE ValueTile values(int stage) { return {keys(stage).address + kKeyBytes}; }
  static FM_DEVICE QueryTile queries() { return {dynamic_shared_address() + kQueries}; }
  static FM_DEVICE TileScales *scales(int stage) {
    if (!FM_TOKEN_SCALES) return nullptr;
    return &in_shared<TileScales>(dynamic_shared_address() + kScales + stage * sizeof(TileScales));
  }
  static FM_DEVICE WarpTileNote &note(int warp_tile) {
    return in_shared<WarpTileNote>(dynamic_shared_address() + kNotes +
                                   warp_tile * sizeof(WarpTileNote));
  }
  static FM_DEVICE ScoreStage &score_stage(int warp_tile) {
    return in_shared<ScoreStage>(dynamic_shared_address() + kScoreStages +
                                 warp_tile * kScoreStageBytes);
  }
};

}  // namespace fm
