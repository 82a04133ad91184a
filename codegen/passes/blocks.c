/* Finds the blocks of a mask that a tensor decides block by block, as chosen[q // 64, kv // 64]
 * does. They only steer the choice of tiles and their tests, so a wrong guess is still right. */
#include <stdlib.h>

#include "codegen/passes/optimised.h"

enum {
  LARGEST_FACTOR = 1 << 20,
  USUAL_PARAMETER = 64, /* what a divisor that is not yet known counts as */
  WIDEST_TILE = 128,
};

/* The tokens of each side over which a value stays the same. A factor of 0 stands for all. */
typedef struct grain {
  fm_block_size sides[2];
  bool is_read; /* from a tensor, by position, so that its quotients say nothing of tokens */
  bool relates; /* it is or uses a value that reads a tensor, and both sides */
} grain;

static int64_t usual_size(fm_block_size size) {
  if (!size.factor) return INT64_MAX;
  return (int64_t)size.factor * (size.word ? USUAL_PARAMETER : 1);
}

static void refine(grain *by, const grain *other) {
  for (int side = 0; side < 2; side++) {
    if (usual_size(other->sides[side]) < usual_size(by->sides[side]))
      by->sides[side] = other->sides[side];
  }
  by->is_read |= other->is_read;
  by->relates |= other->relates;
}

static bool is_fine(const grain *of) {
  return usual_size(of->sides[0]) < FM_SMALLEST_BLOCK ||
         usual_size(of->sides[1]) < FM_SMALLEST_BLOCK;
}

static void coarsen(const fm_variant *variant, const fm_node *divisor, fm_block_size *size) {
  if (!size->factor) return;
  if (divisor->op == FM_OP_PARAMETER && !size->word) {
    size->word = 1 + variant->first_words[divisor->index];
  } else if (divisor->op == FM_OP_CONSTANT && divisor->value.i > 0 &&
             divisor->value.i <= LARGEST_FACTOR / size->factor) {
    size->factor *= (int)divisor->value.i;
  }
}

static grain grain_of(const fm_variant *variant, const grain *all, const fm_node *node) {
  grain found = {0};
  if (node->op == FM_OP_INPUT) {
    found.sides[0].factor = node->index == FM_INPUT_Q || node->index == FM_INPUT_DISTANCE;
    found.sides[1].factor = node->index == FM_INPUT_KV || node->index == FM_INPUT_DISTANCE;
  }
  for (int i = 0; i < node->operand_count; i++) refine(&found, &all[node->operands[i]]);
  found.is_read |= fm_op_is_bound(node->op) && (found.sides[0].factor || found.sides[1].factor);
  if (node->op == FM_OP_FLOOR_DIV && node->type == FM_TYPE_INT && !found.is_read) {
    const fm_node *divisor = &variant->work.graph.nodes[node->operands[1]];
    for (int side = 0; side < 2; side++) coarsen(variant, divisor, &found.sides[side]);
  }
  return found;
}

static bool fills_tiles(fm_block_size size) { return !size.word && size.factor % WIDEST_TILE == 0; }

void fm_variant_find_blocks(fm_variant *variant) {
  fm_work *work = &variant->work;
  bool *live = fm_work_live(work, &variant->keeps, 1);
  grain *all = live ? fm_work_array(work, variant->keeps + 1, sizeof *all) : NULL;
  grain blocks = {0};
  bool has_detail = false; /* that may leave many tiles partial */
  for (fm_id id = 0; all && id <= variant->keeps; id++) {
    if (!live[id]) continue;
    const fm_node *node = &work->graph.nodes[id];
    grain *own = &all[id];
    *own = grain_of(variant, all, node);
    has_detail |= is_fine(own) && (node->op == FM_OP_MOD || node->op == FM_OP_LOAD ||
                                   (node->op == FM_OP_AND && node->type == FM_TYPE_INT));
    if (own->relates || !own->sides[0].factor || !own->sides[1].factor ||
        !(node->uses & FM_USES_TENSOR)) {
      continue;
    }
    own->relates = true;
    if (!is_fine(own)) refine(&blocks, own);
  }
  free(all);
  free(live);
  /* Where the usual tiles follow the blocks anyway, a plan's stored bits serve detail better. */
  if (has_detail && fills_tiles(blocks.sides[0]) && fills_tiles(blocks.sides[1])) return;
  variant->traits.row_blocks = blocks.sides[0];
  variant->traits.column_blocks = blocks.sides[1];
}
