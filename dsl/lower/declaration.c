/* Parameters and tensors: their types, defaults and dimensions. */
#include <string.h>

#include "dsl/lower/lower.h"

static const struct {
  const char *name;
  fm_dtype dtype;
  fm_type type;
} parameter_types[] = {{"int", FM_I32, FM_TYPE_INT},
                       {"float", FM_F32, FM_TYPE_FLOAT},
                       {"bool", FM_BOOL, FM_TYPE_BOOL}};

static bool reads_tensor(fm_lowering *lowering, fm_id root) {
  const fm_node *nodes = lowering->graph->nodes;
  if (nodes[root].op == FM_OP_CONSTANT) return false;
  if (!lowering->reads_tensor) {
    lowering->reads_tensor = FM_SOURCE_NEW(lowering->source, bool, FM_MAX_NODES);
  }
  bool *reads = lowering->reads_tensor;
  for (; lowering->traced <= root; lowering->traced++) {
    fm_id id = lowering->traced;
    reads[id] = nodes[id].op == FM_OP_LOAD;
    for (int k = 0; k < nodes[id].operand_count; k++) reads[id] |= reads[nodes[id].operands[k]];
  }
  return reads[root];
}

static fm_id lower_default(fm_lowering *lowering, const fm_ast *ast, fm_type type) {
  fm_item item = fm_lower(lowering, ast);
  (void)fm_check_scalar(lowering, item);
  if (item.type > type) (void)fm_check_type(lowering, item, type, "this default");
  item = fm_convert(lowering, item, type);
  if (reads_tensor(lowering, item.node)) {
    FM_REJECT(lowering->source, ast->at, "a default cannot read a tensor; read it in a 'def'");
  }
  int64_t value = type == FM_TYPE_INT && item.constant ? fm_constant_value(lowering, item).i : 0;
  if (value < INT32_MIN || value > INT32_MAX) {
    FM_REJECT(lowering->source, ast->at,
              "an int parameter must fit 32 bits; make it a constant, "
              "or an 'i64[1]' tensor");
  }
  return item.node;
}

static fm_item declare_parameter(fm_lowering *lowering, const fm_ast *statement, int index) {
  fm_program *program = lowering->program;
  for (size_t i = 0; i < sizeof parameter_types / sizeof *parameter_types; i++) {
    if (!fm_is_named(statement->left, parameter_types[i].name)) continue;
    fm_node node = {.op = FM_OP_PARAMETER, .type = parameter_types[i].type, .index = index};
    program->declarations[index].dtype = (int32_t)parameter_types[i].dtype;
    program->declarations[index].has_default = statement->right != NULL;
    if (statement->right) {
      program->defaults[index] = lower_default(lowering, statement->right, node.type);
    }
    return fm_scalar(lowering, fm_graph_add(lowering->graph, node), false, statement->at);
  }
  FM_REJECT(
      lowering->source, statement->left->at,
      "a parameter is 'int', 'float' or 'bool', and a tensor has dimensions, as in 'f32[H, _]'");
}

static fm_dtype tensor_dtype(fm_lowering *lowering, const fm_ast *name) {
  for (fm_dtype dtype = FM_BF16; fm_dtype_name(dtype); dtype++) {
    if (fm_is_named(name, fm_dtype_name(dtype))) return dtype;
  }
  FM_REJECT(lowering->source, name->at,
            "a tensor's dtype is one of bool, i8, u8, i16, i32, i64, f16, bf16 and f32");
}

static fm_item declare_tensor(fm_lowering *lowering, const fm_ast *statement, int index) {
  fm_declaration *declaration = &lowering->program->declarations[index];
  const fm_ast *dimensions = statement->left->right;
  declaration->dtype = (int32_t)tensor_dtype(lowering, statement->left->left);
  declaration->rank = dimensions->kind == FM_AST_TUPLE ? dimensions->items.count : 1;
  if (declaration->rank > FM_MAX_RANK) {
    FM_REJECT(lowering->source, dimensions->at, "a tensor has at most %d dimensions, not %d",
              FM_MAX_RANK, declaration->rank);
  }
  if (statement->right) {
    FM_REJECT(lowering->source, statement->right->at, "a tensor has no default; bind it at launch");
  }
  return (fm_item){FM_ITEM_TENSOR, statement->at, .declaration = index};
}

fm_item fm_declare(fm_lowering *lowering, const fm_ast *statement) {
  fm_program *program = lowering->program;
  int index = program->declaration_count++;
  fm_declaration *declaration = &program->declarations[index];
  const char *name = statement->name->text;
  declaration->name = fm_arena_string(&program->arena, name, strlen(name));
  if (!declaration->name) fm_source_out_of_memory(lowering->source);
  declaration->line = fm_source_line(lowering->source, statement->at);
  program->defaults[index] = FM_NO_NODE;
  fm_item item = statement->left->kind == FM_AST_INDEX
                     ? declare_tensor(lowering, statement, index)
                     : declare_parameter(lowering, statement, index);
  lowering->binding_words += 1 + 2 * declaration->rank;
  if (lowering->binding_words > FM_MAX_BINDING_WORDS) {
    FM_EXCEED(lowering->source, statement->at,
              "the declarations pass the limit of %d words; each takes one, and two more for each "
              "dimension",
              FM_MAX_BINDING_WORDS);
  }
  return item;
}

static int64_t lower_dimension(fm_lowering *lowering, const fm_ast *ast) {
  static const int64_t sizes[FM_INPUT_COUNT] = {[FM_INPUT_BATCH] = FM_DIM_B,
                                                [FM_INPUT_HEADS] = FM_DIM_H,
                                                [FM_INPUT_KV_HEADS] = FM_DIM_H_KV,
                                                [FM_INPUT_Q_LEN] = FM_DIM_Q_LEN,
                                                [FM_INPUT_KV_LEN] = FM_DIM_KV_LEN};
  if (fm_is_named(ast, "_")) return FM_DIM_ANY;
  fm_item item = fm_lower(lowering, ast);
  (void)fm_check_type(lowering, item, FM_TYPE_INT, "a dimension");
  const fm_node *node = &lowering->graph->nodes[item.node];
  if (node->op == FM_OP_INPUT) return sizes[node->index];
  if (!item.constant || node->value.i < 0) {
    FM_REJECT(lowering->source, ast->at,
              "a dimension is B, H, H_KV, Q_LEN, KV_LEN or a constant "
              "of 0 or more; write '_' for any other size");
  }
  return node->value.i;
}

void fm_declare_dimensions(fm_lowering *lowering, const fm_global *tensor) {
  fm_declaration *declaration = &lowering->program->declarations[tensor->item.declaration];
  const fm_ast *dimension = tensor->statement->left->right;
  if (dimension->kind == FM_AST_TUPLE) dimension = dimension->items.first;
  for (int axis = 0; dimension; dimension = dimension->next) {
    declaration->dims[axis++] = lower_dimension(lowering, dimension);
  }
}
