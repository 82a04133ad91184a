/* The backward kernel's tiles with key lists: one for lists that many rows share, since that makes
 * fewer additions to dK and dV, and one for lists that few do. */
#include "codegen/targets/backward.h"

enum {
  LIST_WALK_REGISTERS = 48, /* the walk, the loader's addresses, and an element's temporaries */
  LEAST_LISTED_REGISTERS = 128,
  MOST_LISTED_REGISTERS = 255,
  LISTED_PRODUCTS_PER_CYCLE = 700,
  LISTED_LAYOUTS = 3,
};

typedef struct listed_layout {
  int warps, keys, queries, query_parts;
} listed_layout;

/* Best first. */
static const listed_layout MANY_ROWS[LISTED_LAYOUTS] = {
    {8, 64, 64, 2}, {8, 32, 64, 4}, {8, 32, 32, 2}};
static const listed_layout FEW_ROWS[LISTED_LAYOUTS] = {
    {4, 64, 16, 1}, {4, 32, 16, 1}, {4, 16, 16, 1}};

/* ListedBackwardStorage. */
static int shared_bytes(const fm_config *config) {
  const fm_launch_config *launch = &config->launch;
  const fm_kernel_spec *spec = &launch->spec;
  int row = fm_config_pitch(spec, config->head_part) + fm_config_pitch(spec, config->value_part);
  int walks = launch->threads / 32 * 2 *
              FM_LISTED_BYTES(launch->tile_q, spec->features & FM_FEATURE_RAGGED);
  return (launch->tile_q + launch->tile_kv) * row +
         2 * launch->tile_q * fm_config_pitch(spec, launch->tile_kv) +
         launch->tile_kv * FM_LISTED_QUERY_BYTES + walks;
}

/* An estimate, fitted to what the compiler reports. */
static int registers(const fm_config *config, const fm_traits *traits) {
  const fm_launch_config *launch = &config->launch;
  int queries = fm_backward_warp_queries(config);
  int dq = launch->tile_kv * fm_round_up(config->head_part, 64) / launch->threads;
  int mma = launch->spec.dtype == FM_F32 ? 64 + launch->tile_kv : launch->spec.arch < 80 ? 56 : 24;
  int mod = traits->held_registers + traits->score_registers + traits->mask_registers +
            traits->score_param_grads * (queries / 4 + 8) + 8 * fm_backward_has_dropout(launch);
  /* The compiler starts the reads of several elements at once. */
  if (traits->score_loads || traits->diagonal_words || traits->column_words) mod += queries;
  int ragged = launch->spec.features & FM_FEATURE_RAGGED ? 16 : 0;
  return fm_larger(dq + queries / 2 + mma + mod + ragged + LIST_WALK_REGISTERS,
                   LEAST_LISTED_REGISTERS);
}

/* FEW_ROWS take any mod: one that does not fit runs with spills. */
static bool add_first_fit(const fm_kernel_spec *spec, const fm_traits *traits,
                          const listed_layout *layouts, fm_config_list *list) {
  for (const listed_layout *chosen = layouts; chosen < layouts + LISTED_LAYOUTS; ++chosen) {
    fm_config config =
        fm_backward_start(spec, traits, chosen->keys, chosen->queries, chosen->query_parts);
    fm_launch_config *launch = &config.launch;
    fm_traits unstaged = fm_config_stage_nothing(&config, traits);
    config.any_layout = true;
    launch->threads = 32 * chosen->warps;
    launch->shared_bytes = shared_bytes(&config);
    int needed = registers(&config, traits);
    if (layouts == FEW_ROWS && needed > MOST_LISTED_REGISTERS) needed = MOST_LISTED_REGISTERS;
    if (needed > MOST_LISTED_REGISTERS || !fm_config_fits_shared(spec, launch)) continue;
    launch->resident_blocks = fm_config_resident_blocks(launch, needed);
    fm_backward_estimate(&config, &unstaged,
                         LISTED_PRODUCTS_PER_CYCLE / fm_config_product_cost(spec));
    fm_config_list_add(list, &config);
    return true;
  }
  return false;
}

fm_status fm_configs_lists_backward(const fm_kernel_spec *spec, const fm_traits *traits,
                                    fm_config_list *list, fm_fault *fault) {
  FM_TRY(fm_config_check_portable(spec, fault));
  add_first_fit(spec, traits, MANY_ROWS, list);
  if (add_first_fit(spec, traits, FEW_ROWS, list)) return FM_OK;
  return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                 "sm_%d has too little shared memory for gradients with key lists in %s at head "
                 "dims %d and %d",
                 spec->arch, fm_dtype_name((fm_dtype)spec->dtype), spec->head_dim, spec->value_dim);
}
