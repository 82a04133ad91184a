/* How well a configuration's tiles follow a block mask. The table is on the device, so its blocks
 * are taken to be kept at random. */
#include "runtime/dispatch/block_cost.h"

#include "runtime/launch/layout.h"

static const double KEPT_BLOCKS = 0.15;

/* The time of a tile whose mask is evaluated, over that of a full one. */
static const double PARTIAL_TILE = 1.3;

/* The blocks that a tile meets along one side, on average. */
static double blocks_met(int tile, int block) {
  int common = tile;
  for (int rest = block; rest;) {
    int next = common % rest;
    common = rest;
    rest = next;
  }
  return (double)(tile + block - common) / block;
}

double fm_block_share(const fm_launch_config *config, const fm_job *job) {
  if (!config->row_blocks.factor || config->short_sequences) return 1;
  const fm_shape *shape = &job->shape;
  bool swaps = fm_config_is_backward(config);
  int rows = swaps ? config->tile_q : fm_launch_tile_queries(config, shape);
  rows = (int)fm_clamp(rows, 1, swaps ? shape->kv_len : shape->q_len);
  double blocks = blocks_met(rows, fm_block_tokens(config->row_blocks, job->words)) *
                  blocks_met(config->tile_kv, fm_block_tokens(config->column_blocks, job->words));
  double none = 1, all = 1;
  for (int i = 0; i < blocks && none > 1e-3; i++) {
    double part = blocks - i < 1 ? blocks - i : 1;
    none *= 1 - part * KEPT_BLOCKS;
    all *= 1 - part * (1 - KEPT_BLOCKS);
  }
  return all + (1 - none - all) * PARTIAL_TILE;
}
