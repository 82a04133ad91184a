/* Makes, converts and checks the values that lowering passes around. */
#include "dsl/lower/lower.h"

static const char *const type_names[] = {"a bool", "an int", "a float"};

fm_item fm_scalar(fm_lowering *lowering, fm_id node, bool constant, int at) {
  if (node == FM_NO_NODE) {
    if (lowering->graph->status == FM_ERROR_MEMORY) fm_source_out_of_memory(lowering->source);
    FM_EXCEED(lowering->source, at, "inlining and unrolling build more than %d values, the limit",
              FM_MAX_NODES);
  }
  return (fm_item){FM_ITEM_SCALAR, at, lowering->graph->nodes[node].type, constant, .node = node};
}

fm_item fm_int_constant(fm_lowering *lowering, int64_t value, int at) {
  return fm_scalar(lowering, fm_graph_int(lowering->graph, value), true, at);
}

fm_item fm_convert(fm_lowering *lowering, fm_item item, fm_type type) {
  if (item.type == type) return item;
  if (type == FM_TYPE_BOOL) {
    return fm_apply_binary(lowering, FM_NOT_EQUAL, item, fm_int_constant(lowering, 0, item.at));
  }
  fm_op op = type == FM_TYPE_INT ? FM_OP_TO_INT : FM_OP_TO_FLOAT;
  return fm_scalar(lowering, fm_graph_unary(lowering->graph, op, item.node), item.constant,
                   item.at);
}

fm_value fm_constant_value(const fm_lowering *lowering, fm_item item) {
  return lowering->graph->nodes[item.node].value;
}

const char *fm_describe(fm_item item) {
  if (item.kind == FM_ITEM_TUPLE) return item.is_list ? "a list" : "a tuple";
  return item.kind == FM_ITEM_TENSOR ? "a tensor" : type_names[item.type];
}

bool fm_check_scalar(fm_lowering *lowering, fm_item item) {
  if (item.kind == FM_ITEM_TUPLE) {
    FM_REJECT(lowering->source, item.at, "this is %s, where one value is needed; %s",
              fm_describe(item), item.is_list ? "index it" : "unpack it with 'a, b = ...'");
  }
  if (item.kind == FM_ITEM_TENSOR) {
    const fm_declaration *tensor = &lowering->program->declarations[item.declaration];
    FM_REJECT(lowering->source, item.at,
              "'%s' has %d dimension%s but is given %d ind%s; index it down to one element",
              tensor->name, tensor->rank, fm_plural(tensor->rank), item.count,
              item.count == 1 ? "ex" : "ices");
  }
  return item.kind == FM_ITEM_SCALAR;
}

static const char *conversion_advice(fm_type have, fm_type want) {
  if (want == FM_TYPE_BOOL) return "compare it, as in 'x != 0'";
  return have == FM_TYPE_FLOAT ? "divide with '//', or convert it with 'int(x)'"
                               : "convert it with 'int(x)'";
}

bool fm_check_type(fm_lowering *lowering, fm_item item, fm_type type, const char *role) {
  if (!fm_check_scalar(lowering, item)) return false;
  if (item.type != type) {
    FM_REJECT(lowering->source, item.at, "%s must be %s, not %s; %s", role, type_names[type],
              fm_describe(item), conversion_advice(item.type, type));
  }
  return true;
}
