/* Recognises the masks whose tiles a kernel can test as it goes, with no plan. */
#include "codegen/passes/passes.h"

enum { MOST_OPERATIONS = 10, MOST_CLAMPS = 8 };

typedef struct budget {
  int operations, clamps;
  bool has_global_queries;
} budget;

/* Spends one of what is `left` on each operation that changes from element to element, so it
 * recurses no deeper than that. */
static bool is_linear(fm_work *work, fm_id id, budget *left) {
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
    case FM_OP_MIN:
    case FM_OP_MAX:
      for (int i = 0; i < 2; i++) {
        if (fm_work_node(work, node.operands[i]).op == FM_OP_CONSTANT)
          return --left->clamps >= 0 && is_linear(work, node.operands[1 - i], left);
      }
      return false;
    case FM_OP_NOT:
    case FM_OP_AND:
    case FM_OP_OR:
      if (node.type != FM_TYPE_BOOL) return false;
      for (int i = 0; node.op == FM_OP_OR && i < 2; i++)
        left->has_global_queries |= fm_work_facts(work, node.operands[i]).level == FM_LEVEL_ROW;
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
    if ((!i && --left->operations < 0) || !is_linear(work, node.operands[i], left)) return false;
  }
  return true;
}

fm_linearity fm_mask_linearity(fm_work *work, fm_id mask) {
  budget left = {MOST_OPERATIONS, MOST_CLAMPS, false};
  if (fm_work_facts(work, mask).uses || work->summary_counts[FM_SIDE_ROW] ||
      work->summary_counts[FM_SIDE_COLUMN] || !is_linear(work, mask, &left)) {
    return FM_NONLINEAR;
  }
  return left.clamps < MOST_CLAMPS || left.has_global_queries ? FM_LINEAR_BUT_ROUGH : FM_LINEAR;
}
