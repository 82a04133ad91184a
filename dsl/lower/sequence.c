/* Tensors, lists and tuples: their members and their sizes. */
#include <inttypes.h>
#include <string.h>

#include "dsl/lower/lower.h"

/* A longer list of constants is a table in memory, and a shorter one a few selects. */
enum { LONGEST_SELECTED = 8 };

static const fm_declaration *declaration_of(const fm_lowering *lowering, fm_item tensor) {
  return &lowering->program->declarations[tensor.declaration];
}

fm_type fm_element_type(const fm_lowering *lowering, fm_item tensor) {
  fm_dtype dtype = (fm_dtype)declaration_of(lowering, tensor)->dtype;
  if (dtype == FM_BF16 || dtype == FM_F16 || dtype == FM_F32) return FM_TYPE_FLOAT;
  return dtype == FM_BOOL ? FM_TYPE_BOOL : FM_TYPE_INT;
}

static fm_item index_tensor(fm_lowering *lowering, fm_item tensor, fm_item index) {
  int count = tensor.count + 1;
  if (count == declaration_of(lowering, tensor)->rank) {
    fm_node node = {FM_OP_LOAD, fm_element_type(lowering, tensor), tensor.declaration,
                    .operand_count = count};
    for (int i = 0; i < tensor.count; i++) node.operands[i] = tensor.indices[i];
    node.operands[tensor.count] = index.node;
    return fm_scalar(lowering, fm_graph_add(lowering->graph, node), false, tensor.at);
  }
  tensor.indices[tensor.count++] = index.node;
  return tensor;
}

/* ---- Lists ----------------------------------------------------------------------------------- */

static const fm_table *intern_table(fm_lowering *lowering, const fm_item *members, int count,
                                    fm_type type) {
  fm_value *values = FM_SOURCE_NEW(lowering->source, fm_value, count);
  for (int i = 0; i < count; i++) {
    values[i] = fm_constant_value(lowering, fm_convert(lowering, members[i], type));
  }
  size_t bytes = (size_t)count * sizeof *values;
  fm_hash hash = fm_hash_of(values, bytes);
  for (const fm_table *table = lowering->tables; table; table = table->older) {
    fm_take_step(lowering, members->at);
    if (fm_hash_equal(table->hash, hash)) return table;
  }
  fm_table *table = fm_arena_array(&lowering->program->arena, 1, sizeof *table + bytes);
  if (!table) fm_source_out_of_memory(lowering->source);
  *table = (fm_table){lowering->tables, hash, count};
  memcpy(table->values, values, bytes);
  return lowering->tables = table;
}

static fm_item below(fm_lowering *lowering, fm_item index, int64_t bound) {
  return fm_apply_binary(lowering, FM_LESS, index, fm_int_constant(lowering, bound, index.at));
}

/* Halves the list each time, so that a tile's intervals cover just the members that it reaches. */
static fm_item select_among(fm_lowering *lowering, const fm_item *members, int first, int end,
                            fm_item index) {
  if (end - first == 1) return members[first];
  int middle = (first + end) / 2;
  fm_item low = select_among(lowering, members, first, middle, index);
  fm_item high = select_among(lowering, members, middle, end, index);
  return fm_apply_select(lowering, below(lowering, index, middle), low, high);
}

static fm_item pick_scalar(fm_lowering *lowering, const fm_item *members, int count,
                           fm_item index) {
  fm_type type = FM_TYPE_BOOL;
  bool constant = true;
  for (int i = 0; i < count; i++) {
    if (members[i].type > type) type = members[i].type;
    constant = constant && members[i].constant;
  }
  if (constant && count > LONGEST_SELECTED) {
    fm_node node = {FM_OP_LOOKUP, type, .operands = {index.node}};
    node.value.table = intern_table(lowering, members, count, type);
    return fm_scalar(lowering, fm_graph_add(lowering->graph, node), false, index.at);
  }
  fm_item zero = fm_convert(lowering, fm_int_constant(lowering, 0, index.at), type);
  fm_item from_end =
      fm_apply_binary(lowering, FM_PLUS, index, fm_int_constant(lowering, count, index.at));
  index = fm_apply_select(lowering, below(lowering, index, 0), from_end, index);
  fm_item member = select_among(lowering, members, 0, count, index);
  member = fm_apply_select(lowering, below(lowering, index, count), member, zero);
  return fm_apply_select(lowering, below(lowering, index, 0), zero, member);
}

/* Of lists, gives the list of what each column gives. */
static fm_item pick(fm_lowering *lowering, const fm_item *members, int count, fm_item index) {
  fm_item first = members[0];
  for (int i = 0; i < count; i++) {
    fm_take_step(lowering, index.at);
    if (members[i].kind == FM_ITEM_UNKNOWN) return members[i];
    if (members[i].kind != FM_ITEM_TENSOR && members[i].kind == first.kind &&
        members[i].count == first.count) {
      continue;
    }
    if (fm_unroll_for(lowering, index)) return fm_unknown(index.at);
    FM_REJECT(lowering->source, index.at,
              "this index must be a constant, since the list holds tensors or members of "
              "different lengths");
  }
  if (first.kind == FM_ITEM_SCALAR) return pick_scalar(lowering, members, count, index);
  fm_nest(lowering, index.at);
  fm_item *picked = FM_SOURCE_NEW(lowering->source, fm_item, first.count);
  fm_item *column = FM_SOURCE_NEW(lowering->source, fm_item, count);
  for (int k = 0; k < first.count; k++) {
    for (int i = 0; i < count; i++) column[i] = members[i].parts[k];
    picked[k] = pick(lowering, column, count, index);
  }
  lowering->nesting--;
  first.parts = picked;
  return first;
}

static fm_item index_list(fm_lowering *lowering, fm_item list, fm_item index) {
  if (!index.constant && list.count > 0) return pick(lowering, list.parts, list.count, index);
  int64_t at = index.constant ? fm_constant_value(lowering, index).i : 0;
  if (at >= -list.count && at < list.count) return list.parts[at < 0 ? at + list.count : at];
  if (lowering->unreached && list.count > 0) return list.parts[0];
  if (list.count == 0) FM_REJECT(lowering->source, index.at, "an empty list cannot be indexed");
  FM_REJECT(lowering->source, index.at,
            "the index %" PRId64 " is out of range for %s of %d value%s", at, fm_describe(list),
            list.count, fm_plural(list.count));
}

/* ---- Either ---------------------------------------------------------------------------------- */

fm_item fm_index_once(fm_lowering *lowering, fm_item sequence, fm_item index) {
  if (sequence.kind == FM_ITEM_UNKNOWN) return sequence;
  if (sequence.kind == FM_ITEM_SCALAR) {
    FM_REJECT(lowering->source, sequence.at,
              "only a tensor or a list can be indexed, and this is %s", fm_describe(sequence));
  }
  if (index.is_list) {
    FM_REJECT(lowering->source, index.at, "a list cannot be an index; write 't[i, j]'");
  }
  if (!fm_check_type(lowering, index, FM_TYPE_INT, "an index")) return fm_unknown(sequence.at);
  fm_item member =
      (sequence.kind == FM_ITEM_TENSOR ? index_tensor : index_list)(lowering, sequence, index);
  member.at = sequence.at;
  return member;
}

fm_item fm_lower_index(fm_lowering *lowering, const fm_ast *ast) {
  fm_item sequence = fm_lower(lowering, ast->left);
  fm_item subscript = fm_lower(lowering, ast->right);
  bool several = subscript.kind == FM_ITEM_TUPLE && !subscript.is_list;
  int count = several ? subscript.count : 1;
  if (sequence.kind == FM_ITEM_TENSOR) {
    const fm_declaration *declared = declaration_of(lowering, sequence);
    if (sequence.count + count > declared->rank) {
      FM_REJECT(lowering->source, subscript.at, "'%s' has %d dimension%s but is given %d indices",
                declared->name, declared->rank, fm_plural(declared->rank), sequence.count + count);
    }
  }
  for (int i = 0; i < count; i++) {
    sequence = fm_index_once(lowering, sequence, several ? subscript.parts[i] : subscript);
  }
  return sequence;
}

/* Not a constant even where the declaration gives one, since that is not known at the top level,
 * and a value's type must not depend on where it stands. */
static fm_item size_of(fm_lowering *lowering, fm_item tensor, int axis) {
  int64_t declared = declaration_of(lowering, tensor)->dims[axis];
  fm_node size = {FM_OP_SIZE, FM_TYPE_INT, tensor.declaration, .value.i = axis};
  fm_id node =
      declared >= 0 ? fm_graph_int(lowering->graph, declared) : fm_graph_add(lowering->graph, size);
  return fm_scalar(lowering, node, false, tensor.at);
}

fm_item fm_length(fm_lowering *lowering, fm_item sequence) {
  if (sequence.kind == FM_ITEM_UNKNOWN) return sequence;
  if (sequence.kind == FM_ITEM_TENSOR) return size_of(lowering, sequence, sequence.count);
  if (sequence.kind == FM_ITEM_TUPLE) return fm_int_constant(lowering, sequence.count, sequence.at);
  FM_REJECT(lowering->source, sequence.at, "only a tensor or a list has a length, and this is %s",
            fm_describe(sequence));
}

fm_item fm_shape_of(fm_lowering *lowering, fm_item tensor) {
  if (tensor.kind == FM_ITEM_UNKNOWN) return tensor;
  if (tensor.kind != FM_ITEM_TENSOR) {
    FM_REJECT(lowering->source, tensor.at, "only a tensor has a shape, and this is %s%s",
              fm_describe(tensor), tensor.kind == FM_ITEM_TUPLE ? "; use 'len'" : "");
  }
  int count = declaration_of(lowering, tensor)->rank - tensor.count;
  fm_item *sizes = FM_SOURCE_NEW(lowering->source, fm_item, count);
  for (int i = 0; i < count; i++) sizes[i] = size_of(lowering, tensor, tensor.count + i);
  return (fm_item){FM_ITEM_TUPLE, tensor.at, .count = count, .parts = sizes};
}
