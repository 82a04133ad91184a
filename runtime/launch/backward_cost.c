/* Estimates a backward pass's time. It has only to tell the kinds of kernel apart, so it does not
 * look into the mask. The constants are fitted to an H100. */
#include <math.h>

#include "runtime/launch/layout.h"

enum {
  BYTES_PER_CYCLE = 14,      /* of device memory, for each multiprocessor */
  SHORT_STEP_LATENCY = 3700, /* of a step's loads, which only other blocks can hide */
  /* For each of dQ's totals: it is cleared, added to and read. */
  ACCUM_TRAFFIC_BYTES = 16,
  OWNED_STEP_CYCLES = 3200, /* for a block that owns its dQ to read and write its sums */
};

/* Under a mask or with uneven lengths, the share of those steps that is taken to remain. */
static const double SKIPPING_SHARE = 0.7;

double fm_estimate_backward_cycles(const fm_launch_config *config, const fm_shape *shape,
                                   int multiprocessors, fm_may_keep *may_keep, void *user) {
  (void)may_keep;
  (void)user;
  const fm_kernel_spec *spec = &config->spec;
  double key_tiles = (double)fm_divide_up(shape->kv_len, config->tile_q);
  double query_tiles = (double)fm_divide_up(shape->q_len, config->tile_kv);
  if (config->short_sequences && key_tiles > 1) return INFINITY;

  double heads = (double)shape->batch * shape->heads;
  double kv_heads = (double)shape->batch * shape->kv_heads;
  double rows = heads * shape->q_len + kv_heads * shape->kv_len;
  /* Tensors and their gradients move twice this, but about half falls under the arithmetic. */
  double bytes = rows * (spec->head_dim + spec->value_dim) * (spec->dtype == FM_F32 ? 4 : 2);
  if (!config->short_sequences && !config->owns_dq)
    bytes += heads * query_tiles * config->tile_kv * spec->head_dim * ACCUM_TRAFFIC_BYTES;
  double step = config->tile_cycles;
  if (config->owns_dq)
    step += OWNED_STEP_CYCLES * (fm_config_has_plan(config) ? SKIPPING_SHARE : 1) *
            (key_tiles - 1) / key_tiles;
  if (config->short_sequences) step += (double)SHORT_STEP_LATENCY / config->resident_blocks;
  double cycles = heads * key_tiles * query_tiles * step +
                  kv_heads * key_tiles * config->row_cycles + bytes / BYTES_PER_CYCLE;
  if (config->short_sequences) return cycles / multiprocessors + FM_SHORT_MARGIN_CYCLES;
  if (config->owns_dq) return cycles / kv_heads * ceil(kv_heads / multiprocessors);
  /* Only a kernel without a plan divides a head's queries among blocks. */
  bool divides = config->splits_tail && !fm_config_has_plan(config);
  double longest = (divides ? 1 : query_tiles) * config->tile_cycles;
  cycles /= multiprocessors;
  return cycles > longest ? cycles : longest;
}
