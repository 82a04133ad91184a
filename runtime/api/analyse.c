/* Counts exactly the tiles and pairs that a mask keeps. */
#include "runtime/api/inspect.h"
#include "runtime/args/error.h"
#include "runtime/args/validate.h"

typedef struct tile_census {
  fm_strip strip;
  const fm_variant *variant;
  fm_value *scratch; /* for the tile test */
  fm_shape shape;
  fm_analysis *totals;
  uint64_t weight; /* the heads that each one counted stands for */
} tile_census;

static int last_of_tile(int first, int tile, int length) {
  return (length - first < tile ? length : first + tile) - 1;
}

static uint64_t count_kept(fm_strip *strip, fm_box box) {
  uint64_t kept = 0;
  for (int kv = box.kv_first; kv <= box.kv_last; kv += strip->capacity) {
    int width = last_of_tile(kv, strip->capacity, box.kv_last + 1) - kv + 1;
    fm_strip_set_keys(strip, kv, 1, width);
    for (int q = box.q_first; q <= box.q_last; q++) {
      const fm_value *values = fm_strip_row(strip, q);
      for (int i = 0; i < width; i++) kept += (uint64_t)values[i].i;
    }
  }
  return kept;
}

static uint64_t count_pairs(fm_box box) {
  return (uint64_t)(box.q_last - box.q_first + 1) * (uint64_t)(box.kv_last - box.kv_first + 1);
}

/* For whole tiles that are all alike. */
static void record(tile_census *census, fm_box box, int64_t tiles, uint64_t kept) {
  fm_analysis *totals = census->totals;
  uint64_t *kind = !kept                      ? &totals->skipped_tiles
                   : kept == count_pairs(box) ? &totals->full_tiles
                                              : &totals->partial_tiles;
  *kind += (uint64_t)tiles * census->weight;
  totals->kept_pairs += kept * census->weight;
}

/* Halves a box of whole tiles until the tile test decides it, or it is one tile. */
static void count_box(tile_census *census, fm_box box, bool can_test) {
  int tile_q = census->totals->tile_q, tile_kv = census->totals->tile_kv;
  int rows = (box.q_last - box.q_first) / tile_q + 1;
  int columns = (box.kv_last - box.kv_first) / tile_kv + 1;
  int64_t tiles = (int64_t)rows * columns;
  const fm_environment *environment = &census->strip.environment;
  if (can_test && !fm_variant_may_keep(census->variant, environment, box, census->scratch)) {
    record(census, box, tiles, 0);
  } else if (can_test && fm_variant_keeps_all(census->variant, environment, box, census->scratch)) {
    record(census, box, tiles, count_pairs(box));
  } else if (tiles == 1) {
    record(census, box, tiles, count_kept(&census->strip, box));
  } else {
    fm_box rest = box;
    if (rows > columns) {
      rest.q_first += rows / 2 * tile_q;
      box.q_last = rest.q_first - 1;
    } else {
      rest.kv_first += columns / 2 * tile_kv;
      box.kv_last = rest.kv_first - 1;
    }
    count_box(census, box, can_test);
    count_box(census, rest, can_test);
  }
}

static void count_head(tile_census *census, int b, int h) {
  fm_strip_set_head(&census->strip, b, h, 0);
  const fm_traits *traits = fm_variant_traits(census->variant);
  fm_box whole = {0, census->shape.q_len - 1, 0, census->shape.kv_len - 1};
  count_box(census, whole, (!b || !traits->mask_uses_batch) && (!h || !traits->mask_uses_head));
}

static fm_status count_heads(tile_census *census, fm_fault *fault) {
  census->scratch =
      FM_ARENA_NEW(&census->strip.arena, fm_value, fm_variant_scratch_count(census->variant));
  if (!census->scratch) return FM_FAIL_MEMORY(fault);
  const fm_shape *shape = &census->shape;
  int batch = census->strip.stages.uses_batch ? shape->batch : 1;
  int heads = census->strip.stages.uses_head ? shape->heads : 1;
  census->weight = (uint64_t)(shape->batch / batch) * (uint64_t)(shape->heads / heads);
  for (int b = 0; b < batch; b++) {
    for (int h = 0; h < heads; h++) count_head(census, b, h);
  }
  return FM_OK;
}

static fm_status count_all(const fm_mod *mod, const fm_variant *variant, const fm_checked *checked,
                           fm_analysis *totals, fm_fault *fault) {
  const fm_shape *shape = &checked->job.shape;
  uint64_t heads = (uint64_t)shape->batch * (uint64_t)shape->heads, all_pairs = 0;
  if (__builtin_mul_overflow(heads, (uint64_t)shape->q_len * (uint64_t)shape->kv_len, &all_pairs)) {
    return FM_FAIL(fault, FM_ERROR_LIMIT, "the call has more than 2^64 pairs to count");
  }
  if (!fm_variant_traits(variant)->has_mask) {
    totals->kept_pairs = all_pairs;
    totals->full_tiles = heads * (uint64_t)((shape->q_len + totals->tile_q - 1) / totals->tile_q) *
                         (uint64_t)((shape->kv_len + totals->tile_kv - 1) / totals->tile_kv);
    return FM_OK;
  }
  tile_census census = {.variant = variant, .shape = *shape, .totals = totals};
  fm_status status = fm_inspect_open(&census.strip, mod, mod->program.mask, checked, fault);
  if (status == FM_OK) status = count_heads(&census, fault);
  fm_strip_free(&census.strip);
  return status;
}

static fm_status analyse(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call,
                         fm_analysis *analysis, fm_fault *fault) {
  FM_REQUIRE(fault, mod);
  FM_REQUIRE(fault, analysis);
  fm_checked checked;
  fm_device device;
  fm_request request = {.checked = &checked};
  FM_TRY(fm_kernel_desc_read(desc, &request.desc, fault));
  FM_TRY(fm_check_call(mod, call, (fm_needs){.tensors = mod->mask_reads}, &checked, fault));
  FM_TRY(fm_inspect_check_plain(&checked.job, fault));
  if (request.desc.backend == FM_BACKEND_CPU) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "the CPU back end has no tiles to analyse");
  }
  int ordinal = 0;
  if (fm_context_peek(&ordinal, &device, fault) == FM_OK) {
    request.device = &device;
  } else if (!request.desc.arch) {
    request.desc.arch = FM_ASSUMED_ARCH;
  }
  fm_kernel_set *set = NULL;
  fm_kernel *kernel = NULL;
  FM_TRY(fm_select(mod, &request, &set, &kernel, fault));
  fm_analysis totals = {.tile_q = kernel->launch.tile_q,
                        .tile_kv = kernel->launch.tile_kv,
                        .notes = fm_variant_notes(set->variant)};
  if (!fm_shape_is_empty(&checked.job.shape)) {
    totals.tile_q = fm_launch_tile_queries(&kernel->launch, &checked.job.shape);
    FM_TRY(count_all(mod, set->variant, &checked, &totals, fault));
  }
  return fm_descriptor_write(analysis, &totals, sizeof totals, "fm_analysis", fault);
}

fm_status fm_mod_analyse(fm_mod *mod, const fm_kernel_desc *desc, const fm_call *call,
                         fm_analysis *analysis) {
  fm_fault fault;
  return fm_finish(analyse(mod, desc, call, analysis, &fault), &fault);
}
