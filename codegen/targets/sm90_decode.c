/* The Hopper kernel for decode steps of one warp tile, whose warps share out each tile's keys. */
#include "codegen/targets/parts.h"
#include "templates/abi/arguments.h"

enum {
  WIDEST_HEAD = 256,
  MOST_ROW_BYTES = 768, /* of K and V together; with more, the kernel spills */
  WIDEST_FOR_EIGHT_WARPS = 128,
  WARP_KEYS = 16,
  PRODUCER_THREADS = 128,
  SHARED_LIMIT = 227 * 1024,
  BOOKKEEPING_BYTES = 4 * 1024, /* steps, requests, work tiles, barriers, and the warps' weights */
  MOST_STAGES = 6,
};

static int row_bytes(int columns, int element_bytes) {
  return fm_round_up(columns * element_bytes, FM_TMA_BYTES);
}

static bool suits(const fm_kernel_spec *spec) {
  return fm_larger(spec->head_dim, spec->value_dim) <= WIDEST_HEAD &&
         (spec->head_dim + spec->value_dim) * fm_spec_kv_bytes(spec) <= MOST_ROW_BYTES;
}

fm_status fm_configs_sm90_decode(const fm_kernel_spec *spec, const fm_traits *traits,
                                 fm_config_list *list, fm_fault *fault) {
  FM_TRY(fm_config_check_hopper(spec, fault));
  if (!suits(spec)) return FM_OK;
  fm_config config = fm_config_start(spec, traits);
  fm_launch_config *launch = &config.launch;
  config.key_warps = fm_larger(spec->head_dim, spec->value_dim) > WIDEST_FOR_EIGHT_WARPS ? 4 : 8;
  launch->tile_q = FM_WARP_TILE_ROWS;
  launch->tile_kv = config.key_warps * WARP_KEYS;
  launch->threads = PRODUCER_THREADS + 32 * config.key_warps;
  int score_cost = fm_config_use_stream_k(&config, traits).score_cost;
  config.value_part = spec->value_dim;
  /* An 8-bit float becomes f16 in one instruction, and bf16 in four. */
  config.f16_operands = (spec->kv_dtype == FM_E4M3 || spec->kv_dtype == FM_E5M2) &&
                        !spec->q_dtype && !traits->no_softmax;
  config.producer_registers = 104;
  config.q_stages = 2;

  int bytes = fm_spec_kv_bytes(spec);
  int stage =
      launch->tile_kv * (row_bytes(spec->head_dim, bytes) + row_bytes(spec->value_dim, bytes)) +
      fm_config_scale_bytes(launch);
  int results = config.key_warps * fm_round_up(spec->value_dim, 32) * (int)sizeof(float);
  int rest = launch->tile_q * (config.q_stages * row_bytes(spec->head_dim, 2) + results) +
             BOOKKEEPING_BYTES;
  int room = (SHARED_LIMIT - rest - 1024) / stage;
  config.kv_stages = room < MOST_STAGES ? room : MOST_STAGES;
  launch->shared_bytes = fm_round_up(rest + config.kv_stages * stage, 1024) + 1024;
  launch->tile_cycles = 500 + launch->tile_kv * (spec->head_dim + spec->value_dim) / (32 * bytes) +
                        launch->tile_kv * score_cost / 4;
  launch->row_cycles = 800;
  fm_config_list_add(list, &config);
  return FM_OK;
}
