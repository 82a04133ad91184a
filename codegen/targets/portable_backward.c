/* The portable backward template's tiles: the first of a list of layouts that the architecture, the
 * head dims and the mod leave room for. */
#include "codegen/targets/backward.h"

enum { PROGRESS_BYTES = 224, PORTABLE_REGISTERS = 255 };

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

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
  int row = config->q_stages ? head + value : fm_larger(head, value);
  int stage = fm_round_up(launch->tile_kv * row + fm_backward_stats_bytes(launch), 128);
  return launch->tile_q * (head + value + 2 * fm_config_pitch(spec, launch->tile_kv)) +
         fm_larger(config->q_stages, 1) * stage + PROGRESS_BYTES +
         launch->tile_q / FM_WARP_TILE_ROWS * config->query_parts *
             (fm_config_stage_bytes(traits, launch->tile_kv) +
              fm_config_tiled_bytes(config, traits));
}

/* An estimate, fitted to what the compiler reports. */
static int portable_registers(const fm_kernel_spec *spec, const fm_traits *traits,
                              const fm_config *config) {
  const fm_launch_config *launch = &config->launch;
  int sums = launch->tile_q * (config->head_part + config->value_part) / launch->threads;
  int query_sums = launch->tile_kv * config->head_part / launch->threads;
  int mma = spec->dtype == FM_F32 ? 80 : spec->arch < 80 ? 56 : 24;
  return sums +
         fm_larger(query_sums,
                   fm_backward_warp_queries(config) + fm_backward_mod_registers(config, traits)) +
         mma + FM_BACKWARD_LOOP_REGISTERS;
}

/* A mod that needs more registers than there are still runs, with spills. */
static fm_config choose_portable(const fm_kernel_spec *spec, const fm_traits *traits) {
  fm_config config = {0};
  for (int i = 0; i < COUNT(LAYOUTS); ++i) {
    const layout *next = &LAYOUTS[i];
    config = fm_backward_start(spec, traits, next->keys, next->queries, next->query_parts);
    config.launch.threads = 32 * next->warps;
    config.any_layout = true;
    config.q_stages = next->stages;
    bool smallest = next->keys == FM_WARP_TILE_ROWS;
    config.copies_tiles = !smallest && fm_config_may_copy_tiles(spec, traits);
    config.launch.shared_bytes = portable_bytes(spec, traits, &config);
    if (fm_config_fits_shared(spec, &config.launch) &&
        (smallest || portable_registers(spec, traits, &config) <= PORTABLE_REGISTERS)) {
      break;
    }
  }
  return config;
}

fm_status fm_configs_portable_backward(const fm_kernel_spec *spec, const fm_traits *traits,
                                       fm_config_list *list, fm_fault *fault) {
  FM_TRY(fm_config_check_portable(spec, fault));
  FM_TRY(fm_backward_check(spec, fault));
  fm_config config = choose_portable(spec, traits);
  return fm_backward_add(&config, list, fault);
}
