/* Copies a program, with some of its nodes replaced. */
#include "codegen/order/rewrite.h"

#include <stdlib.h>
#include <string.h>

#include "codegen/analysis/facts.h"

typedef struct rewriter {
  fm_work source; /* borrows the program's graph, for the facts of its nodes */
  const fm_node *nodes;
  fm_graph *graph;
  fm_id *map;      /* by node of the source */
  bool *is_global; /* likewise */
} rewriter;

static fm_level level_of(const rewriter *self, fm_id id) { return self->source.facts[id].level; }

static bool is_of_one_token(const rewriter *self, fm_id id) {
  return level_of(self, id) == FM_LEVEL_ROW || level_of(self, id) == FM_LEVEL_COLUMN;
}

/* A global token is picked out by one side of an `or`, through a tensor or a remainder. A plain
 * comparison, as in kv < 16, picks tokens that are together already. */
static void find_globals(rewriter *self, fm_id mask) {
  bool *scatters = fm_work_array(&self->source, mask + 1, sizeof *scatters);
  bool *reached = fm_work_array(&self->source, mask + 1, sizeof *reached);
  for (fm_id id = 0; reached && id <= mask; id++) {
    const fm_node *node = &self->nodes[id];
    scatters[id] = is_of_one_token(self, id) &&
                   (node->op == FM_OP_LOAD || node->op == FM_OP_MOD || node->op == FM_OP_ANY);
    for (int i = 0; i < node->operand_count; i++) scatters[id] |= scatters[node->operands[i]];
  }
  if (reached) reached[mask] = true;
  for (fm_id id = mask; reached && id >= 0; id--) {
    const fm_node *node = &self->nodes[id];
    bool joins = node->op == FM_OP_OR || node->op == FM_OP_AND;
    if (!reached[id] || !joins || level_of(self, id) != FM_LEVEL_ELEMENT) continue;
    for (int i = 0; i < 2; i++) {
      fm_id term = node->operands[i];
      reached[term] = true;
      self->is_global[term] |= node->op == FM_OP_OR && is_of_one_token(self, term) &&
                               scatters[term] && !(self->nodes[term].uses & FM_USES_HEAD);
    }
  }
  free(reached);
  free(scatters);
}

static bool is_zero(const fm_node *node) {
  return node->op == FM_OP_CONSTANT && node->type == FM_TYPE_INT && !node->value.i;
}

/* (a - b) % n == 0 is a % n == b % n, which the bounds of each side over a tile can decide. */
static fm_id split_congruence(const rewriter *self, const fm_node *node) {
  if (node->op != FM_OP_EQ || !is_zero(&self->nodes[node->operands[1]])) return FM_NO_NODE;
  const fm_node *remainder = &self->nodes[node->operands[0]];
  if (remainder->op != FM_OP_MOD && remainder->op != FM_OP_AND) return FM_NO_NODE;
  fm_id difference = remainder->operands[0], by = remainder->operands[1];
  if (remainder->op == FM_OP_MOD && self->nodes[difference].op == FM_OP_ABS &&
      !self->source.facts[difference].range.wraps) {
    difference = self->nodes[difference].operands[0];
  }
  const fm_node *divisor = &self->nodes[by], *sides = &self->nodes[difference];
  bool is_modulus = remainder->op == FM_OP_MOD
                        ? level_of(self, by) == FM_LEVEL_HEAD
                        : divisor->op == FM_OP_CONSTANT && divisor->value.i < INT64_MAX &&
                              fm_is_power_of_two(divisor->value.i + 1);
  if (!is_modulus || sides->op != FM_OP_SUB || self->source.facts[difference].range.wraps ||
      !is_of_one_token(self, sides->operands[0]) || !is_of_one_token(self, sides->operands[1])) {
    return FM_NO_NODE;
  }
  fm_id classes[2];
  for (int i = 0; i < 2; i++) {
    classes[i] =
        fm_graph_binary(self->graph, remainder->op, self->map[sides->operands[i]], self->map[by]);
  }
  return fm_graph_binary(self->graph, FM_OP_EQ, classes[0], classes[1]);
}

/* a - a // n * n is a % n, unless n is zero. */
static fm_id join_remainder(const rewriter *self, const fm_node *node) {
  if (node->op != FM_OP_SUB || node->type != FM_TYPE_INT) return FM_NO_NODE;
  const fm_node *product = &self->nodes[node->operands[1]];
  for (int i = 0; product->op == FM_OP_MUL && i < 2; i++) {
    const fm_node *quotient = &self->nodes[product->operands[i]];
    if (quotient->op == FM_OP_FLOOR_DIV && quotient->operands[0] == node->operands[0] &&
        quotient->operands[1] == product->operands[1 - i]) {
      return fm_graph_binary(self->graph, FM_OP_MOD, self->map[node->operands[0]],
                             self->map[quotient->operands[1]]);
    }
  }
  return FM_NO_NODE;
}

/* `positions` stand for q and kv. */
static void copy_nodes(rewriter *self, const fm_id *positions, bool is_exact) {
  for (fm_id id = 0; id < self->source.graph.count; id++) {
    fm_node node = self->nodes[id];
    fm_id copy = split_congruence(self, &node);
    if (!is_exact && copy == FM_NO_NODE) copy = join_remainder(self, &node);
    if (!is_exact && self->is_global[id]) copy = fm_graph_bool(self->graph, false);
    if (positions && node.op == FM_OP_INPUT) {
      if (node.index == FM_INPUT_Q) copy = positions[FM_ORDER_QUERIES];
      if (node.index == FM_INPUT_KV) copy = positions[FM_ORDER_KEYS];
    }
    for (int i = 0; i < node.operand_count; i++) node.operands[i] = self->map[node.operands[i]];
    self->map[id] = copy == FM_NO_NODE ? fm_graph_add(self->graph, node) : copy;
  }
}

/* Leaves a plain copy of each node in the map. */
static bool begin(const fm_program *program, fm_rewritten *made, rewriter *self) {
  *made = (fm_rewritten){
      {.no_softmax = program->no_softmax, .declaration_count = program->declaration_count},
      {FM_NO_NODE, FM_NO_NODE}};
  *self = (rewriter){.source = {.program = program, .graph = program->graph},
                     .nodes = program->graph.nodes,
                     .graph = &made->program.graph};
  int count = program->graph.count;
  fm_work_facts(&self->source, count - 1);
  self->map = fm_work_array(&self->source, count, sizeof(fm_id));
  self->is_global = fm_work_array(&self->source, count, sizeof(bool));
  fm_declaration *declarations = made->program.declarations = fm_work_array(
      &self->source, program->declaration_count + FM_ORDER_SIDES, sizeof *declarations);
  if (!declarations) return false;
  for (int i = 0; i < program->declaration_count; i++) declarations[i] = program->declarations[i];
  if (program->mask != FM_NO_NODE) find_globals(self, program->mask);
  copy_nodes(self, NULL, true);
  for (fm_id id = 0; id < count; id++) {
    if (!self->is_global[id]) continue;
    fm_id *all = &made->globals[level_of(self, id) == FM_LEVEL_COLUMN];
    *all = *all == FM_NO_NODE ? self->map[id]
                              : fm_graph_binary(self->graph, FM_OP_OR, *all, self->map[id]);
  }
  return self->graph->status == FM_OK;
}

static fm_id copy_of(const rewriter *self, fm_id root) {
  return root == FM_NO_NODE || self->graph->status != FM_OK ? FM_NO_NODE : self->map[root];
}

static void finish(rewriter *self, fm_rewritten *made) {
  const fm_program *program = self->source.program;
  if (self->source.graph.status != FM_OK) self->graph->status = self->source.graph.status;
  made->program.score = copy_of(self, program->score);
  made->program.mask = copy_of(self, program->mask);
  made->program.sink = copy_of(self, program->sink);
  free(self->is_global);
  free(self->map);
  free(self->source.facts);
}

/* The clamp changes no token. It tells the optimiser that positions still fit in 32 bits. */
static fm_id add_table(fm_program *program, fm_id slice, int input) {
  fm_graph *graph = &program->graph;
  int index = program->declaration_count++;
  program->declarations[index] = (fm_declaration){input == FM_INPUT_Q ? "query order" : "key order",
                                                  FM_I32, 2, .dims = {FM_DIM_ANY, FM_DIM_ANY}};
  fm_id slot = fm_graph_input(graph, input, FM_TYPE_INT);
  fm_id token =
      fm_graph_add(graph, (fm_node){FM_OP_LOAD, FM_TYPE_INT, index, 2, .operands = {slice, slot}});
  token = fm_graph_binary(graph, FM_OP_MAX, token, fm_graph_int(graph, 0));
  return fm_graph_binary(graph, FM_OP_MIN, token, fm_graph_int(graph, FM_MAX_LENGTH));
}

void fm_rewrite_over_slots(const fm_program *program, fm_rewritten *rewritten) {
  rewriter self;
  if (begin(program, rewritten, &self)) {
    unsigned uses = 0;
    for (int side = 0; side < FM_ORDER_SIDES; side++) {
      fm_id global = rewritten->globals[side];
      if (global != FM_NO_NODE) uses |= self.graph->nodes[global].uses;
    }
    fm_id slice = uses & FM_USES_BATCH ? fm_graph_input(self.graph, FM_INPUT_B, FM_TYPE_INT)
                                       : fm_graph_int(self.graph, 0);
    fm_id positions[FM_ORDER_SIDES];
    positions[FM_ORDER_QUERIES] = add_table(&rewritten->program, slice, FM_INPUT_Q);
    positions[FM_ORDER_KEYS] = add_table(&rewritten->program, slice, FM_INPUT_KV);
    copy_nodes(&self, positions, true);
  }
  finish(&self, rewritten);
}

void fm_rewrite_without_globals(const fm_program *program, fm_rewritten *rewritten) {
  rewriter self;
  if (begin(program, rewritten, &self)) copy_nodes(&self, NULL, false);
  finish(&self, rewritten);
}

void fm_rewritten_free(fm_rewritten *rewritten) {
  fm_graph_free(&rewritten->program.graph);
  free(rewritten->program.declarations);
}
