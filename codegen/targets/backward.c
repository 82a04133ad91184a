#include "codegen/targets/backward.h"

enum {
  WORK_TILE_CYCLES = 4000,
  MASK_HEADROOM = 16, /* free while a mask is evaluated, before the elements need them */
  CHEAP_SCORE = 12,   /* instructions */
};

bool fm_backward_has_dropout(const fm_launch_config *launch) {
  return launch->spec.features & FM_FEATURE_DROPOUT;
}

int fm_backward_stats_bytes(const fm_launch_config *launch) {
  return FM_STATS_BYTES(launch->tile_kv, fm_backward_has_dropout(launch));
}

int fm_backward_warp_queries(const fm_config *config) {
  return config->launch.tile_kv / config->query_parts;
}

int fm_backward_mod_registers(const fm_config *config, const fm_traits *traits) {
  int masked_slopes =
      traits->has_mask && !traits->unit_dscore && fm_backward_warp_queries(config) > 64
          ? fm_backward_warp_queries(config) / 8
          : 0;
  int sums_of_read = traits->additive_reads ? 0 : fm_backward_warp_queries(config) / 16;
  bool gathers = traits->score_param_grads && traits->score_loads > traits->tiled_read_count;
  return traits->held_registers + gathers * fm_backward_warp_queries(config) / 8 +
         fm_larger(traits->score_registers, traits->mask_registers - MASK_HEADROOM) +
         masked_slopes + traits->score_param_grads * (sums_of_read + 2) +
         2 * fm_backward_has_dropout(&config->launch);
}

fm_config fm_backward_start(const fm_kernel_spec *spec, const fm_traits *traits, int keys,
                            int queries, int query_parts) {
  fm_config config = fm_config_start(spec, traits);
  config.launch.tile_q = keys;
  config.launch.tile_kv = queries;
  config.launch.learns_sink = traits->sink_param_grads > 0;
  config.launch.learns_score = traits->score_param_grads > 0;
  config.query_parts = query_parts;
  config.head_part = FM_ACCUM_COLUMNS(spec->head_dim);
  config.value_part = FM_ACCUM_COLUMNS(spec->value_dim);
  config.cheap_score = traits->score_cost <= CHEAP_SCORE;
  return config;
}

void fm_backward_estimate(fm_config *config, const fm_traits *traits, int products_per_cycle) {
  fm_launch_config *launch = &config->launch;
  int products = 3 * config->head_part + 2 * config->value_part + 32 * (4 + traits->score_cost);
  launch->tile_cycles = launch->tile_q * launch->tile_kv / 16 * products / products_per_cycle * 16;
  launch->row_cycles = WORK_TILE_CYCLES;
}

fm_status fm_backward_add(const fm_config *config, fm_config_list *list, fm_fault *fault) {
  const fm_kernel_spec *spec = &config->launch.spec;
  if (!fm_config_fits_shared(spec, &config->launch)) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "this score_mod needs more shared memory than sm_%d has",
                   spec->arch);
  }
  fm_config_list_add(list, config);
  return FM_OK;
}
