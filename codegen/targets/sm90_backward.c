/* The Hopper backward template's tiles: the largest that the head dims and the mod leave room for.
 */
#include "codegen/targets/backward.h"

enum {
  HOPPER_SHARED_LIMIT = 227 * 1024,
  BOOKKEEPING_BYTES = 688, /* BackwardStorage's steps, work tiles and barriers */
  RAGGED_BOOKKEEPING_BYTES = 944,
  CONSUMER_WARPS = 8,
  MAX_HEAD_DIM = 256,
  PRODUCTS_PER_CYCLE = 1600,
  SPLIT_PRODUCTS_PER_CYCLE = 1150, /* where the consumers share one tile of 64 keys */
  CRAMPED_ALLOWANCE = 8, /* registers: a few spills cost less than a tile of half the keys */
};

static int half_of(int dim) { return dim <= 64 ? 32 : dim <= 128 ? 64 : 128; }

static int panel_bytes(int rows, int columns) {
  return rows * 2 * fm_round_up(columns, FM_TMA_COLUMNS);
}

/* BackwardStorage. */
static int hopper_bytes(const fm_config *config, const fm_traits *traits) {
  const fm_launch_config *launch = &config->launch;
  int row = panel_bytes(1, launch->spec.head_dim) + panel_bytes(1, launch->spec.value_dim);
  int scores =
      config->query_parts * config->ds_stages * panel_bytes(launch->tile_q, launch->tile_kv);
  int dq = config->stages_dq * launch->tile_kv * config->head_part * 4;
  int places = config->stages_places * 8 * (launch->tile_kv + FM_WARP_TILE_ROWS);
  int stats = fm_backward_stats_bytes(launch);
  return fm_round_up(config->kv_stages * launch->tile_q * row +
                         config->q_stages * (launch->tile_kv * row + stats) + scores + dq +
                         CONSUMER_WARPS * (fm_config_stage_bytes(traits, launch->tile_kv) +
                                           fm_config_tiled_bytes(config, traits) + places) +
                         (launch->spec.features & FM_FEATURE_RAGGED ? RAGGED_BOOKKEEPING_BYTES
                                                                    : BOOKKEEPING_BYTES),
                     1024);
}

static bool is_cramped(const fm_config *config) {
  return config->query_parts == 1 && config->head_part > 128;
}

static bool fits_consumer(const fm_config *config, const fm_traits *traits) {
  const fm_launch_config *launch = &config->launch;
  int columns = config->query_parts == 1
                    ? config->head_part + config->value_part
                    : half_of(launch->spec.head_dim) + half_of(launch->spec.value_dim);
  int fragment = fm_backward_warp_queries(config) / 2;
  bool holds_p = config->overlap == 2 || (config->overlap == 1 && !traits->unit_dscore);
  int scores = is_cramped(config) ? fragment + fragment / 2 - CRAMPED_ALLOWANCE
                                  : 2 * fragment + holds_p * fragment / 2;
  return columns / 2 + scores + FM_BACKWARD_LOOP_REGISTERS +
             fm_backward_mod_registers(config, traits) <=
         (512 - config->producer_registers) / 2 / 8 * 8;
}

/* Keeps a change only if shared memory has room for it. */
static void try_buffers(fm_config *config, const fm_traits *traits, int *count, int wanted) {
  int before = *count;
  *count = wanted;
  if (hopper_bytes(config, traits) > HOPPER_SHARED_LIMIT) *count = before;
}

/* It was timed to gain on plain scores, and on those that read no tensor for each pair where tiles
 * of 64 queries leave the registers. Ragged and deterministic kernels gained nothing. */
static bool gains_by_staggering(const fm_config *config, const fm_traits *traits) {
  const fm_launch_config *launch = &config->launch;
  if (!config->stages_dq || config->ds_stages < 2 || config->query_parts > 1 ||
      is_cramped(config) || (launch->spec.features & ~FM_FEATURE_DROPOUT) != FM_FEATURE_BACKWARD) {
    return false;
  }
  bool is_plain = !traits->score_cost && config->overlap;
  bool reads = traits->score_loads || traits->score_param_grads || traits->column_words ||
               traits->diagonal_words;
  return is_plain || (!reads && launch->tile_kv == 64 && config->cheap_score);
}

/* Wider heads cannot spare the producer the registers. */
static bool can_add_bias_apart(const fm_config *config, const fm_traits *traits) {
  return traits->learns_pair_bias && config->query_parts == 1 &&
         config->head_part + config->value_part <= 64 &&
         !(config->launch.spec.features & FM_FEATURE_DETERMINISTIC);
}

static fm_config configure_hopper(const fm_kernel_spec *spec, const fm_traits *traits, int keys,
                                  int queries, bool owns_dq) {
  fm_config config = fm_backward_start(spec, traits, keys, queries, 128 / keys);
  config.launch.owns_dq = owns_dq;
  config.launch.splits_tail = !owns_dq;
  config.launch.orders_dq = !owns_dq && (spec->features & FM_FEATURE_DETERMINISTIC);
  config.launch.threads = 384;
  config.adds_bias_apart = can_add_bias_apart(&config, traits);
  config.producer_registers = spec->features & FM_FEATURE_RAGGED ? 40 : 24;
  if (config.adds_bias_apart) config.producer_registers = 56;
  bool one_pass = (traits->score_param_grads && !traits->additive_reads) ||
                  fm_backward_has_dropout(&config.launch);
  config.overlap = one_pass ? 0 : config.query_parts == 1 ? 2 : 1;
  while (config.overlap && !fits_consumer(&config, traits)) --config.overlap;
  config.q_stages = 2;
  config.kv_stages = config.ds_stages = 1;
  try_buffers(&config, traits, &config.copies_tiles, fm_config_may_copy_tiles(spec, traits));
  if (is_cramped(&config)) try_buffers(&config, traits, &config.stages_dq, 1);
  try_buffers(&config, traits, &config.ds_stages, 2);
  config.adds_bias_apart &= config.ds_stages == 2;
  try_buffers(&config, traits, &config.stages_dq, !owns_dq && !config.adds_bias_apart);
  if (traits->learns_by_diagonal && traits->diagonal_cost >= FM_DEAR_DIAGONAL &&
      config.query_parts == 1)
    try_buffers(&config, traits, &config.stages_places, 1);
  try_buffers(&config, traits, &config.kv_stages, 2);
  try_buffers(&config, traits, &config.q_stages, 3);
  /* With narrow heads and no overlap, a soft cap waits for the special-function unit. */
  config.polynomial_weights =
      config.bounded_scores && traits->score_special_ops && !config.overlap && queries == 128;
  config.staggers = gains_by_staggering(&config, traits);
  if (config.staggers) config.overlap = fm_smaller(config.overlap, 1);
  config.launch.shared_bytes = hopper_bytes(&config, traits);
  return config;
}

static fm_config choose_hopper(const fm_kernel_spec *spec, const fm_traits *traits) {
  int widest = fm_larger(spec->head_dim, spec->value_dim);
  for (int queries = widest <= 64 ? 128 : 64; widest <= 128 && queries >= 64; queries /= 2) {
    fm_config config = configure_hopper(spec, traits, 128, queries, false);
    if (fits_consumer(&config, traits)) return config;
  }
  if (spec->head_dim > 128 && spec->head_dim <= 192 && traits->unit_dscore &&
      !traits->score_param_grads && !(spec->features & FM_FEATURE_DROPOUT)) {
    fm_config config = configure_hopper(spec, traits, 128, 64, false);
    if (config.head_part + config.value_part <= 320 && fits_consumer(&config, traits) &&
        config.launch.shared_bytes <= HOPPER_SHARED_LIMIT) {
      return config;
    }
  }
  return configure_hopper(spec, traits, 64, 64, false);
}

/* A smaller tile, for a block mask whose edges would cross the usual one. */
static fm_status follow_blocks(const fm_config *usual, const fm_traits *traits,
                               fm_config_list *list, fm_fault *fault) {
  const fm_launch_config *launch = &usual->launch;
  int keys = fm_config_block_tile(traits->row_blocks, 64, launch->tile_q);
  int queries = fm_config_block_tile(traits->column_blocks, 64, launch->tile_kv);
  if (keys == launch->tile_q && queries == launch->tile_kv) return FM_OK;
  fm_config config = configure_hopper(&launch->spec, traits, keys, 64, false);
  fm_backward_estimate(&config, traits, keys == 64 ? SPLIT_PRODUCTS_PER_CYCLE : PRODUCTS_PER_CYCLE);
  return fm_backward_add(&config, list, fault);
}

/* A block takes a key head with all of its query heads, so those must share their mask. A ragged
 * kernel's consumers have fewer registers, and spill at a head dim of 128. */
static bool can_own_dq(const fm_config *usual) {
  const fm_launch_config *launch = &usual->launch;
  bool is_ragged = launch->spec.features & FM_FEATURE_RAGGED;
  return !launch->mask_uses_head && !launch->ordered && usual->query_parts == 1 &&
         !is_cramped(usual) && !(is_ragged && usual->head_part + usual->value_part > 192);
}

fm_status fm_configs_sm90_backward(const fm_kernel_spec *spec, const fm_traits *traits,
                                   fm_config_list *list, fm_fault *fault) {
  FM_TRY(fm_config_check_hopper(spec, fault));
  int widest = fm_larger(spec->head_dim, spec->value_dim);
  if (widest > MAX_HEAD_DIM) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                   "the Hopper template's gradients take head dims up to %d, not %d", MAX_HEAD_DIM,
                   widest);
  }
  fm_config config = choose_hopper(spec, traits);
  fm_backward_estimate(&config, traits, PRODUCTS_PER_CYCLE);
  FM_TRY(fm_backward_add(&config, list, fault));
  if (fm_config_follows_blocks(spec, traits)) FM_TRY(follow_blocks(&config, traits, list, fault));
  if (!can_own_dq(&config)) return FM_OK;
  /* Staged diagonals leave no registers for the earlier sums of 128 queries. */
  int queries = traits->diagonal_words ? 64 : config.launch.tile_kv;
  config = configure_hopper(spec, traits, 128, queries, true);
  fm_backward_estimate(&config, traits, PRODUCTS_PER_CYCLE);
  return fm_backward_add(&config, list, fault);
}
