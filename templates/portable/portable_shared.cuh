// Where the portable kernel's buffers lie in shared memory.
#pragma once
#include "loader.cuh"
#include "score.cuh"

namespace fm {

// K and V of each stage, then Q, then a ScoreStage for each slab. Queries that move on to registers
// only pass through, and borrow the buffers that the first loads leave alone.
struct PortableShared {
  static constexpr unsigned kKeyBytes = config::kTileKv * KeyTile::kPitch;
  static constexpr unsigned kStageBytes = kKeyBytes + config::kTileKv * ValueTile::kPitch;
  static constexpr unsigned kStagesEnd = config::kKvStages * kStageBytes;
  static constexpr unsigned kQueries = !config::kQInRegisters  ? kStagesEnd
                                       : config::kKvStages > 1 ? kStageBytes
                                                               : kKeyBytes;
  static constexpr unsigned kQueriesEnd = kQueries + config::kTileQ * QueryTile::kPitch;
  static constexpr unsigned kScoreStages = kQueriesEnd > kStagesEnd ? kQueriesEnd : kStagesEnd;
  static constexpr unsigned kScoreStageBytes = ScoreStage::kWords * sizeof(unsigned);
  static_assert(kScoreStages + config::kTileQ / FM_SLAB_ROWS * kScoreStageBytes ==
                config::kSharedBytes);

  static FM_DEVICE KeyTile keys(int stage) {
    return {dynamic_shared_address() + stage * kStageBytes};
  }
  static FM_DEVICE ValueTile values(int stage) { return {keys(stage).address + kKeyBytes}; }
  static FM_DEVICE QueryTile queries() { return {dynamic_shared_address() + kQueries}; }
  static FM_DEVICE ScoreStage &score_stage(int slab) {
    return in_shared<ScoreStage>(dynamic_shared_address() + kScoreStages + slab * kScoreStageBytes);
  }
};

}  // namespace fm
