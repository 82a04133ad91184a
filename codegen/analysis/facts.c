/* Works out each node's dependence as the graph grows, and which nodes are live or exact. */
#include "codegen/analysis/facts.h"

#include <stdlib.h>

static fm_level input_level(int input) {
  switch (input) {
    case FM_INPUT_SCORE:
    case FM_INPUT_DOT:
      return FM_LEVEL_SCORE;
    case FM_INPUT_Q:
      return FM_LEVEL_ROW;
    case FM_INPUT_KV:
      return FM_LEVEL_COLUMN;
    case FM_INPUT_DISTANCE:
      return FM_LEVEL_DIAGONAL;
    default:
      return input > FM_INPUT_DISTANCE ? FM_LEVEL_ELEMENT : FM_LEVEL_HEAD;
  }
}

static fm_level join_levels(fm_level a, fm_level b) {
  if (a == b || b == FM_LEVEL_HEAD) return a;
  if (a == FM_LEVEL_HEAD) return b;
  return a == FM_LEVEL_SCORE || b == FM_LEVEL_SCORE ? FM_LEVEL_SCORE : FM_LEVEL_ELEMENT;
}

static fm_facts derive_facts(const fm_work *work, const fm_node *node) {
  fm_facts facts = {.range = fm_range_of(work, node)};
  facts.uses = node->uses & (FM_USES_BATCH | FM_USES_HEAD | FM_USES_TENSOR);
  if (node->op == FM_OP_INPUT) facts.level = input_level(node->index);
  for (int i = 0; i < node->operand_count; i++) {
    facts.level = join_levels(facts.level, work->facts[node->operands[i]].level);
  }
  return facts;
}

fm_node fm_work_node(const fm_work *work, fm_id id) {
  if (id == FM_NO_NODE) return (fm_node){.op = FM_OP_COUNT};
  return work->graph.nodes[id];
}

fm_facts fm_work_facts(fm_work *work, fm_id id) {
  if (id == FM_NO_NODE) return (fm_facts){0};
  if (id >= work->fact_capacity) {
    fm_facts *grown = realloc(work->facts, (size_t)work->graph.capacity * sizeof *grown);
    if (!grown) {
      work->graph.status = FM_ERROR_MEMORY;
      return (fm_facts){0};
    }
    work->facts = grown;
    work->fact_capacity = work->graph.capacity;
  }
  for (; work->fact_count <= id; work->fact_count++) {
    work->facts[work->fact_count] = derive_facts(work, &work->graph.nodes[work->fact_count]);
  }
  return work->facts[id];
}

void *fm_work_array(fm_work *work, int count, size_t element_size) {
  if (work->graph.status != FM_OK) return NULL;
  void *array = calloc((size_t)count + 1, element_size);
  if (!array) work->graph.status = FM_ERROR_MEMORY;
  return array;
}

bool *fm_work_live(fm_work *work, const fm_id *roots, int root_count) {
  fm_work_facts(work, work->graph.count - 1);
  bool *live = fm_work_array(work, work->graph.count, sizeof *live);
  if (!live) return NULL;
  for (int i = 0; i < root_count; i++) {
    if (roots[i] != FM_NO_NODE) live[roots[i]] = true;
  }
  fm_graph_mark_operands(&work->graph, live);
  return live;
}

/* Whether the last bit of an operand can change the result by more than a last bit. */
static bool decides(fm_op op) {
  switch (op) {
    case FM_OP_TO_INT:
    case FM_OP_SIGN:
    case FM_OP_FLOOR_DIV:
    case FM_OP_MOD:
    case FM_OP_LT:
    case FM_OP_LE:
    case FM_OP_EQ:
    case FM_OP_FLOOR:
    case FM_OP_CEIL:
    case FM_OP_ROUND:
    case FM_OP_SEARCH_LEFT:
    case FM_OP_SEARCH_RIGHT:
      return true;
    case FM_OP_CONSTANT:
    case FM_OP_INPUT:
    case FM_OP_PARAMETER:
    case FM_OP_LOAD:
    case FM_OP_TO_FLOAT:
    case FM_OP_NEG:
    case FM_OP_ABS:
    case FM_OP_ADD:
    case FM_OP_SUB:
    case FM_OP_MUL:
    case FM_OP_MIN:
    case FM_OP_MAX:
    case FM_OP_NOT:
    case FM_OP_AND:
    case FM_OP_OR:
    case FM_OP_XOR:
    case FM_OP_SHL:
    case FM_OP_SHR:
    case FM_OP_DIV:
    case FM_OP_POW:
    case FM_OP_EXP:
    case FM_OP_EXP2:
    case FM_OP_LOG:
    case FM_OP_LOG2:
    case FM_OP_LOG1P:
    case FM_OP_SQRT:
    case FM_OP_RSQRT:
    case FM_OP_TANH:
    case FM_OP_SIGMOID:
    case FM_OP_SIN:
    case FM_OP_COS:
    case FM_OP_ERF:
    case FM_OP_SELECT:
    case FM_OP_SIZE:
    case FM_OP_LOOKUP:
    case FM_OP_BIT_LENGTH:
    case FM_OP_ATAN:
    case FM_OP_ATAN2:
    case FM_OP_DETACH:
    case FM_OP_COUNTER:
    case FM_OP_SUM:
    case FM_OP_ANY:
    case FM_OP_COUNT:
      break;
  }
  return false;
}

bool *fm_work_exact(fm_work *work, const fm_id *roots, int root_count) {
  bool *exact = fm_work_live(work, roots, root_count);
  if (!exact) return NULL;
  for (fm_id id = 0; id < work->graph.count; id++) {
    exact[id] = exact[id] && decides(work->graph.nodes[id].op);
  }
  fm_graph_mark_operands(&work->graph, exact);
  for (fm_id id = 0; id < work->graph.count; id++) {
    if (work->facts[id].level == FM_LEVEL_SCORE) exact[id] = false;
  }
  return exact;
}

fm_id fm_work_copy(fm_work *work, fm_node node, const fm_id *map) {
  for (int i = 0; i < node.operand_count; i++) node.operands[i] = map[node.operands[i]];
  return fm_graph_add(&work->graph, node);
}

void fm_work_free(fm_work *work) {
  fm_graph_free(&work->graph);
  free(work->facts);
}
