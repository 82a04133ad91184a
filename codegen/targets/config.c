/* Lists a spec's configurations, and writes one as the constants of variant.cuh. */
#include <stdlib.h>

#include "codegen/targets/parts.h"
#include "templates/abi/arguments.h"

/* Without a running maximum, weights span e^-bound to e^bound. At this bound that leaves the sums
 * over 2^40 of fp32's range at either end. f16 weights have no such range. */
static const float LARGEST_USEFUL_BOUND = 56.0f;

/* Instructions. Many more, copied for each of a thread's scores, outgrow the instruction cache and
 * take minutes to compile. */
enum { LONGEST_UNROLLED_SCORE = 128 };

/* With pack_gqa: the instructions for a key's value that would have been staged, and the registers
 * that say which rows a thread has. */
enum { UNSTAGED_WORD_COST = 12, PACKED_ROW_REGISTERS = 2 };

/* For blocks that no tile divides, or whose size is a parameter. */
enum { USUAL_BLOCK_TILE = 64 };

static bool has_bounded_scores(const fm_kernel_spec *spec, const fm_traits *traits) {
  return spec->dtype == FM_BF16 && spec->math == FM_MATH_FAST &&
         traits->score_bound <= LARGEST_USEFUL_BOUND && !(spec->features & FM_FEATURE_MAX_SCORES);
}

_Static_assert(FM_STORED_F32 == FM_F32 && FM_STORED_I8 == FM_I8 && FM_STORED_E4M3 == FM_E4M3 &&
                   FM_STORED_E5M2 == FM_E5M2,
               "templates name dtypes by their public numbers");

fm_status fm_config_check_stored(const fm_kernel_spec *spec, fm_fault *fault) {
  if (spec->kv_dtype && spec->arch < 80) {
    return FM_FAIL(fault, FM_ERROR_UNSUPPORTED, "k and v in %s need sm_80 or later, not sm_%d",
                   fm_dtype_name((fm_dtype)spec->kv_dtype), spec->arch);
  }
  return FM_OK;
}

fm_config fm_config_start(const fm_kernel_spec *spec, const fm_traits *traits) {
  const bool has_blocks = fm_config_follows_blocks(spec, traits);
  const fm_block_size none = {0};
  return (fm_config){
      .launch = {.spec = *spec,
                 .resident_blocks = 1,
                 .has_mask = traits->has_mask,
                 .mask_uses_batch = traits->mask_uses_batch,
                 .mask_uses_head = traits->mask_uses_head,
                 .word_count = traits->word_count,
                 .ordered = traits->ordered,
                 .row_blocks = has_blocks ? traits->row_blocks : none,
                 .column_blocks = has_blocks ? traits->column_blocks : none},
      .bounded_scores = traits->no_softmax || has_bounded_scores(spec, traits),
      .long_score = traits->score_cost > LONGEST_UNROLLED_SCORE,
  };
}

int fm_config_block_tile(fm_block_size blocks, int step, int widest) {
  for (int tile = widest; !blocks.word && tile >= step; tile -= step) {
    /* The narrowest tiles pay only for blocks that are as small. */
    if (blocks.factor % tile == 0 && (tile >= 3 * FM_SMALLEST_BLOCK || tile == blocks.factor))
      return tile;
  }
  return USUAL_BLOCK_TILE;
}

static bool stages_values(const fm_traits *traits) {
  return traits->column_words || traits->diagonal_words;
}

fm_traits fm_config_use_stream_k(fm_config *config, const fm_traits *traits) {
  fm_launch_config *launch = &config->launch;
  launch->splits = launch->stream_k = true;
  launch->scans_mask = traits->mask_is_linear;
  /* Where arithmetic sets the pace, heads are packed only if that gives up nothing. */
  bool needs_warp_tiles = stages_values(traits) || traits->score_loads || config->bounded_scores ||
                          (traits->has_mask && !traits->mask_is_linear) ||
                          (launch->spec.features & FM_FEATURE_DROPOUT);
  bool packs = launch->tile_q <= FM_MOST_DECODE_ROWS || !needs_warp_tiles;
  return packs ? fm_config_pack_heads(config, traits) : *traits;
}

int fm_config_listed_bytes(const fm_launch_config *launch, int tiles) {
  if (!fm_spec_has_lists(&launch->spec)) return 0;
  return tiles * FM_LISTED_BYTES(launch->tile_kv, launch->spec.features & FM_FEATURE_RAGGED);
}

fm_traits fm_config_pack_heads(fm_config *config, const fm_traits *traits) {
  config->launch.pack_gqa = true;
  return fm_config_stage_nothing(config, traits);
}

fm_traits fm_config_stage_nothing(fm_config *config, const fm_traits *traits) {
  fm_traits packed = *traits;
  config->copies_tiles = false;
  config->bounded_scores = traits->no_softmax;
  packed.score_cost += traits->diagonal_cost + UNSTAGED_WORD_COST * traits->column_words;
  config->long_score = packed.score_cost > LONGEST_UNROLLED_SCORE;
  packed.column_words = packed.diagonal_words = 0;
  packed.held_registers += traits->held_registers / 2 + PACKED_ROW_REGISTERS;
  return packed;
}

int fm_config_stage_bytes(const fm_traits *traits, int tile_kv) {
  int words =
      traits->column_words * tile_kv + traits->diagonal_words * (tile_kv + FM_WARP_TILE_ROWS);
  return 4 * (words ? words : 1);
}

/* Those of a tile that one warp takes. */
static int tiled_columns(const fm_config *config) {
  return config->copies_tiles * config->launch.tile_kv / fm_larger(config->query_parts, 1);
}

int fm_config_tiled_bytes(const fm_config *config, const fm_traits *traits) {
  int bytes = 0;
  for (int i = 0; config->copies_tiles && i < traits->tiled_read_count; i++) {
    const fm_tiled_read *read = &traits->tiled_reads[i];
    bytes += FM_TILED_BYTES(*read, FM_WARP_TILE_ROWS, tiled_columns(config));
  }
  return bytes;
}

void fm_config_list_add(fm_config_list *list, const fm_config *config) {
  fm_config *items = realloc(list->items, ((size_t)list->count + 1) * sizeof *items);
  list->failed |= !items;
  if (!items) return;
  list->items = items;
  items[list->count++] = *config;
}

void fm_config_list_free(fm_config_list *list) {
  free(list->items);
  *list = (fm_config_list){0};
}

static void emit_int(fm_text *text, const char *name, int value) {
  fm_text_format(text, "constexpr int %s = %d;\n", name, value);
}

static void emit_bool(fm_text *text, const char *name, bool value) {
  fm_text_format(text, "constexpr bool %s = %s;\n", name, value ? "true" : "false");
}

static void emit_block_size(fm_text *text, const char *name, fm_block_size size) {
  fm_text_format(text, "constexpr int %sFactor = %d, %sWord = %d;\n", name, size.factor, name,
                 size.word);
}

static int count_learned(const fm_learned *learned) {
  int count = 0;
  for (size_t i = 0; i < sizeof learned->bits / sizeof *learned->bits; i++) {
    count += __builtin_popcount((unsigned)learned->bits[i]);
  }
  return count;
}

static void emit_backward(const fm_config *config, fm_text *text) {
  int learned = count_learned(&config->launch.spec.learned);
  fm_text_format(text, "#define FM_LEARNED_COUNT %d\n", learned ? learned : 1);
  emit_int(text, "kLearnedTensors", learned);
  emit_int(text, "kQueryParts", config->query_parts);
  emit_int(text, "kDsStages", config->ds_stages);
  emit_int(text, "kOverlap", config->overlap);
  emit_bool(text, "kStaggers", config->staggers);
  emit_bool(text, "kAddsBiasApart", config->adds_bias_apart);
  emit_bool(text, "kStagesDq", config->stages_dq);
  emit_bool(text, "kSplitsTail", config->launch.splits_tail);
  emit_bool(text, "kOrdersDq", config->launch.orders_dq);
  emit_bool(text, "kOwnsDq", config->launch.owns_dq);
  emit_bool(text, "kCheapScore", config->cheap_score);
  emit_bool(text, "kDeterministic", config->launch.spec.features & FM_FEATURE_DETERMINISTIC);
}

void fm_config_emit(const fm_config *config, const fm_variant *variant, fm_text *text) {
  const fm_launch_config *launch = &config->launch;
  const fm_kernel_spec *spec = &launch->spec;
  bool backward = fm_config_is_backward(launch);
  bool ragged = launch->spec.features & FM_FEATURE_RAGGED;
  bool bf16_operands = spec->dtype == FM_BF16 && !config->f16_operands;
  fm_text_add(text, "// Generated by flashmod: one mod, in one configuration.\n");
  fm_text_add(text, "#pragma once\n#include \"templates/mod/ops.h\"\n\n");
  fm_text_format(text, "#define FM_PTX_TYPE \"%s\"\n", bf16_operands ? "bf16" : "f16");
  fm_text_format(text, "#define FM_ELEMENT_BYTES %d\n", fm_config_element_bytes(spec));
  fm_text_format(text, "#define FM_Q_STORED %d\n", spec->q_dtype);
  fm_text_format(text, "#define FM_KV_STORED %d\n", spec->kv_dtype);
  fm_text_format(text, "#define FM_TOKEN_SCALES %d\n",
                 (spec->features & FM_FEATURE_TOKEN_SCALES) != 0);
  fm_text_format(text, "#define FM_FP8 %d\n", launch->fp8_products);
  fm_text_format(text, "#define FM_ARCH %d\n", spec->arch);
  fm_text_format(text, "#define FM_RAGGED %d\n", ragged);
  fm_text_format(text, "#define FM_PLANNED %d\n", fm_config_has_plan(launch));
  fm_text_format(text, "#define FM_TOLERANCE %d\n", fm_config_has_tolerance(launch));
  fm_text_format(text, "#define FM_BACKWARD %d\n", backward);
  fm_text_format(text, "#define FM_ORDERS_DQ %d\n", launch->orders_dq);
  fm_text_format(text, "#define FM_FOLLOWS_KEYS %d\n", fm_config_follows_keys(launch));
  fm_text_format(text, "#define FM_DROPOUT %d\n",
                 (launch->spec.features & FM_FEATURE_DROPOUT) != 0);
  fm_text_format(text, "#define FM_PACK_GQA %d\n", launch->pack_gqa);
  fm_text_format(text, "#define FM_KEY_LISTS %d\n", fm_spec_has_lists(spec));
  fm_text_format(text, "#define FM_ORDERED %d\n", launch->ordered);
  fm_text_format(text, "#define FM_GATHERS_ROWS %d\n", fm_config_gathers_rows(launch));
  fm_text_format(text, "#define FM_KEY_WARPS %d\n", config->key_warps);
  fm_text_format(text, "#define FM_LATENT %d\n", launch->latent);
  fm_text_format(text, "#define FM_SPLITS %d\n\n", launch->splits);
  fm_text_add(text, "namespace fm::config {\n");
  emit_bool(text, "kBfloat16", spec->dtype == FM_BF16);
  emit_bool(text, "kBfloat16Operands", bf16_operands);
  emit_int(text, "kHeadDim", launch->spec.head_dim);
  emit_int(text, "kValueDim", launch->spec.value_dim);
  emit_int(text, "kHeadPart", config->head_part);
  emit_int(text, "kValuePart", config->value_part);
  emit_int(text, "kTileM", launch->tile_q);
  emit_int(text, "kTileN", launch->tile_kv);
  emit_int(text, "kThreads", launch->threads);
  emit_int(text, "kSharedBytes", launch->shared_bytes);
  emit_int(text, "kResidentBlocks", launch->resident_blocks);
  emit_int(text, "kQStages", config->q_stages);
  emit_int(text, "kKvStages", config->kv_stages);
  emit_int(text, "kProducerRegisters", config->producer_registers);
  emit_int(text, "kEarlyWarpTiles", config->early_warp_tiles);
  emit_int(text, "kEarlyKeys", config->early_keys);
  emit_int(text, "kQRegisterColumns", config->q_register_columns);
  emit_int(text, "kTiledColumns", tiled_columns(config));
  emit_bool(text, "kSharedDiagonals", config->shared_diagonals);
  emit_bool(text, "kStagesPlaces", config->stages_places);
  emit_bool(text, "kAnyLayout", config->any_layout);
  emit_bool(text, "kQInRegisters", config->q_in_registers);
  emit_bool(text, "kShortSequences", launch->short_sequences);
  emit_bool(text, "kScansMask", launch->scans_mask);
  emit_bool(text, "kBoundedScores", config->bounded_scores);
  emit_bool(text, "kMaxScores", spec->features & FM_FEATURE_MAX_SCORES);
  emit_bool(text, "kMasksWeights", config->bounded_scores && !config->late_weights);
  emit_bool(text, "kPolynomialWeights", config->polynomial_weights);
  emit_bool(text, "kLongTurns", config->long_turns);
  emit_bool(text, "kLongScore", config->long_score);
  emit_bool(text, "kMaskUsesBatch", launch->mask_uses_batch);
  emit_bool(text, "kMaskUsesHead", launch->mask_uses_head);
  emit_bool(text, "kPlansPatterns", fm_config_plans_patterns(launch));
  emit_block_size(text, "kRowBlocks", launch->row_blocks);
  emit_block_size(text, "kColumnBlocks", launch->column_blocks);
  if (backward) emit_backward(config, text);
  fm_text_add(text, "}  // namespace fm::config\n\n");
  fm_variant_emit(variant, text);
}
