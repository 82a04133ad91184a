// Where the portable kernel's buffers lie in shared memory.
#pragma once
#include "templates/core/score.cuh"
#include "templates/portable/loader.cuh"

namespace fm {

// What a warp seldom needs to know about a slab, and so keeps out of its registers.
struct alignas(16) SlabNote {
  Slab slab;
  int place;  // among its head's slabs in the tile
};

// K and V of each stage, Q, and then a SlabNote and a ScoreStage for each slab. Queries that move
// on to registers only pass through, and borrow the buffers that the first loads leave alone.
struct PortableShared {
  static constexpr unsigned kKeyBytes = config::kTileKv * KeyTile::kPitch;
  static constexpr unsigned kStageBytes = kKeyBytes + config::kTileKv * ValueTile::kPitch;
  static constexpr unsigned kStagesEnd = config::kKvStages * kStageBytes;
  static constexpr unsigned kQueries = !config::kQInRegisters  ? kStagesEnd
                                       : config::kKvStages > 1 ? kStageBytes
                                                               : kKeyBytes;
  static constexpr unsigned kQueriesEnd = kQueries + config::kTileQ * QueryTile::kPitch;
  static constexpr unsigned kSlabs = config::kTileQ / FM_SLAB_ROWS;
  static constexpr unsigned kNotes = kQueriesEnd > kStagesEnd ? kQueriesEnd : kStagesEnd;
  static constexpr unsigned kScoreStages = kNotes + kSlabs * sizeof(SlabNote);
  static constexpr unsigned kScoreStageBytes = ScoreStage::kWords * sizeof(unsigned);
  static_assert(kScoreStages + kSlabs * kScoreStageBytes == config::kSharedBytes);

  static FM_DEVICE KeyTile keys(int stage) {
    return {dynamic_shared_address() + stage * kStageBytes};
  }
  static FM_DEVICE ValueTile values(int stage) { return {keys(stage).address + kKeyBytes}; }
  static FM_DEVICE QueryTile queries() { return {dynamic_shared_address() + kQueries}; }
  static FM_DEVICE SlabNote &note(int slab) {
    return in_shared<SlabNote>(dynamic_shared_address() + kNotes + slab * sizeof(SlabNote));
  }
  static FM_DEVICE ScoreStage &score_stage(int slab) {
    return in_shared<ScoreStage>(dynamic_shared_address() + kScoreStages + slab * kScoreStageBytes);
  }
};

}  // namespace fm
