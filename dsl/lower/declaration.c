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

/* The host works out defaults and dimensions, once for a whole call. */
static void check_formula(fm_lowering *lowering, fm_item item, unsigned allowed, const char *role) {
  static const struct {
    unsigned uses;
    const char *refusal;
  } reasons[] = {
      {FM_USES_TENSOR | FM_USES_SIZE, "cannot read a tensor; read it in a 'def'"},
      {1U << FM_INPUT_Q_OFFSET, "cannot use Q_OFFSET, which may differ between sequences"},
      {FM_USES_LOOP, "cannot hold a long reduction, or one whose bounds are not constants"}};
  for (size_t i = 0; i < sizeof reasons / sizeof *reasons; i++) {
    if (lowering->graph->nodes[item.node].uses & reasons[i].uses & ~allowed) {
      FM_REJECT(lowering->source, item.at, "%s %s", role, reasons[i].refusal);
    }
  }
}

static fm_id lower_default(fm_lowering *lowering, const fm_ast *ast, fm_type type) {
  fm_item item = fm_lower(lowering, ast);
  (void)fm_check_scalar(lowering, item);
  if (item.type > type) (void)fm_check_type(lowering, item, type, "this default");
  item = fm_convert(lowering, item, type);
  check_formula(lowering, item, 0, "a default");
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
  for (fm_dtype dtype = FM_BF16; dtype <= FM_I64; dtype++) {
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
  for (int axis = 0; axis < declaration->rank; axis++) declaration->dims[axis] = FM_DIM_ANY;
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
  for (int axis = 0; axis < FM_MAX_RANK; axis++) program->dimensions[index][axis] = FM_NO_NODE;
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

/* So that a call's bindings can be checked in one pass. */
static void check_order(fm_lowering *lowering, fm_item formula, int declaration) {
  const fm_graph *graph = lowering->graph;
  if (!lowering->scratch) lowering->scratch = FM_SOURCE_NEW(lowering->source, bool, FM_MAX_NODES);
  bool *used = memset(lowering->scratch, 0, (size_t)graph->count * sizeof *used);
  used[formula.node] = true;
  fm_graph_mark_operands(graph, used);
  for (fm_id id = 0; id <= formula.node; id++) {
    const fm_node *node = &graph->nodes[id];
    if (!used[id] || !fm_op_is_bound(node->op) || node->index < declaration) continue;
    FM_REJECT(lowering->source, formula.at,
              "a dimension can use '%s' only if that is declared earlier",
              lowering->program->declarations[node->index].name);
  }
}

static int64_t lower_dimension(fm_lowering *lowering, const fm_ast *ast, int declaration,
                               int axis) {
  static const int64_t sizes[FM_INPUT_COUNT] = {[FM_INPUT_BATCH] = FM_DIM_B,
                                                [FM_INPUT_HEADS] = FM_DIM_H,
                                                [FM_INPUT_KV_HEADS] = FM_DIM_H_KV,
                                                [FM_INPUT_Q_LEN] = FM_DIM_Q_LEN,
                                                [FM_INPUT_KV_LEN] = FM_DIM_KV_LEN};
  if (fm_is_named(ast, "_")) return FM_DIM_ANY;
  fm_item item = fm_lower(lowering, ast);
  (void)fm_check_type(lowering, item, FM_TYPE_INT, "a dimension");
  const fm_node *node = &lowering->graph->nodes[item.node];
  if (node->op == FM_OP_INPUT && sizes[node->index]) return sizes[node->index];
  if (node->op == FM_OP_CONSTANT) {
    if (node->value.i >= 0) return node->value.i;
    FM_REJECT(lowering->source, ast->at, "a dimension cannot be negative; write '_' for any size");
  }
  check_formula(lowering, item, FM_USES_SIZE, "a dimension");
  fm_item zero = fm_int_constant(lowering, 0, ast->at);
  check_order(lowering, item, declaration);
  lowering->program->dimensions[declaration][axis] =
      fm_promoted_binary(lowering, FM_OP_MAX, FM_TYPE_INT, item, zero).node;
  return FM_DIM_COMPUTED;
}

void fm_declare_dimensions(fm_lowering *lowering, const fm_global *tensor) {
  fm_declaration *declaration = &lowering->program->declarations[tensor->item.declaration];
  const fm_ast *dimension = tensor->statement->left->right;
  if (dimension->kind == FM_AST_TUPLE) dimension = dimension->items.first;

  for (int axis = 0; dimension; dimension = dimension->next, axis++) {
    declaration->dims[axis] = lower_dimension(lowering, dimension, tensor->item.declaration, axis);
  }
}
