/* The Hopper template's tile sizes: the largest that the head dims and the mod leave room for. */
#include "codegen/config_parts.h"
#include "templates/arguments.h"

enum {
  WARPGROUP_ROWS = 64,
  WARPGROUP_THREADS = 128,
  MAX_HEAD_DIM = 256,
  SHARED_LIMIT = 227 * 1024,
  BOOKKEEPING_BYTES = 1024, /* HopperShared's steps, requests, items and barriers */
  LOOP_REGISTERS = 32,      /* the softmax's state, mask bits, counters and temporaries */
  KV_STEP = 16,
};

static int consumers(const fm_config *config) { return config->recipe.tile_q / WARPGROUP_ROWS; }

static int shared_bytes(const fm_config *config, const fm_traits *traits) {
  const fm_recipe *recipe = &config->recipe;
  int key_row = 2 * fm_round_up(recipe->head_dim, FM_TMA_COLUMNS);
  int value_row = 2 * fm_round_up(recipe->value_dim, FM_TMA_COLUMNS);
  int tiles = config->q_stages * recipe->tile_q * key_row +
              config->kv_stages * recipe->tile_kv * (key_row + value_row);
  int stages = recipe->tile_q / FM_SLAB_ROWS * fm_config_stage_bytes(traits, recipe->tile_kv);
  return fm_round_up(tiles + stages + BOOKKEEPING_BYTES, 1024);
}

static int spare_registers(const fm_config *config, const fm_traits *traits) {
  const fm_recipe *recipe = &config->recipe;
  int budget =
      consumers(config) == 1 ? 248 : (512 - config->producer_registers) / consumers(config);
  int fragments = fm_round_up(recipe->value_dim, 16) / 2 + recipe->tile_kv * 3 / 4;
  if (config->q_in_registers) fragments += fm_round_up(recipe->head_dim, 16) / 4;
  int busiest = traits->score_registers > traits->mask_registers ? traits->score_registers
                                                                 : traits->mask_registers;
  return budget / 8 * 8 - fragments - LOOP_REGISTERS - traits->held_registers - busiest;
}

static bool fits(const fm_config *config, const fm_traits *traits) {
  return shared_bytes(config, traits) <= SHARED_LIMIT && spare_registers(config, traits) >= 0;
}

static void estimate_cycles(fm_config *config, const fm_traits *traits) {
  fm_recipe *recipe = &config->recipe;
  (void)traits;
  recipe->tile_cycles = (recipe->tile_q + 64) * (recipe->tile_kv + 16) *
                        (recipe->head_dim + recipe->value_dim) / 2048;
  recipe->row_cycles = 500;
}

static bool add_config(const fm_target *target, const fm_traits *traits, int consumer_count,
                       int largest_kv, int smallest_kv, fm_config_set *set) {
  fm_config config = fm_config_start(target, traits);
  config.recipe.tile_q = consumer_count * WARPGROUP_ROWS;
  config.recipe.tile_kv = largest_kv;
  config.recipe.threads = (consumer_count + 1) * WARPGROUP_THREADS;
  config.producer_registers = consumer_count == 3 ? 32 : 40;
  config.take_turns = consumer_count > 1;
  config.q_stages = 1;
  config.kv_stages = 2;
  while (!fits(&config, traits) && config.recipe.tile_kv > smallest_kv) {
    config.recipe.tile_kv -= KV_STEP;
  }
  if (!fits(&config, traits) && consumer_count > 1) return false;
  config.q_stages = 2;
  if (shared_bytes(&config, traits) > SHARED_LIMIT) config.q_stages = 1;
  config.recipe.shared_bytes = shared_bytes(&config, traits);
  estimate_cycles(&config, traits);
  set->configs[set->count++] = config;
  return true;
}

fm_status fm_configs_list_hopper(const fm_target *target, const fm_traits *traits,
                                 fm_config_set *set, fm_fault *fault) {
  if (target->arch != 90) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "the Hopper template needs sm_90, not sm_%d",
                   target->arch);
  }
  if (target->dtype != FM_BF16 && target->dtype != FM_F16) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "the Hopper template takes bf16 and f16, not f32");
  }
  for (int i = 0; i < 2; ++i) {
    int dim = i ? target->value_dim : target->head_dim;
    if (dim > 0 && dim <= MAX_HEAD_DIM && dim % 8 == 0) continue;
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                   "the Hopper template takes head dims that are multiples of 8 up to %d, not %d",
                   MAX_HEAD_DIM, dim);
  }
  if (target->value_dim <= 64) add_config(target, traits, 3, 128, 64, set);
  add_config(target, traits, 2, 128, 48, set);
  add_config(target, traits, 1, 128, KV_STEP, set);
  return FM_OK;
}
