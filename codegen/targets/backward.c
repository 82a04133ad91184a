/* The backward kernels' tiles: the first of a list of layouts that the architecture, the head dims
 * and the mod leave room for. tile_q counts keys here, and tile_kv queries. */
#include "codegen/targets/parts.h"
#include "templates/abi/backward_arguments.h"

enum {
  MAX_HEAD_DIM = 256,
  HOPPER_SHARED_LIMIT = 227 * 1024,
  BOOKKEEPING_BYTES = 512, /* HopperBuffers' steps, work tiles and barriers */
  RAGGED_BOOKKEEPING_BYTES = 896,
  PROGRESS_BYTES = 224,
  CONSUMER_WARPS = 8,
  PORTABLE_REGISTERS = 255,
  LOOP_REGISTERS = 28, /* addresses, counters, mask bits and temporaries */
  MASK_HEADROOM = 16,  /* free while a mask is evaluated, before the pairs need them */
  CHEAP_SCORE = 12,    /* instructions */
};

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static int larger(int a, int b) { return a > b ? a : b; }

static bool has_dropout(const fm_launch_config *launch) {
  return launch->features & FM_FEATURE_DROPOUT;
}

static int stats_bytes(const fm_launch_config *launch) {
  return FM_STATS_BYTES(launch->tile_kv, has_dropout(launch));
}

static int warp_queries(const fm_config *config) {
  return config->launch.tile_kv / config->query_parts;
}

/* What the mod and dropout add to a thread's registers, while its pairs are worked on. */
static int mod_registers(const fm_config *config, const fm_traits *traits) {
  int masked_slopes = traits->has_mask && !traits->unit_dscore && warp_queries(config) > 64
                          ? warp_queries(config) / 8
                          : 0;
  return traits->held_registers +
         larger(traits->score_registers, traits->mask_registers - MASK_HEADROOM) + masked_slopes +
         traits->score_param_grads * (warp_queries(config) / 16 + 2) +
         2 * has_dropout(&config->launch);
}

static fm_config start(const fm_kernel_spec *spec, const fm_traits *traits, int keys, int queries,
                       int query_parts) {
  fm_config config = fm_config_start(spec, traits);
  config.launch.tile_q = keys;
  config.launch.tile_kv = queries;
  config.launch.learns_sink = traits->sink_param_grads > 0;
  config.query_parts = query_parts;
  config.head_part = FM_SUM_COLUMNS(spec->head_dim);
  config.value_part = FM_SUM_COLUMNS(spec->value_dim);
  config.cheap_score = traits->score_cost <= CHEAP_SCORE;
  return config;
}

/* ---- Hopper ---------------------------------------------------------------------------------- */

static int half_of(int dim) { return dim <= 64 ? 32 : dim <= 128 ? 64 : 128; }

static int panel_bytes(int rows, int columns) {
  return rows * 2 * fm_round_up(columns, FM_TMA_COLUMNS);
}

/* HopperBuffers. */
static int hopper_bytes(const fm_config *config, const fm_traits *traits) {
  const fm_launch_config *launch = &config->launch;
  int row = panel_bytes(1, launch->head_dim) + panel_bytes(1, launch->value_dim);
  int pairs =
      config->query_parts * config->pair_stages * panel_bytes(launch->tile_q, launch->tile_kv);
  int columns = launch->tile_kv == 64 ? half_of(launch->head_dim) : config->head_part;
  int sums = config->stages_sums * columns * FM_WARP_TILE_ROWS * 4;
  return fm_round_up(
      config->kv_stages * launch->tile_q * row +
          config->q_stages * (launch->tile_kv * row + stats_bytes(launch)) + pairs +
          CONSUMER_WARPS * (sums + fm_config_stage_bytes(traits, launch->tile_kv)) +
          (launch->features & FM_FEATURE_RAGGED ? RAGGED_BOOKKEEPING_BYTES : BOOKKEEPING_BYTES),
      1024);
}

static bool fits_consumer(const fm_config *config, const fm_traits *traits) {
  const fm_launch_config *launch = &config->launch;
  int sums = config->query_parts == 1 ? config->head_part + config->value_part
                                      : half_of(launch->head_dim) + half_of(launch->value_dim);
  bool holds_weights = config->overlap == 2 || (config->overlap == 1 && !traits->unit_dscore);
  int pairs = warp_queries(config) + holds_weights * warp_queries(config) / 4;
  return sums / 2 + pairs + LOOP_REGISTERS + mod_registers(config, traits) <=
         (512 - config->producer_registers) / 2 / 8 * 8;
}

/* Keeps a change only if shared memory has room for it. */
static void try_buffers(fm_config *config, const fm_traits *traits, int *count, int wanted) {
  int before = *count;
  *count = wanted;
  if (hopper_bytes(config, traits) > HOPPER_SHARED_LIMIT) *count = before;
}

static fm_config configure_hopper(const fm_kernel_spec *spec, const fm_traits *traits, int keys,
                                  int queries) {
  fm_config config = start(spec, traits, keys, queries, 128 / keys);
  config.launch.threads = 384;
  config.producer_registers = spec->features & FM_FEATURE_RAGGED ? 40 : 24;
  bool one_pass = traits->score_param_grads || has_dropout(&config.launch);
  config.overlap = one_pass ? 0 : config.query_parts == 1 ? 2 : 1;
  while (config.overlap && !fits_consumer(&config, traits)) --config.overlap;
  config.q_stages = 2;
  config.kv_stages = config.pair_stages = 1;
  try_buffers(&config, traits, &config.pair_stages, 2);
  try_buffers(&config, traits, &config.stages_sums, !(spec->features & FM_FEATURE_DETERMINISTIC));
  try_buffers(&config, traits, &config.kv_stages, 2);
  try_buffers(&config, traits, &config.q_stages, 3);
  config.launch.shared_bytes = hopper_bytes(&config, traits);
  return config;
}

static fm_config choose_hopper(const fm_kernel_spec *spec, const fm_traits *traits) {
  int widest = larger(spec->head_dim, spec->value_dim);
  for (int queries = widest <= 64 ? 128 : 64; widest <= 128 && queries >= 64; queries /= 2) {
    fm_config config = configure_hopper(spec, traits, 128, queries);
    if (fits_consumer(&config, traits)) return config;
  }
  return configure_hopper(spec, traits, 64, 64);
}

/* ---- Portable -------------------------------------------------------------------------------- */

typedef struct layout {
  int warps, keys, queries, query_parts;
  int stages; /* of Q and dO; with none they take turns in one buffer */
} layout;

/* Best first. Many keys in a tile mean few additions to dQ. */
static const layout LAYOUTS[] = {
    {8, 128, 128, 1, 2}, {8, 128, 64, 1, 2}, {8, 128, 64, 1, 1},
    {8, 64, 64, 2, 2},   {8, 64, 64, 2, 1},  {8, 64, 32, 2, 1},
    {8, 32, 32, 2, 1},   {4, 16, 16, 1, 1},  {4, 16, 16, 1, 0},
};

/* PortableBuffers. */
static int portable_bytes(const fm_kernel_spec *spec, const fm_traits *traits,
                          const fm_config *config) {
  const fm_launch_config *launch = &config->launch;
  int head = fm_config_pitch(spec, config->head_part);
  int value = fm_config_pitch(spec, config->value_part);
  int row = config->q_stages ? head + value : larger(head, value);
  int stage = fm_round_up(launch->tile_kv * row + stats_bytes(launch), 128);
  return launch->tile_q * (head + value + 2 * fm_config_pitch(spec, launch->tile_kv)) +
         larger(config->q_stages, 1) * stage + PROGRESS_BYTES +
         launch->tile_q / FM_WARP_TILE_ROWS * config->query_parts *
             fm_config_stage_bytes(traits, launch->tile_kv);
}

/* An estimate, fitted to what the compiler reports. */
static int portable_registers(const fm_kernel_spec *spec, const fm_traits *traits,
                              const fm_config *config) {
  const fm_launch_config *launch = &config->launch;
  int sums = launch->tile_q * (config->head_part + config->value_part) / launch->threads;
  int query_sums = launch->tile_kv * config->head_part / launch->threads;
  int squares = spec->dtype == FM_F32 ? 80 : spec->arch < 80 ? 56 : 24;
  return sums + larger(query_sums, warp_queries(config) + mod_registers(config, traits)) + squares +
         LOOP_REGISTERS;
}

/* A mod that needs more registers than there are still runs, with spills. */
static fm_config choose_portable(const fm_kernel_spec *spec, const fm_traits *traits) {
  fm_config config = {0};
  for (int i = 0; i < COUNT(LAYOUTS); ++i) {
    const layout *next = &LAYOUTS[i];
    config = start(spec, traits, next->keys, next->queries, next->query_parts);
    config.launch.threads = 32 * next->warps;
    config.q_stages = next->stages;
    config.launch.shared_bytes = portable_bytes(spec, traits, &config);
    bool smallest = next->keys == FM_WARP_TILE_ROWS;
    if (fm_config_fits_shared(spec, &config.launch) &&
        (smallest || portable_registers(spec, traits, &config) <= PORTABLE_REGISTERS)) {
      break;
    }
  }
  return config;
}

fm_status fm_configs_list_backward(const fm_kernel_spec *spec, const fm_traits *traits,
                                   fm_config_list *set, fm_fault *fault) {
  bool hopper = spec->backend == FM_BACKEND_HOPPER;
  FM_TRY(hopper ? fm_config_check_hopper(spec, fault) : fm_config_check_portable(spec, fault));
  if (larger(spec->head_dim, spec->value_dim) > MAX_HEAD_DIM) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                   "GPU backward kernels take head dims up to %d, not %d", MAX_HEAD_DIM,
                   larger(spec->head_dim, spec->value_dim));
  }
  fm_config config = hopper ? choose_hopper(spec, traits) : choose_portable(spec, traits);
  if (!fm_config_fits_shared(spec, &config.launch)) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "this score_mod needs more shared memory than sm_%d has",
                   spec->arch);
  }
  set->items[set->count++] = config;
  return FM_OK;
}
