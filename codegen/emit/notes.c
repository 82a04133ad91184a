/* Says in words what the optimiser did. */
#include <math.h>

#include "codegen/emit/print.h"

static void note_hoisting(fm_text *text, const char *subject, const fm_split *split) {
  static const char *const units[FM_LEVEL_ELEMENT] = {"head", "query", "key", "distance kv - q"};
  for (fm_level level = FM_LEVEL_HEAD; level < FM_LEVEL_ELEMENT; level++) {
    const fm_hoisted *hoisted = &split->at[level];
    if (hoisted->count == 0) continue;
    fm_text_format(text, "%s: %d value%s worked out once for each %s\n", subject, hoisted->count,
                   fm_plural(hoisted->count), units[level]);
    for (int i = 0; i < hoisted->count; i++) {
      if (!hoisted->divides[i]) continue;
      fm_text_format(text, "%s: division by a value fixed for the head is a multiply\n", subject);
      break;
    }
  }
}

static void note_mask(fm_variant *variant) {
  fm_text *text = &variant->notes;
  const fm_traits *traits = &variant->traits;
  if (!traits->has_mask) {
    fm_text_add(text, "mask: keeps every pair, so no mask code runs\n");
    return;
  }
  int rows = variant->work.summary_counts[FM_SIDE_ROW];
  int columns = variant->work.summary_counts[FM_SIDE_COLUMN];
  if (traits->mask_is_linear && !traits->mask_is_rough)
    fm_text_add(text, "mask: linear, so Hopper needs no plan for it\n");
  fm_text_add(text, "mask: tiles are tested by intervals");
  if (rows + columns > 0) {
    fm_text_format(text, ", over the bounds of %d value%s of the query and %d of the key", rows,
                   fm_plural(rows), columns);
  }
  fm_text_format(text, "\nmask: %s b and %s h\n", traits->mask_uses_batch ? "uses" : "ignores",
                 traits->mask_uses_head ? "uses" : "ignores");
  note_hoisting(text, "mask", &variant->mask);
}

static void note_score(fm_variant *variant) {
  fm_text *text = &variant->notes;
  const fm_traits *traits = &variant->traits;
  const fm_node *factor = &variant->work.graph.nodes[variant->factor];
  if (traits->no_softmax) fm_text_add(text, "score: weight_mod takes the place of the softmax\n");
  fm_text_format(text, "score: about %d instruction%s for each pair", traits->score_cost,
                 fm_plural(traits->score_cost));
  if (traits->score_special_ops > 0) {
    fm_text_format(text, ", %d on the special-function unit", traits->score_special_ops);
  }
  if (traits->score_loads > 0) {
    fm_text_format(text, ", with %d tensor read%s", traits->score_loads,
                   fm_plural(traits->score_loads));
  }
  fm_text_add(text, "\n");
  if (factor->op != FM_OP_CONSTANT || factor->value.f != 1) {
    fm_text_add(text, "score: its outer factor is folded into the softmax's exponent\n");
  }
  if (traits->tiled_read_count > 0) {
    fm_text_format(text, "score: %d read%s can be copied ahead, a tile at a time\n",
                   traits->tiled_read_count, fm_plural(traits->tiled_read_count));
  }
  note_hoisting(text, "score", &variant->score);
  if (traits->score_bound < 0x1p30F) {
    fm_text_format(text, "score: never exceeds %d in magnitude\n", (int)ceilf(traits->score_bound));
  }
}

void fm_variant_write_notes(fm_variant *variant) {
  note_mask(variant);
  note_score(variant);
}
