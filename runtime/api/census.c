/* Boxes of tiles are halved until the tile test decides them; in a single tile that it leaves open,
 * each pair is tried. An estimate follows only some of the open boxes, and weights them up. */
#include "runtime/api/census.h"

#include "codegen/passes/tile_probe.h"
#include "runtime/api/host_order.h"

/* Work is counted in fm_strip_work's units and not timed, so that an estimate is repeatable. */
enum {
  ESTIMATE_WORK = 1 << 30,
  FEWEST_HEADS = 128, /* an estimate gives each head that it visits at least this share */
  PROGRESS_WORK = 1 << 24,
  MOST_BOXES = 1 << 17,
};

typedef struct census {
  fm_strip strip;
  fm_host_order order;
  fm_environment environment; /* the probe's */
  fm_tile_probe *probe;
  const fm_count_desc *how;
  fm_analysis *totals;
  fm_box *open, *next; /* for an estimate */
  uint64_t weight;     /* how many boxes the one being counted stands for */
  uint64_t all_tiles, all_pairs;
  uint64_t pair_work, reported_work, random;
} census;

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

static uint64_t work_done(const census *self) {
  return self->pair_work + FM_SCALAR_WORK * fm_tile_probe_work(self->probe);
}

static uint64_t work_left(const census *self, uint64_t limit) {
  return limit - least(limit, work_done(self));
}

static uint64_t pairs_in(fm_box box) {
  return (uint64_t)(box.q_last - box.q_first + 1) * (uint64_t)(box.kv_last - box.kv_first + 1);
}

static uint64_t pair_work_of(const census *self, fm_box box) {
  return fm_strip_work(&self->strip, (uint64_t)(box.q_last - box.q_first) + 1,
                       (uint64_t)(box.kv_last - box.kv_first) + 1);
}

static int rows_of(const fm_analysis *tiles, fm_box box) {
  return (box.q_last - box.q_first) / tiles->tile_q + 1;
}

static int columns_of(const fm_analysis *tiles, fm_box box) {
  return (box.kv_last - box.kv_first) / tiles->tile_kv + 1;
}

static uint64_t tiles_in(const fm_analysis *tiles, fm_box box) {
  return (uint64_t)rows_of(tiles, box) * (uint64_t)columns_of(tiles, box);
}

/* False for a sequence with no pairs. */
static bool whole_box(const fm_cpu_sequence *sequence, fm_box *box) {
  const fm_cpu_span *q = &sequence->queries, *kv = &sequence->keys;
  *box = (fm_box){(int)q->position, (int)(q->position + q->length - 1), (int)kv->position,
                  (int)(kv->position + kv->length - 1)};
  return q->length && kv->length;
}

/* For tiles that are all alike. */
static void record(census *self, fm_box box, uint64_t kept) {
  fm_analysis *totals = self->totals;
  uint64_t *kind = !kept                   ? &totals->skipped_tiles
                   : kept == pairs_in(box) ? &totals->full_tiles
                                           : &totals->partial_tiles;
  *kind += tiles_in(totals, box) * self->weight;
  totals->kept_pairs += kept * self->weight;
  if (!self->how->progress || work_done(self) < self->reported_work + PROGRESS_WORK) return;
  self->reported_work = work_done(self);
  uint64_t done = totals->skipped_tiles + totals->full_tiles + totals->partial_tiles;
  self->how->progress(self->how->progress_user, least(done, self->all_tiles), self->all_tiles,
                      "counting tiles");
}

static uint64_t count_kept(census *self, fm_box box) {
  fm_strip *strip = &self->strip;
  uint64_t kept = 0;
  for (int kv = box.kv_first; kv <= box.kv_last; kv += strip->capacity) {
    int width = (int)least((uint64_t)strip->capacity, (uint64_t)(box.kv_last - kv) + 1);
    fm_strip_set_keys(strip, kv, 1, width);
    for (int q = box.q_first; q <= box.q_last; q++) {
      const fm_value *values = fm_strip_row(strip, q);
      for (int i = 0; i < width; i++) kept += (uint64_t)values[i].i;
    }
  }
  self->pair_work += pair_work_of(self, box);
  return kept;
}

/* Records a box that the tile test decides. */
static bool stays_open(census *self, fm_box box) {
  fm_verdict verdict = fm_tile_probe_test(self->probe, box);
  if (verdict != FM_TILE_UNDECIDED) record(self, box, verdict == FM_TILE_FULL ? pairs_in(box) : 0);
  return verdict == FM_TILE_UNDECIDED;
}

/* Leaves the first half in the box, and gives the second. */
static fm_box halve(const fm_analysis *tiles, fm_box *box) {
  fm_box rest = *box;
  if (rows_of(tiles, rest) > columns_of(tiles, rest)) {
    rest.q_first += rows_of(tiles, rest) / 2 * tiles->tile_q;
    box->q_last = rest.q_first - 1;
  } else {
    rest.kv_first += columns_of(tiles, rest) / 2 * tiles->tile_kv;
    box->kv_last = rest.kv_first - 1;
  }
  return rest;
}

static void count_box(census *self, fm_box box) {
  while (stays_open(self, box)) {
    if (tiles_in(self->totals, box) == 1) {
      record(self, box, count_kept(self, box));
      return;
    }
    fm_box rest = halve(self->totals, &box);
    count_box(self, box);
    box = rest;
  }
}

/* At random, so that no period of the mask can bias a sample. */
static uint64_t pick_below(census *self, uint64_t count) {
  self->random = self->random * 6364136223846793005U + 1442695040888963407U;
  return (self->random >> 24) % count;
}

/* Keeps one open box from each run of neighbours, so that about `most` are left. */
static uint64_t thin(census *self, uint64_t count, uint64_t most) {
  if (count <= most || count == 1) return count;
  uint64_t run = (count - 1) / (most ? most : 1) + 1, kept = 0;
  for (uint64_t first = 0; first < count; first += run) {
    uint64_t chosen = first + pick_below(self, run);
    if (chosen < count) self->open[kept++] = self->open[chosen];
  }
  self->weight *= run;
  self->totals->is_estimate = true;
  return kept;
}

static void swap_lists(census *self) {
  fm_box *open = self->open;
  self->open = self->next;
  self->next = open;
}

static void sample_tiles(census *self, uint64_t count, uint64_t work) {
  if (!count) return;
  uint64_t weight = self->weight;
  count = thin(self, count, work / pair_work_of(self, self->open[0]));
  for (uint64_t i = 0; i < count; i++) record(self, self->open[i], count_kept(self, self->open[i]));
  self->weight = weight;
}

static fm_box any_row_of(census *self, fm_box tile) {
  tile.q_first += (int)pick_below(self, (uint64_t)(tile.q_last - tile.q_first) + 1);
  tile.q_last = tile.q_first;
  return tile;
}

/* The few tiles that keep anything could miss a small sample. So one row of many tiles is tried
 * first. That estimates the pairs, and tiles in which it kept one are sampled apart from the rest.
 */
static void estimate_tiles(census *self, uint64_t count, uint64_t work_limit) {
  uint64_t work = work_left(self, work_limit), hits = 0, misses = 0;
  if (!count || count <= work / pair_work_of(self, self->open[0])) {
    sample_tiles(self, count, work);
    return;
  }
  count = thin(self, count, work / 2 / pair_work_of(self, any_row_of(self, self->open[0])));
  uint64_t kept_pairs = self->totals->kept_pairs;
  for (uint64_t i = 0; i < count; i++) {
    fm_box tile = self->open[i];
    uint64_t kept = count_kept(self, any_row_of(self, tile));
    kept_pairs += kept * self->weight * ((uint64_t)(tile.q_last - tile.q_first) + 1);
    *(kept ? &self->open[hits++] : &self->next[misses++]) = tile;
  }
  sample_tiles(self, hits, work_left(self, work_limit) / (misses ? 2 : 1));
  swap_lists(self);
  sample_tiles(self, misses, work_left(self, work_limit));
  self->totals->kept_pairs = kept_pairs;
  self->totals->is_estimate = true;
}

/* Breadth first, so that each round knows how many boxes are open before it spends work on them. */
static void estimate_box(census *self, fm_box whole, uint64_t work_limit) {
  uint64_t halving_work = 2 * FM_SCALAR_WORK * fm_tile_probe_test_work(self->probe);
  uint64_t count = stays_open(self, whole);
  self->open[0] = whole;
  for (bool any_large = tiles_in(self->totals, whole) > 1; any_large;) {
    count =
        thin(self, count, least(work_left(self, work_limit) / 8 / halving_work, MOST_BOXES / 2));
    const fm_box *before = self->open;
    uint64_t next_count = 0;
    any_large = false;
    for (uint64_t i = 0; i < count; i++) {
      fm_box halves[2] = {before[i]};
      bool is_large = tiles_in(self->totals, before[i]) > 1;
      if (is_large) halves[1] = halve(self->totals, &halves[0]);
      for (int half = 0; half <= is_large; half++) {
        if (is_large && !stays_open(self, halves[half])) continue;
        self->next[next_count++] = halves[half];
        any_large |= tiles_in(self->totals, halves[half]) > 1;
      }
    }
    swap_lists(self);
    count = next_count;
  }
  estimate_tiles(self, count, work_limit);
}

static void count_head(census *self, const fm_job *job, int64_t b, int64_t h, uint64_t allowance) {
  fm_cpu_sequence sequence = fm_cpu_sequence_of(job, b);
  fm_box whole;
  if (!whole_box(&sequence, &whole)) return;
  uint64_t work_limit = work_done(self) + allowance;
  fm_host_order_apply(&self->order, b, &self->strip);
  fm_inspect_set_head(&self->strip, &sequence, h, 0);
  fm_tile_probe_begin(self->probe, whole, allowance / 2 / FM_SCALAR_WORK);
  if (self->open) {
    estimate_box(self, whole, work_limit);
  } else {
    count_box(self, whole);
  }
}

static bool sequences_differ(const fm_job *job) { return job->features & FM_FEATURE_RAGGED; }

/* Heads that the mask cannot tell apart are counted once. An estimate visits one of each run of
 * heads, where what the last one took says that there is no time for all. */
static void count_heads(census *self, const fm_job *job) {
  const fm_shape *shape = &job->shape;
  uint64_t batch =
      self->strip.stages.uses_batch || sequences_differ(job) ? (uint64_t)shape->batch : 1;
  uint64_t heads = self->strip.stages.uses_head ? (uint64_t)shape->heads : 1;
  uint64_t alike = (uint64_t)shape->batch / batch * ((uint64_t)shape->heads / heads);
  for (uint64_t first = 0, run = 1, total = batch * heads; first < total;) {
    uint64_t before = work_done(self), chosen = first + pick_below(self, run);
    uint64_t allowance =
        self->open ? work_left(self, ESTIMATE_WORK) / (total - first) : UINT64_C(1) << 34;
    if (allowance < ESTIMATE_WORK / FEWEST_HEADS) allowance = ESTIMATE_WORK / FEWEST_HEADS;
    self->weight = alike * run;
    self->totals->is_estimate |= run > 1;
    count_head(self, job, (int64_t)(chosen / heads), (int64_t)(chosen % heads), allowance);
    first += run;
    if (!self->open) continue;
    uint64_t affordable =
        work_left(self, 2 * (uint64_t)ESTIMATE_WORK) / (work_done(self) - before + 1);
    run = (total - first) / (affordable + 1) + 1;
    if (run > total - first) run = 1;
  }
}

static fm_status measure_call(census *self, const fm_job *job, fm_fault *fault) {
  const fm_shape *shape = &job->shape;
  int distinct = sequences_differ(job) ? shape->batch : 1;
  uint64_t heads = (uint64_t)(shape->batch / distinct) * (uint64_t)shape->heads;
  for (int b = 0; b < distinct; b++) {
    fm_cpu_sequence sequence = fm_cpu_sequence_of(job, b);
    fm_box whole;
    uint64_t pairs = 0;
    if (!whole_box(&sequence, &whole)) continue;
    if (__builtin_mul_overflow(heads, pairs_in(whole), &pairs) ||
        __builtin_add_overflow(self->all_pairs, pairs, &self->all_pairs)) {
      return FM_FAIL(fault, FM_ERROR_LIMIT, "the call has more than 2^64 pairs to count");
    }
    self->all_tiles += heads * tiles_in(self->totals, whole);
  }
  return FM_OK;
}

static fm_status count_masked(census *self, const fm_variant *variant, const fm_job *job,
                              fm_fault *fault) {
  fm_analysis *totals = self->totals;
  fm_arena *arena = &self->strip.arena;
  self->environment = self->strip.environment;
  if (self->order.bound) self->environment.bound = self->order.bound;
  self->probe =
      fm_tile_probe_create(variant, &self->environment, totals->tile_q, totals->tile_kv, arena);
  if (!self->probe) return FM_FAIL_MEMORY(fault);
  if (self->how->flags & FM_COUNT_MAY_ESTIMATE) {
    self->open = FM_ARENA_NEW(arena, fm_box, least(self->all_tiles + 1, MOST_BOXES));
    self->next = FM_ARENA_NEW(arena, fm_box, least(self->all_tiles + 1, MOST_BOXES));
    if (!self->open || !self->next) return FM_FAIL_MEMORY(fault);
  }
  count_heads(self, job);
  /* An estimate's parts still add up to the whole. */
  totals->kept_pairs = least(totals->kept_pairs, self->all_pairs);
  totals->full_tiles = least(totals->full_tiles, self->all_tiles);
  totals->partial_tiles = least(totals->partial_tiles, self->all_tiles - totals->full_tiles);
  totals->skipped_tiles = self->all_tiles - totals->full_tiles - totals->partial_tiles;
  return FM_OK;
}

fm_status fm_take_census(fm_kernel *kernel, const fm_variant *variant, const fm_checked *checked,
                         const fm_count_desc *how, fm_analysis *totals, fm_fault *fault) {
  const fm_mod *mod = kernel->mod;
  census self = {.how = how, .totals = totals};
  FM_TRY(measure_call(&self, &checked->job, fault));
  if (!fm_variant_traits(variant)->has_mask) {
    totals->kept_pairs = self.all_pairs;
    totals->full_tiles = self.all_tiles;
    return FM_OK;
  }
  fm_status status = fm_inspect_open(&self.strip, mod, mod->program.mask, checked, fault);
  if (status == FM_OK) status = fm_host_order_open(&self.order, kernel, checked, fault);
  if (status == FM_OK) status = count_masked(&self, variant, &checked->job, fault);
  fm_host_order_describe(&self.order, totals->order, sizeof totals->order);
  fm_host_order_free(&self.order);
  fm_strip_free(&self.strip);
  return status;
}
