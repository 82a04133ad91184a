/* The Hopper template's tile sizes: the largest that the head dims and the mod leave room for. */
#include "codegen/targets/parts.h"
#include "templates/abi/arguments.h"

enum {
  WARPGROUP_ROWS = 64,
  WARPGROUP_THREADS = 128,
  MAX_HEAD_DIM = 512,
  WIDEST_PRODUCT = 256, /* the columns of V that a consumer has registers for */
  TILED_REGISTERS = 4,
  MULTIPROCESSOR_SHARED = 228 * 1024,
  RESERVED_SHARED = 1024,         /* for each block */
  L2_BYTES_PER_CYCLE = 40,        /* for each multiprocessor */
  BOOKKEEPING_BYTES = 1024,       /* ForwardStorage's steps, requests, work tiles and barriers */
  PAIRED_BOOKKEEPING_BYTES = 768, /* the same more closely, since a third stage depends on it */
  STREAM_K_BYTES = 128,           /* for its larger work tiles */
  WIDENER_BYTES = 64,             /* for its barriers */
  WIDENER_REGISTERS = 32,
  TOKEN_SCALE_REGISTERS = 4,
  LOOP_REGISTERS = 20, /* the softmax's state, mask bits, counters and temporaries */
  MAX_SCORES_REGISTERS = 3,
  DROPOUT_REGISTERS = 12,
  STAGING_REGISTERS = 5,
  UNSTAGED_REGISTERS = 16, /* with key lists, for several scores' reads at once */
  RAGGED_REGISTERS = 2,
  PART_REGISTERS = 6,        /* to store a part of the widest out */
  NO_OPERAND_REGISTERS = 32, /* the first 24 and the last 8, where ptxas puts no wgmma operand */
  KV_STEP = 16,
  PRODUCT_BYTES = 32,
  WIDEST_KV = 128,             /* wider tiles measured no faster */
  WIDEST_UNSTAGED_KV = 64,     /* ptxas starts all of a tile's reads or draws at once */
  WIDEST_BESIDE_WIDE_OUT = 96, /* more keys spill, where 8-bit ones leave the room for them */
  EARLY_KEYS = 32,
  MOST_KV_STAGES = 4,
  SHORT_PRODUCT_COLUMNS = 128, /* of K and V together */
  SHORT_FP8_COLUMNS = 192,     /* the same beside a widener, which takes turns from the consumers */
  SPECIAL_OP_CYCLES = 8,       /* for which a warp's ex2 or tanh holds the special-function unit */
};

static int consumers(const fm_config *config) { return config->launch.tile_q / WARPGROUP_ROWS; }

/* Wider values take two passes over a row's keys, each of which finds the scores again. */
static int value_passes(const fm_kernel_spec *spec) {
  return spec->value_dim > WIDEST_PRODUCT ? 2 : 1;
}

/* Whether Q.K can use the fp8 tensor cores. The rest is widened. */
static bool suits_fp8(const fm_kernel_spec *spec) {
  return spec->q_dtype == FM_E4M3 && spec->kv_dtype == FM_E4M3 && spec->math == FM_MATH_FAST &&
         !(spec->features & FM_FEATURE_TOKEN_SCALES) && spec->head_dim <= WIDEST_PRODUCT &&
         spec->value_dim <= WIDEST_PRODUCT;
}

static int operand_bytes(const fm_config *config) { return config->launch.fp8_products ? 1 : 2; }

/* The terms that one product of Q and K sums. */
static int depth(const fm_config *config) { return PRODUCT_BYTES / operand_bytes(config); }

/* Of K and V in one pass, as the 16-bit columns that would take the tensor cores as long. */
static int product_columns(const fm_config *config) {
  const fm_kernel_spec *spec = &config->launch.spec;
  return spec->head_dim * operand_bytes(config) / 2 + spec->value_dim / value_passes(spec);
}

static int shared_bytes(const fm_config *config, const fm_traits *traits) {
  const fm_launch_config *launch = &config->launch;
  int key_row = fm_round_up(operand_bytes(config) * launch->spec.head_dim, FM_TMA_BYTES);
  int value_row = fm_round_up(2 * config->value_part, FM_TMA_BYTES);
  int tiles =
      config->q_stages * launch->tile_q * key_row +
      config->kv_stages * (launch->tile_kv * (key_row + value_row) + fm_config_scale_bytes(launch));
  int stages =
      launch->tile_q / FM_WARP_TILE_ROWS *
      (fm_config_stage_bytes(traits, launch->tile_kv) + fm_config_tiled_bytes(config, traits));
  int rest = BOOKKEEPING_BYTES + (launch->splits || launch->pack_gqa) * STREAM_K_BYTES +
             fm_config_listed_bytes(launch, config->kv_stages + 1) +
             (launch->spec.kv_dtype ? WIDENER_BYTES : 0);
  if (launch->resident_blocks > 1 && !(launch->spec.features & FM_FEATURE_RAGGED))
    rest = PAIRED_BOOKKEEPING_BYTES;
  return fm_round_up(tiles + stages + rest, 1024);
}

static int spare_registers(const fm_config *config, const fm_traits *traits) {
  const fm_launch_config *launch = &config->launch;
  int left = 512 / launch->resident_blocks - config->producer_registers -
             (launch->spec.kv_dtype ? WIDENER_REGISTERS : 0);
  int budget = fm_smaller(left / consumers(config) / 8 * 8, 248);
  int operands = (config->value_part + launch->tile_kv) / 2 + launch->tile_kv / 4 +
                 config->q_register_columns * operand_bytes(config) / 8;
  int busiest = traits->score_registers > traits->mask_registers ? traits->score_registers
                                                                 : traits->mask_registers;
  int loop = LOOP_REGISTERS + (launch->spec.features & FM_FEATURE_DROPOUT ? DROPOUT_REGISTERS : 0);
  if (launch->spec.features & FM_FEATURE_MAX_SCORES) loop += MAX_SCORES_REGISTERS;
  if (launch->spec.features & FM_FEATURE_TOKEN_SCALES) loop += TOKEN_SCALE_REGISTERS;
  if (config->early_keys / 2 > busiest) busiest = config->early_keys / 2;
  if (traits->column_words || traits->diagonal_words) loop += STAGING_REGISTERS;
  if (config->copies_tiles) loop += TILED_REGISTERS * traits->tiled_read_count;
  int others = loop + traits->held_registers + busiest;
  if (launch->spec.features & FM_FEATURE_RAGGED) budget -= RAGGED_REGISTERS;
  if (launch->stream_k && config->value_part == WIDEST_PRODUCT) budget -= PART_REGISTERS;
  return budget - operands - (others > NO_OPERAND_REGISTERS ? others : NO_OPERAND_REGISTERS);
}

static bool fits(const fm_config *config, const fm_traits *traits) {
  int room = MULTIPROCESSOR_SHARED / config->launch.resident_blocks - RESERVED_SHARED;
  return shared_bytes(config, traits) <= room && spare_registers(config, traits) >= 0;
}

/* A step takes the longer of the tensor cores' time and one warp's own chain of instructions, which
 * slows as more warps share its scheduler. The constants are fitted to an H100. */
static void estimate_cycles(fm_config *config, const fm_traits *traits) {
  fm_launch_config *launch = &config->launch;
  int passes = value_passes(&launch->spec);
  int products = launch->tile_kv * product_columns(config) / 32;
  int for_a_key = 8 + 6 * traits->score_special_ops + traits->score_cost * 3 / 4;
  int crowding_tenths = consumers(config) == 3 ? 14 : 8 + consumers(config);
  int chain = 500 + products / 2 + launch->tile_kv * for_a_key * crowding_tenths / 10;
  int tensor = consumers(config) * products * 11 / 10;
  int widening = fm_config_widening_cycles(launch, launch->spec.head_dim + config->value_part);
  launch->tile_cycles = passes * (fm_larger(chain, tensor) + widening / 2);
  launch->row_cycles = passes * (consumers(config) == 3 ? 1400 : 800) + 6 * launch->spec.value_dim;
  if (launch->resident_blocks == 1) return;
  int loading =
      2 * launch->tile_kv * (launch->spec.head_dim + launch->spec.value_dim) / L2_BYTES_PER_CYCLE;
  launch->tile_cycles = fm_larger(launch->tile_cycles * 6 / 10, loading);
  launch->row_cycles /= 2;
}

/* Takes a setting if there is room for it. */
static void try_setting(fm_config *config, const fm_traits *traits, int *setting, int value) {
  int before = *setting;
  *setting = value;
  if (!fits(config, traits)) *setting = before;
}

/* Spends what the tiles leave over, on the most useful things first. A third warpgroup hides a
 * warp's wait for P.V better than early weights do. */
static void use_spare_room(fm_config *config, const fm_traits *traits) {
  if (consumers(config) < 3 && !config->bounded_scores && config->launch.tile_kv > EARLY_KEYS) {
    try_setting(config, traits, &config->early_keys, EARLY_KEYS);
  }
  int head_columns = fm_round_up(config->launch.spec.head_dim, depth(config));
  try_setting(config, traits, &config->q_register_columns, head_columns);
  /* Against few keys, reading Q takes longer than multiplying it, so any part in registers helps.
   */
  for (int columns = head_columns;
       config->launch.tile_kv < WARPGROUP_ROWS && !config->q_register_columns && columns > 0;
       columns -= depth(config)) {
    try_setting(config, traits, &config->q_register_columns, columns);
  }
  /* Keys that must be widened, or that come from memory as in decode, take longer to arrive. */
  if (config->launch.fp8_products || config->launch.stream_k)
    try_setting(config, traits, &config->kv_stages, 3);
  if (config->q_register_columns < head_columns) try_setting(config, traits, &config->q_stages, 2);
  try_setting(config, traits, &config->kv_stages, 3);
  try_setting(config, traits, &config->q_stages, 2);
  try_setting(config, traits, &config->kv_stages, MOST_KV_STAGES);
}

/* With narrow heads the softmax sets the pace, and not the tensor cores. */
static void suit_short_products(fm_config *config, const fm_traits *traits) {
  if (product_columns(config) >
      (config->launch.fp8_products ? SHORT_FP8_COLUMNS : SHORT_PRODUCT_COLUMNS))
    return;
  bool has_spare_slots = traits->score_cost < SPECIAL_OP_CYCLES * traits->score_special_ops;
  config->polynomial_weights =
      config->bounded_scores && has_spare_slots && !config->launch.fp8_products;
  config->long_turns = !config->bounded_scores && (consumers(config) == 2 || config->copies_tiles);
}

typedef struct layout {
  int consumers, narrowest_kv;
  bool splits;
  int widest_kv; /* unless 0 */
  bool paired;   /* two blocks share a multiprocessor */
} layout;

/* Of a kernel that does not split. It has the fewest where that gives the consumers eight more. */
static int producer_registers(const fm_config *config) {
  bool is_plain_fp8 =
      config->launch.fp8_products && !(config->launch.spec.features & FM_FEATURE_RAGGED);
  return consumers(config) == 3 || (consumers(config) == 2 && is_plain_fp8) ? 32 : 40;
}

/* A lone consumer takes any mod: one that still does not fit runs with spills. */
static bool add_config(const fm_kernel_spec *spec, const fm_traits *traits, layout wanted,
                       fm_config_list *list) {
  const int consumer_count = wanted.consumers;
  const bool splits = wanted.splits;
  fm_config config = fm_config_start(spec, traits);
  fm_launch_config *launch = &config.launch;
  launch->tile_q = consumer_count * WARPGROUP_ROWS;
  launch->tile_kv = wanted.widest_kv ? wanted.widest_kv : WIDEST_KV;
  launch->resident_blocks = 1 + wanted.paired;
  launch->fp8_products = suits_fp8(spec);
  launch->threads = (consumer_count + (spec->kv_dtype ? 2 : 1)) * WARPGROUP_THREADS;
  /* A plan's bits win where most tiles are partial, and only a plan finds the long rows. */
  launch->scans_mask = traits->mask_is_linear && !traits->mask_is_rough &&
                       !(launch->spec.features & FM_FEATURE_RAGGED);
  fm_traits adjusted = splits ? fm_config_use_stream_k(&config, traits) : *traits;
  if (launch->fp8_products && spec->value_dim > WIDEST_KV) launch->tile_kv = WIDEST_BESIDE_WIDE_OUT;
  if (launch->pack_gqa && (traits->diagonal_words || spec->features & FM_FEATURE_DROPOUT)) {
    launch->tile_kv = WIDEST_UNSTAGED_KV;
    adjusted.score_registers += 3 * UNSTAGED_REGISTERS;
  }
  traits = &adjusted;
  /* e4m3 becomes f16 in one instruction and bf16 in four, but weights with no offset need range. */
  config.f16_operands = launch->fp8_products && !config.bounded_scores;
  config.producer_registers = splits ? 56 : producer_registers(&config);
  config.q_stages = 1;
  config.kv_stages = 2;
  config.value_part = fm_round_up(spec->value_dim / value_passes(spec), 16);
  config.copies_tiles = !splits && fm_config_may_copy_tiles(spec, traits);
  while (!fits(&config, traits) && launch->tile_kv - KV_STEP >= wanted.narrowest_kv)
    launch->tile_kv -= KV_STEP;
  if (!fits(&config, traits) && (consumer_count > 1 || wanted.paired)) return false;
  config.shared_diagonals = traits->diagonal_cost >= FM_DEAR_DIAGONAL && !splits &&
                            consumer_count > 1 && launch->tile_kv >= WARPGROUP_ROWS;
  use_spare_room(&config, traits);
  suit_short_products(&config, traits);
  launch->shared_bytes = shared_bytes(&config, traits);
  estimate_cycles(&config, traits);
  fm_config_list_add(list, &config);
  return true;
}

static bool is_listed(const fm_config_list *list, layout wanted) {
  for (int i = 0; i < list->count; i++) {
    const fm_launch_config *launch = &list->items[i].launch;
    if (consumers(&list->items[i]) == wanted.consumers && launch->tile_kv == wanted.widest_kv &&
        launch->resident_blocks == 1 + wanted.paired && !launch->splits) {
      return true;
    }
  }
  return false;
}

/* Lists tiles of just so many keys, or else of half as many if those are still wide. */
static bool add_exact(const fm_kernel_spec *spec, const fm_traits *traits, int consumer_count,
                      bool paired, int keys, fm_config_list *list) {
  layout wanted = {consumer_count, keys, .widest_kv = keys, .paired = paired};
  if (is_listed(list, wanted) || add_config(spec, traits, wanted, list)) return true;
  return keys > WARPGROUP_ROWS && keys % (2 * KV_STEP) == 0 &&
         add_exact(spec, traits, consumer_count, paired, keys / 2, list);
}

/* Tiles whose edges are a block mask's. The consumers of a block must visit the same tiles, so
 * where rows of 64 differ, two blocks of one consumer each fill a multiprocessor. */
static void follow_blocks(const fm_kernel_spec *spec, const fm_traits *traits,
                          fm_config_list *list) {
  if (spec->head_dim > WIDEST_PRODUCT || spec->value_dim > WIDEST_PRODUCT || spec->kv_dtype) return;
  int keys = fm_config_block_tile(traits->column_blocks, KV_STEP, WIDEST_KV);
  int groups =
      fm_config_block_tile(traits->row_blocks, WARPGROUP_ROWS, 3 * WARPGROUP_ROWS) / WARPGROUP_ROWS;
  if (groups == 3 && !add_exact(spec, traits, 3, false, keys, list))
    groups = traits->row_blocks.factor % (2 * WARPGROUP_ROWS) ? 1 : 2;
  /* Heads that share a mask can share a tile. */
  if (groups == 2 || (groups == 1 && !traits->mask_uses_head))
    add_exact(spec, traits, 2, false, keys, list);
  if (groups == 1 && !add_exact(spec, traits, 1, true, keys, list) && keys <= WARPGROUP_ROWS)
    add_exact(spec, traits, 1, false, keys, list);
}

fm_status fm_config_check_hopper(const fm_kernel_spec *spec, fm_fault *fault) {
  if (spec->arch != 90) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "the Hopper template needs sm_90, not sm_%d",
                   spec->arch);
  }
  if (spec->dtype != FM_BF16 && spec->dtype != FM_F16) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "the Hopper template takes bf16 and f16, not f32");
  }
  FM_TRY(fm_config_check_stored(spec, fault));
  int widest = spec->features & FM_FEATURE_BACKWARD ? WIDEST_PRODUCT : MAX_HEAD_DIM;
  int step = 16 / fm_spec_kv_bytes(spec);
  for (int i = 0; i < 2; ++i) {
    int dim = i ? spec->value_dim : spec->head_dim;
    if (dim > 0 && dim <= widest && dim % step == 0) continue;
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                   "the Hopper template takes head dims that are multiples of %d up to %d, not %d",
                   step, widest, dim);
  }
  return FM_OK;
}

fm_status fm_configs_sm90_forward(const fm_kernel_spec *spec, const fm_traits *traits,
                                  fm_config_list *list, fm_fault *fault) {
  FM_TRY(fm_config_check_hopper(spec, fault));
  if (!spec->kv_dtype) add_config(spec, traits, (layout){3, 96, .splits = false}, list);
  add_config(spec, traits, (layout){2, spec->head_dim > WIDEST_PRODUCT ? 32 : 48, .splits = false},
             list);
  add_config(spec, traits, (layout){1, KV_STEP, .splits = false}, list);
  add_config(spec, traits, (layout){2, 48, .splits = true}, list);
  add_config(spec, traits, (layout){1, KV_STEP, .splits = true}, list);
  if (fm_config_follows_blocks(spec, traits)) follow_blocks(spec, traits, list);
  return FM_OK;
}

/* It holds a tile's entries and places. Three warpgroups have 504 registers to share, and four have
 * 512. */
static int list_producer_registers(const fm_launch_config *launch) {
  if (launch->tile_q == WARPGROUP_ROWS) return 104;
  bool is_wide = launch->tile_kv == WIDEST_KV;
  if (launch->spec.kv_dtype) return is_wide ? 96 : 64;
  return is_wide ? 88 : 72;
}

/* A producer gathers the keys, in tiles whose width divides the usual lengths of a list. */
static void add_for_lists(const fm_kernel_spec *spec, const fm_traits *traits, int consumer_count,
                          fm_config_list *list) {
  fm_config config = fm_config_start(spec, traits);
  fm_launch_config *launch = &config.launch;
  fm_traits packed = fm_config_pack_heads(&config, traits);
  launch->tile_q = consumer_count * WARPGROUP_ROWS;
  launch->tile_kv = WIDEST_KV;
  launch->threads = (consumer_count + (spec->kv_dtype ? 2 : 1)) * WARPGROUP_THREADS;
  launch->splits = consumer_count == 1;
  config.producer_registers = list_producer_registers(launch);
  config.q_stages = 1;
  config.kv_stages = 2;
  config.value_part = fm_round_up(spec->value_dim, 16);
  if (traits->column_words || traits->diagonal_words) packed.score_registers += UNSTAGED_REGISTERS;
  while (!fits(&config, &packed) && launch->tile_kv > 2 * KV_STEP) {
    launch->tile_kv /= 2;
    config.producer_registers = list_producer_registers(launch);
  }
  if (!fits(&config, &packed) && consumer_count > 1) return;
  use_spare_room(&config, &packed);
  suit_short_products(&config, &packed);
  launch->shared_bytes = shared_bytes(&config, &packed);
  estimate_cycles(&config, &packed);
  fm_config_list_add(list, &config);
}

fm_status fm_configs_sm90_lists(const fm_kernel_spec *spec, const fm_traits *traits,
                                fm_config_list *list, fm_fault *fault) {
  FM_TRY(fm_config_check_hopper(spec, fault));
  if (value_passes(spec) > 1) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED,
                   "with key lists, the Hopper template takes values up to %d wide, or latent ones",
                   WIDEST_PRODUCT);
  }
  add_for_lists(spec, traits, 2, list);
  add_for_lists(spec, traits, 1, list);
  return FM_OK;
}
