#include "runtime/kernels/formulas.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/args/error.h"
#include "runtime/args/validate.h"
#include "runtime/kernels/select.h"

/* Formulas are evaluated during a launch. Only those with more nodes than this allocate. */
enum { STACK_VALUES = 1024 };

void fm_scope_inputs(const fm_scope *scope, fm_value *inputs) {
  memset(inputs, 0, FM_INPUT_COUNT * sizeof *inputs);
  inputs[FM_INPUT_B].i = scope->b;
  inputs[FM_INPUT_H].i = scope->h;
  inputs[FM_INPUT_BATCH].i = scope->batch;
  inputs[FM_INPUT_HEADS].i = scope->heads;
  inputs[FM_INPUT_KV_HEADS].i = scope->kv_heads;
  inputs[FM_INPUT_Q_LEN].i = scope->q_len;
  inputs[FM_INPUT_KV_LEN].i = scope->kv_len;
  inputs[FM_INPUT_HEAD_DIM].i = scope->head_dim;
  inputs[FM_INPUT_Q_OFFSET].i = scope->q_offset;
}

/* Other formulas' nodes come along, and those may name declarations that have no words yet. */
static void evaluate(const fm_mod *mod, fm_id root, int declaration, const fm_scope *scope,
                     fm_value *values) {
  const fm_graph *graph = &mod->formulas.graph;
  fm_value inputs[FM_INPUT_COUNT];
  fm_scope_inputs(scope, inputs);
  for (fm_id id = 0; id <= root; id++) {
    const fm_node *node = &graph->nodes[id];
    if (!fm_op_is_bound(node->op)) {
      fm_eval_nodes(graph, &id, 1, &(fm_environment){.inputs = inputs}, values);
      continue;
    }
    int word = mod->first_word[node->index] + (node->op == FM_OP_SIZE ? 1 + (int)node->value.i : 0);
    values[id].i = node->index < declaration ? scope->words[word].i : 0;
  }
}

static bool needs_unknown_length(const fm_node *node, const fm_scope *scope) {
  return (scope->q_len == FM_DIM_ANY && (node->uses >> FM_INPUT_Q_LEN & 1U)) ||
         (scope->kv_len == FM_DIM_ANY && (node->uses >> FM_INPUT_KV_LEN & 1U));
}

fm_status fm_mod_formula(const void *user, int declaration, int axis, const fm_scope *scope,
                         fm_word *word, fm_fault *fault) {
  const fm_mod *mod = user;
  int which = axis == FM_THE_DEFAULT ? declaration
                                     : mod->interface.count + declaration * FM_MAX_RANK + axis;
  fm_id root = mod->formulas.roots[which];
  const fm_node *node = &mod->formulas.graph.nodes[root];
  /* A word and a value lay out ints and floats alike. */
  if (node->op == FM_OP_CONSTANT || needs_unknown_length(node, scope)) {
    word->i = node->op == FM_OP_CONSTANT ? node->value.i : FM_DIM_ANY;
    return FM_OK;
  }
  fm_value on_stack[STACK_VALUES];
  fm_value *values = root < STACK_VALUES ? on_stack : malloc(((size_t)root + 1) * sizeof *values);
  if (!values) return FM_FAIL_MEMORY(fault);
  evaluate(mod, root, declaration, scope, values);
  word->i = values[root].i;
  if (values != on_stack) free(values);
  return FM_OK;
}

static fm_status find_sizes(const fm_mod *mod, const fm_call *call, size_t index, int64_t *sizes,
                            fm_fault *fault) {
  FM_REQUIRE(fault, mod);
  FM_REQUIRE(fault, sizes);
  if (index >= (size_t)mod->interface.count) {
    return FM_FAIL(fault, FM_ERROR_ARGUMENT, "the mod has no declaration %zu", index);
  }
  fm_checked checked;
  FM_TRY(fm_validate_shape(call, &checked.storage, &checked.job, fault));
  fm_needs needs = {.parameters_optional = true, .tensors_optional = true};
  FM_TRY(fm_bind_call(&mod->interface, needs, &checked.job, &checked.arguments, fault));
  for (int axis = 0; axis < mod->interface.declarations[index].rank; axis++) {
    FM_TRY(fm_expected_size(&mod->interface, (int)index, axis, &checked.job, &checked.arguments,
                            &sizes[axis], fault));
  }
  return FM_OK;
}

fm_status fm_mod_tensor_sizes(const fm_mod *mod, const fm_call *call, size_t index,
                              int64_t *sizes) {
  fm_fault fault;
  return fm_finish(find_sizes(mod, call, index, sizes, &fault), &fault);
}
