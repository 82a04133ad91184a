/* The portable backward template's tiles: the first of a list of layouts that the architecture, the
 * head dims and the mod leave room for, and a few small ones for short sequences. */
#include "codegen/targets/backward.h"

enum {
  PROGRESS_BYTES = 224,
  PORTABLE_REGISTERS = 255,
  MOST_WARPS = 8,
  SHORT_ACCUM_REGISTERS = 64, /* for dK and dV, where more warps can keep them to that */
  STATS_REGISTERS = 84,       /* that Preparation takes for a huge row */
  PRODUCTS_PER_CYCLE = 770,
};

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

typedef struct layout {
  int warps, keys, queries, query_parts;
  int stages; /* of Q and dO; with none, K and Q take turns with V and dO in the same buffers */
} layout;

/* Best first. Many keys in a tile mean few additions to dQ. */
static const layout LAYOUTS[] = {
    {8, 128, 128, 1, 2}, {8, 128, 64, 1, 2}, {8, 128, 64, 1, 1}, {8, 64, 64, 2, 2},
    {8, 64, 64, 2, 1},   {8, 64, 32, 2, 1},  {8, 32, 32, 2, 2},  {8, 32, 32, 2, 1},
    {8, 16, 16, 1, 2},   {8, 16, 16, 1, 1},  {8, 16, 16, 1, 0},
};

/* BackwardStorage. */
static int shared_bytes(const fm_config *config, const fm_traits *traits) {
  const fm_launch_config *launch = &config->launch;
  const fm_kernel_spec *spec = &launch->spec;
  int head = fm_config_pitch(spec, config->head_part);
  int value = fm_config_pitch(spec, config->value_part);
  int row = config->q_stages ? head + value : fm_larger(head, value);
  int scores = (1 + config->ds_stages) * fm_config_pitch(spec, launch->tile_kv);
  int stage = fm_round_up(launch->tile_kv * row + fm_backward_stats_bytes(launch), 128);
  return launch->tile_q * (row + scores) + fm_larger(config->q_stages, 1) * stage + PROGRESS_BYTES +
         launch->tile_q / FM_WARP_TILE_ROWS * config->query_parts *
             (fm_config_stage_bytes(traits, launch->tile_kv) +
              fm_config_tiled_bytes(config, traits));
}

static int accum_registers(const fm_config *config) {
  return config->launch.tile_q * (config->head_part + config->value_part) / config->launch.threads;
}

/* An estimate, fitted to what the compiler reports. */
static int registers(const fm_config *config, const fm_traits *traits) {
  const fm_launch_config *launch = &config->launch;
  int dq = launch->tile_kv * config->head_part / launch->threads;
  int scores = fm_backward_warp_queries(config) + fm_backward_mod_registers(config, traits);
  int mma = launch->spec.dtype == FM_F32 ? 80 : launch->spec.arch < 80 ? 56 : 24;
  return accum_registers(config) + fm_larger(dq, scores) + mma + FM_BACKWARD_LOOP_REGISTERS;
}

static fm_config configure(const fm_kernel_spec *spec, const fm_traits *traits, layout chosen,
                           bool copies_tiles) {
  fm_config config =
      fm_backward_start(spec, traits, chosen.keys, chosen.queries, chosen.query_parts);
  config.launch.threads = 32 * chosen.warps;
  config.any_layout = true;
  config.q_stages = chosen.stages;
  config.copies_tiles = copies_tiles && fm_config_may_copy_tiles(spec, traits);
  /* Warps that have no scores to find can add up the last step's dQ meanwhile. */
  int score_warps = chosen.keys / FM_WARP_TILE_ROWS * chosen.query_parts;
  config.ds_stages = chosen.stages == 2 && 2 * score_warps == chosen.warps ? 2 : 1;
  config.launch.shared_bytes = shared_bytes(&config, traits);
  fm_backward_estimate(&config, traits, PRODUCTS_PER_CYCLE / fm_config_product_cost(spec));
  return config;
}

/* A mod that needs more registers than there are still runs, with spills. */
fm_status fm_configs_portable_backward(const fm_kernel_spec *spec, const fm_traits *traits,
                                       fm_config_list *list, fm_fault *fault) {
  FM_TRY(fm_config_check_portable(spec, fault));
  fm_config config = {0};
  for (int i = 0; i < COUNT(LAYOUTS); ++i) {
    bool smallest = LAYOUTS[i].keys == FM_WARP_TILE_ROWS;
    config = configure(spec, traits, LAYOUTS[i], !smallest);
    if (fm_config_fits_shared(spec, &config.launch) &&
        (smallest || registers(&config, traits) <= PORTABLE_REGISTERS)) {
      break;
    }
  }
  fm_config plain = configure(spec, &(fm_traits){0}, LAYOUTS[COUNT(LAYOUTS) - 1], false);
  if (!fm_config_fits_shared(spec, &plain.launch)) {
    return FM_FAIL(
        fault, FM_ERROR_UNSUPPORTED,
        "sm_%d has too little shared memory for f32 gradients at head dim %d; choose f16",
        spec->arch, fm_larger(spec->head_dim, spec->value_dim));
  }
  return fm_backward_add(&config, list, fault);
}

static void add_short_sequences(const fm_kernel_spec *spec, const fm_traits *traits, int keys,
                                fm_config_list *list) {
  layout chosen = {keys / FM_WARP_TILE_ROWS, keys, keys < 32 ? keys : 32, 1, 1};
  fm_config config = configure(spec, traits, chosen, true);
  while (accum_registers(&config) > SHORT_ACCUM_REGISTERS && chosen.warps < MOST_WARPS) {
    chosen.warps *= 2;
    chosen.query_parts = chosen.queries / FM_WARP_TILE_ROWS;
    config = configure(spec, traits, chosen, true);
  }
  if (accum_registers(&config) > 2 * SHORT_ACCUM_REGISTERS) return; /* it would spill */
  fm_launch_config *launch = &config.launch;
  int for_stats =
      accum_registers(&config) + STATS_REGISTERS + traits->held_registers + traits->score_registers;
  /* Before sm_90, ptxas needs more room at wide heads. */
  int margin = spec->arch < 90 && spec->head_dim > 64 ? spec->head_dim / 4 : 0;
  launch->resident_blocks =
      fm_config_resident_blocks(launch, fm_larger(registers(&config, traits), for_stats) + margin);
  launch->short_sequences = launch->scans_mask = true;
  launch->row_cycles = 0; /* it falls under other blocks' loads */
  if (launch->resident_blocks) fm_config_list_add(list, &config);
}

fm_status fm_configs_short_backward(const fm_kernel_spec *spec, const fm_traits *traits,
                                    fm_config_list *list, fm_fault *fault) {
  (void)fault;
  if (!list->count) return FM_OK; /* the back end's main template has refused the spec */
  for (int keys = 128; keys >= FM_WARP_TILE_ROWS; keys /= 2) {
    add_short_sequences(spec, traits, keys, list);
  }
  return FM_OK;
}
