/* Whether a call gains by an order of tokens, and which order an ordered kernel gives it. */
#include "runtime/dispatch/heuristic.h"
#include "runtime/kernels/formulas.h"
#include "runtime/kernels/select.h"
#include "runtime/launch/layout.h"

enum {
  TABLE_CYCLES = 14000, /* for the tables, and for a plan that must read them */
  BYTES_PER_CYCLE = 12, /* of a copy, for each multiprocessor */
  /* The host cannot count global tokens. So many are taken to lie in tiles of their own. */
  GLOBAL_TOKENS = 8,
  LONGEST_ORDERED = 1 << 24, /* tokens; a plan that must look at every tile is too dear beyond */
};

/* A tile's time, with its rows gathered. */
static const double GATHERING = 1.06;

/* A score that loses its staged reads, or whose gradients no longer share their additions. */
static const double SCATTERED_READS = 2;

/* An order must take less than this share of the time, since the estimates are rough. */
static const double WINNING_SHARE = 0.9;

/* Where a row keeps more than this share of its tiles anyway, global tokens add little. */
static const double LOCAL_SHARE = 0.3;

static void find_tile(const fm_launch_config *config, const fm_shape *shape, int *tile) {
  tile[FM_ORDER_QUERIES] =
      fm_config_is_backward(config) ? config->tile_kv : fm_launch_tile_queries(config, shape);
  tile[FM_ORDER_KEYS] = fm_config_keys(config);
}

/* The tiles that a tile of queries visits. With `order`, it searches for the best one. */
static fm_status count_tiles(const fm_kernel *kernel, const fm_checked *checked, fm_order *order,
                             double *tiles, fm_fault *fault) {
  const fm_mod *mod = kernel->mod;
  fm_bound bound[FM_MAX_WORDS];
  fm_mod_bound(mod, &checked->arguments, bound);
  for (int i = 0; i < mod->interface.count; i++) bound[i].tensor = NULL; /* on the device */
  fm_value inputs[FM_INPUT_COUNT];
  fm_scope scope = fm_job_scope(&checked->job);
  fm_scope_inputs(&scope, inputs);
  int tile[FM_ORDER_SIDES];
  find_tile(&kernel->launch, &checked->job.shape, tile);

  fm_grid_view view;
  bool is_open = fm_grid_view_open(&view, mod->grid, &(fm_environment){inputs, .bound = bound});
  if (is_open)
    *tiles = order ? fm_search_order(&view, tile, order) : fm_tiles_in_token_order(&view, tile);
  fm_grid_view_close(&view);
  return is_open ? FM_OK : FM_FAIL_MEMORY(fault);
}

fm_status fm_kernel_order(fm_kernel *kernel, const fm_checked *checked, fm_found_order *found,
                          fm_fault *fault) {
  fm_mod *mod = kernel->mod;
  const fm_shape *shape = &checked->job.shape;
  *found = (fm_found_order){0};
  if (!kernel->launch.ordered || !shape->q_len || !shape->kv_len) return FM_OK;
  uint64_t key = fm_choice_key(&mod->interface, &checked->job, 0);
  fm_found_order *remembered = &kernel->orders[key % FM_REMEMBERED_ORDERS];
  pthread_mutex_lock(&mod->lock);
  *found = *remembered;
  pthread_mutex_unlock(&mod->lock);
  if (found->key == key) return FM_OK;

  found->key = key;
  FM_TRY(count_tiles(kernel, checked, &found->order, &found->tiles, fault));
  pthread_mutex_lock(&mod->lock);
  *remembered = *found;
  pthread_mutex_unlock(&mod->lock);
  return FM_OK;
}

/* For the whole device, where a tile of queries visits so many tiles besides the global ones. */
static double cycles_of(const fm_kernel *kernel, const fm_shape *shape, double tiles) {
  const fm_launch_config *config = &kernel->launch;
  int tile[FM_ORDER_SIDES];
  find_tile(config, shape, tile);
  double rows = (double)fm_divide_up(shape->q_len, tile[FM_ORDER_QUERIES]);
  double columns = (double)fm_divide_up(shape->kv_len, tile[FM_ORDER_KEYS]);
  if (tiles < LOCAL_SHARE * columns) {
    double apart = config->ordered ? 1 : GLOBAL_TOKENS;
    tiles += apart * fm_mask_grid_has_globals(kernel->mod->grid, FM_ORDER_KEYS);
    tiles += apart * fm_mask_grid_has_globals(kernel->mod->grid, FM_ORDER_QUERIES) * columns / rows;
    if (tiles > columns) tiles = columns;
  }
  double heads = (double)shape->batch * shape->heads;
  double work_tiles = heads * columns;
  if (!fm_config_is_backward(config)) {
    heads = (double)fm_tiling_of(config, shape).head_groups;
    work_tiles = heads * rows;
  }
  return heads * rows * tiles * config->tile_cycles + work_tiles * config->row_cycles;
}

static double ordering_cycles(const fm_launch_config *config, const fm_shape *shape,
                              int multiprocessors) {
  double rows = (double)shape->batch *
                ((double)shape->heads * shape->q_len + (double)shape->kv_heads * shape->kv_len);
  double bytes = 2 * rows * (config->spec.head_dim + config->spec.value_dim) * sizeof(uint16_t);
  return (double)TABLE_CYCLES * multiprocessors +
         fm_config_gathers_rows(config) * bytes / BYTES_PER_CYCLE;
}

static double slowing(const fm_kernel_set *set) {
  const fm_traits *plain = fm_variant_traits(fm_kernel_set_variant(set, NULL));
  const fm_traits *ordered = fm_variant_traits(set->ordered);
  bool scatters = ordered->score_loads > plain->score_loads - plain->tiled_read_count;
  return GATHERING * (scatters ? SCATTERED_READS : 1);
}

fm_status fm_prefer_order(const fm_selection *selection, int multiprocessors, int *index,
                          fm_fault *fault) {
  const fm_kernel_set *set = selection->set;
  const fm_checked *checked = selection->request->checked;
  const fm_shape *shape = &checked->job.shape;
  const fm_kernel *plain = &set->kernels[*index];
  if (!set->ordered || checked->arguments.lacks_parameter || shape->split_keys ||
      shape->q_len <= FM_MOST_DECODE_ROWS || !shape->kv_len || shape->q_len > LONGEST_ORDERED ||
      shape->kv_len > LONGEST_ORDERED) {
    return FM_OK;
  }
  double tiles = 0;
  FM_TRY(count_tiles(plain, checked, NULL, &tiles, fault));
  double least = WINNING_SHARE * cycles_of(plain, shape, tiles);
  for (int i = 0; i < set->configs.count; i++) {
    const fm_launch_config *config = fm_candidate(&selection->candidates, i);
    if (!config || !config->ordered) continue;
    double fixed = ordering_cycles(config, shape, multiprocessors);
    if (fixed + cycles_of(&set->kernels[i], shape, 1) >= least) continue; /* spares the search */
    fm_found_order found;
    FM_TRY(fm_kernel_order(&set->kernels[i], checked, &found, fault));
    double cycles = fixed + cycles_of(&set->kernels[i], shape, found.tiles) * slowing(set);
    if (cycles >= least) continue;
    least = cycles;
    *index = i;
  }
  return FM_OK;
}
