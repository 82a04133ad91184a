/* Recognises the masks whose tiles a kernel can test as it goes, with no plan. */
#include "codegen/passes/passes.h"

enum { MOST_OPERATIONS = 10 };

/* Spends one of `budget` on each operation that changes from element to element, so it recurses no
 * deeper than that. */
static bool is_linear(fm_work *work, fm_id id, int *budget) {
  if (fm_work_facts(work, id).level == FM_LEVEL_HEAD) return true;
  fm_node node = fm_work_node(work, id);
  switch (node.op) {
    case FM_OP_INPUT:
      return true;
    case FM_OP_MUL:
      if (fm_work_facts(work, node.operands[0]).level != FM_LEVEL_HEAD &&
          fm_work_facts(work, node.operands[1]).level != FM_LEVEL_HEAD) {
        return false;
      }
      break;
    case FM_OP_NOT:
    case FM_OP_AND:
    case FM_OP_OR:
      if (node.type != FM_TYPE_BOOL) return false;
      break;
    case FM_OP_NEG:
    case FM_OP_ABS:
    case FM_OP_ADD:
    case FM_OP_SUB:
    case FM_OP_LT:
    case FM_OP_LE:
    case FM_OP_EQ:
      break;
    default:
      return false;
  }
  for (int i = 0; i < node.operand_count; i++) {
    if ((!i && --*budget < 0) || !is_linear(work, node.operands[i], budget)) return false;
  }
  return true;
}

bool fm_mask_is_linear(fm_work *work, fm_id mask) {
  int budget = MOST_OPERATIONS;
  return !fm_work_facts(work, mask).uses && !work->summary_counts[FM_SIDE_ROW] &&
         !work->summary_counts[FM_SIDE_COLUMN] && is_linear(work, mask, &budget);
}
