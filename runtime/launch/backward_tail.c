#include "runtime/launch/backward_tail.h"

enum {
  MOST_PARTS = 4 * FM_MOST_BLOCKS, /* in all, where rows are equal */
  PART_STEPS = 3,                  /* what a part's own loads and additions cost */
  CONVERT_STEPS = 3,
  PARTS_PER_BLOCK = 8, /* the longest part is at most this share of a block's work */
  SHORT_ROW = 32,      /* tiles */
  WAVES_THAT_FILL = 3,
  CACHED_BYTES = 32 << 20,
};

static int64_t work_tiles(const fm_tiling *tiling) {
  return fm_clamp(tiling->head_groups, 0, INT32_MAX) * tiling->rows;
}

static fm_tail_split unsplit(const fm_tiling *tiling) {
  return (fm_tail_split){.first = (unsigned)work_tiles(tiling), .parts = 1};
}

static bool may_split(const fm_launch_config *config, const fm_tiling *tiling) {
  return config->splits_tail && tiling->groups_per_kv_head == 1 && tiling->kv_tiles &&
         work_tiles(tiling) && work_tiles(tiling) < INT32_MAX / 2 / tiling->packed_heads;
}

int64_t fm_backward_head_bytes(const fm_launch_config *config, const fm_tiling *tiling) {
  return tiling->kv_tiles * config->tile_kv *
         (6 * config->spec.head_dim + 2 * config->spec.value_dim);
}

/* Equal rows run in whole waves. The last is cut by heads or by tiles, as best fills the GPU. */
static fm_tail_split split_last_wave(const fm_tiling *tiling, int64_t blocks) {
  int64_t all = work_tiles(tiling), rest = all % blocks;
  int64_t heads = tiling->packed_heads, tiles = tiling->kv_tiles;
  int64_t least = heads * tiles - CONVERT_STEPS;
  fm_tail_split best = unsplit(tiling);
  for (int64_t parts = 2; rest && parts * rest <= MOST_PARTS; ++parts) {
    int64_t part_heads = fm_divide_up(heads, parts);
    bool by_heads = fm_divide_up(heads, part_heads) == parts && parts > tiles;
    if (!by_heads && parts > tiles) continue;
    int64_t steps = by_heads ? part_heads * tiles : heads * fm_divide_up(tiles, parts);
    steps = fm_divide_up(parts * rest, blocks) * (steps + PART_STEPS);
    if (steps >= least) continue;
    least = steps;
    best = (fm_tail_split){.first = (unsigned)(all - rest),
                           .parts = (unsigned)parts,
                           .part_heads = by_heads * (int)part_heads};
  }
  return best;
}

/* A mask's rows are taken to be those of a causal one, whose longest is twice the mean. The split
 * key heads must hold work enough for the other blocks while the last whole work tile runs. */
static fm_tail_split split_last_heads(const fm_launch_config *config, const fm_tiling *tiling) {
  int64_t all = work_tiles(tiling), group = tiling->packed_heads, rows = tiling->rows;
  if (group == 1) return unsplit(tiling);
  int64_t count = fm_divide_up(FM_MOST_BLOCKS + FM_MOST_BLOCKS / 4, rows) * rows;
  int64_t part_heads = fm_divide_up(all * group, 2L * PARTS_PER_BLOCK * FM_MOST_BLOCKS);
  int64_t cached = CACHED_BYTES / fm_backward_head_bytes(config, tiling);
  /* Long rows drift apart as they go through many heads, and then miss L2 at every step. */
  bool misses = cached < group;
  bool is_few = all < (int64_t)WAVES_THAT_FILL * FM_MOST_BLOCKS;
  if (misses || is_few || count > all) count = all;
  part_heads = fm_clamp(fm_clamp(part_heads, 0, cached / 2), 1, group / 2);
  int64_t parts = fm_divide_up(group, part_heads);
  int64_t abreast = fm_clamp(fm_divide_up(2L * FM_MOST_BLOCKS, rows), 1, count / rows * parts);
  return (fm_tail_split){
      .first = (unsigned)(all - count),
      .parts = (unsigned)parts,
      .part_heads = (int)part_heads,
      .short_tiles =
          is_few ? 0 : (int)fm_clamp(tiling->kv_tiles * part_heads / group, 0, SHORT_ROW),
      .abreast = config->orders_dq ? 0 : (unsigned)abreast};
}

fm_tail_split fm_tail_split_of(const fm_launch_config *config, const fm_tiling *tiling,
                               int multiprocessors) {
  if (!may_split(config, tiling)) return unsplit(tiling);
  if (fm_config_has_plan(config)) return split_last_heads(config, tiling);
  return split_last_wave(tiling, fm_clamp(multiprocessors, 1, FM_MOST_BLOCKS));
}

int64_t fm_tail_split_room(const fm_launch_config *config, const fm_tiling *tiling) {
  if (!may_split(config, tiling)) return 0;
  int64_t all = work_tiles(tiling), steps = tiling->packed_heads * tiling->kv_tiles;
  if (fm_config_has_plan(config)) {
    fm_tail_split split = split_last_heads(config, tiling);
    return (all - split.first) * (config->orders_dq ? split.parts : 1);
  }
  if (steps <= PART_STEPS + CONVERT_STEPS) return 0;
  return config->orders_dq ? fm_clamp(all * steps, 0, MOST_PARTS)
                           : fm_clamp(all, 0, FM_MOST_BLOCKS);
}
