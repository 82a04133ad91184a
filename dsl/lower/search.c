/* bucketize and searchsorted. */
#include "dsl/lower/lower.h"

static fm_item search_tensor(fm_lowering *lowering, fm_item tensor, fm_item value, bool right) {
  const fm_declaration *declared = &lowering->program->declarations[tensor.declaration];
  if (tensor.count != declared->rank - 1) {
    FM_REJECT(lowering->source, tensor.at,
              "'%s' has %d dimensions left; index it down to the one row to search", declared->name,
              declared->rank - tensor.count);
  }
  bool floats = value.type == FM_TYPE_FLOAT || fm_element_type(lowering, tensor) == FM_TYPE_FLOAT;
  fm_node node = {right ? FM_OP_SEARCH_RIGHT : FM_OP_SEARCH_LEFT, FM_TYPE_INT, tensor.declaration,
                  .operand_count = declared->rank};
  for (int i = 0; i < tensor.count; i++) node.operands[i] = tensor.indices[i];
  node.operands[tensor.count] =
      fm_convert(lowering, value, floats ? FM_TYPE_FLOAT : FM_TYPE_INT).node;
  return fm_scalar(lowering, fm_graph_add(lowering->graph, node), false, value.at);
}

static bool is_true(const fm_lowering *lowering, fm_item item) {
  return item.constant && fm_constant_value(lowering, item).i;
}

/* Counts the members that the value does not come before, which for NaN is all of them. */
static fm_item search_list(fm_lowering *lowering, fm_item list, fm_item value, bool right) {
  fm_item place = fm_int_constant(lowering, 0, value.at);
  for (int i = 0; i < list.count; i++) {
    fm_take_step(lowering, list.at);
    fm_item member = list.parts[i];
    if (i > 0 && is_true(lowering, fm_apply_binary(lowering, FM_LESS, member, list.parts[i - 1]))) {
      FM_REJECT(lowering->source, list.at,
                "this list must be in rising order, but its member %d is less than the one before",
                i);
    }
    fm_item precedes = fm_apply_binary(lowering, right ? FM_LESS : FM_LESS_EQUAL, value, member);
    place = fm_apply_binary(lowering, FM_PLUS, place, fm_apply_unary(lowering, FM_NOT, precedes));
  }
  return place;
}

fm_item fm_search(fm_lowering *lowering, fm_item sorted, fm_item value, bool right) {
  if (sorted.kind == FM_ITEM_SCALAR) {
    FM_REJECT(lowering->source, sorted.at,
              "only a tensor or a list can be searched, and this is %s; write 'bucketize(x, "
              "sorted)' or 'searchsorted(sorted, x)'",
              fm_describe(sorted));
  }
  if (!fm_check_scalar(lowering, value) || sorted.kind == FM_ITEM_UNKNOWN)
    return fm_unknown(value.at);
  return (sorted.kind == FM_ITEM_TENSOR ? search_tensor : search_list)(lowering, sorted, value,
                                                                       right);
}
