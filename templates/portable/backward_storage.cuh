// Where the portable backward kernel's buffers lie in shared memory.
#pragma once
#include "templates/portable/backward_products.cuh"

namespace fm {

// The work tile and its latest steps. One thread keeps it, which spares the others' registers.
struct Progress {
  static constexpr int kSteps = 4;
  Assignment found;
  StepWalk walk;
  Step steps[kSteps];
};

// K, V, P, dS, then Q, dO and their statistics for each stage, the Progress, and a ScoreStage for
// each warp. With no stage, there is room only for K and Q, or for V and dO.
struct BackwardStorage {
  static constexpr bool kCramped = config::kQStages == 0;
  static constexpr unsigned kKeyBytes = kTileKeys * KeyTile::kPitch;
  static constexpr unsigned kValues = kCramped ? 0 : kKeyBytes;
  static constexpr unsigned kValuesEnd = kValues + kTileKeys * ValueTile::kPitch;
  static constexpr unsigned kWeights = kValuesEnd > kKeyBytes ? kValuesEnd : kKeyBytes;
  static constexpr unsigned kGradients = kWeights + kTileKeys * ScoreTile::kPitch;
  static constexpr unsigned kGradientBytes = kTileKeys * ScoreTile::kPitch;
  static constexpr unsigned kStages = kGradients + config::kDsStages * kGradientBytes;
  static constexpr unsigned kQueryBytes = kTileQueries * KeyTile::kPitch;
  static constexpr unsigned kDouts = kCramped ? 0 : kQueryBytes;
  static constexpr unsigned kDoutsEnd = kDouts + kTileQueries * ValueTile::kPitch;
  static constexpr unsigned kStats = kDoutsEnd > kQueryBytes ? kDoutsEnd : kQueryBytes;
  static constexpr unsigned kStageBytes = (kStats + sizeof(QueryStats) + 127) / 128 * 128;
  static constexpr unsigned kProgress = kStages + kAtLeastOne<config::kQStages> * kStageBytes;
  static constexpr unsigned kScoreStages = kProgress + sizeof(Progress);
  static_assert(kScoreStages + kKeyWarpTiles * config::kQueryParts * sizeof(ScoreStage) <=
                config::kSharedBytes);

  static FM_DEVICE unsigned at(unsigned offset) { return dynamic_shared_address() + offset; }
  static FM_DEVICE KeyTile keys() { return {at(0)}; }
  static FM_DEVICE ValueTile values() { return {at(kValues)}; }
  static FM_DEVICE ScoreTile weights() { return {at(kWeights)}; }
  static FM_DEVICE ScoreTile gradients(int stage) {
    return {at(kGradients + stage % config::kDsStages * kGradientBytes)};
  }
  static FM_DEVICE KeyTile queries(int stage) { return {at(kStages + stage * kStageBytes)}; }
  static FM_DEVICE ValueTile douts(int stage) { return {queries(stage).address + kDouts}; }
  static FM_DEVICE unsigned stats(int stage) { return queries(stage).address + kStats; }
  static FM_DEVICE Progress &progress() { return in_shared<Progress>(at(kProgress)); }
  static FM_DEVICE ScoreStage &score_stage(int warp) {
    return in_shared<ScoreStage>(at(kScoreStages + warp * sizeof(ScoreStage)));
  }
};

}  // namespace fm
