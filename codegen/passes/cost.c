/* Estimates the instructions and registers that a value takes on the GPU. */
#include <stdlib.h>

#include "codegen/passes/passes.h"

static fm_cost special(int instructions, int special_ops) {
  return (fm_cost){.instructions = instructions, .special_ops = special_ops};
}

static fm_cost int_division_cost(const fm_work *work, fm_id id) {
  const fm_node *node = &work->graph.nodes[id];
  const fm_node *divisor = &work->graph.nodes[node->operands[1]];
  bool wide = fm_work_is_wide(work, node->operands[0]) || fm_work_is_wide(work, node->operands[1]);
  if (divisor->op == FM_OP_CONSTANT) {
    return special((fm_is_power_of_two(divisor->value.i) ? 1 : 5) * (wide ? 3 : 1), 0);
  }
  return fm_divides_by_invariant(work, id) ? special(7, 0) : special(wide ? 80 : 25, 3);
}

/* Never so little that a kernel would hold a copy of the loop for each of a thread's scores. */
static fm_cost loop_cost(const fm_work *work, const fm_node *loop, bool precise) {
  enum { LEAST = 256, MOST = 1 << 12, USUAL_TERMS = 32 };
  const fm_node *count = &work->graph.nodes[loop->operands[1]];
  fm_id_list body = fm_graph_body(&work->graph, loop);
  int64_t each = 1;
  for (int i = 0; i < body.count; i++) {
    bool nested = fm_op_is_loop(work->graph.nodes[body.ids[i]].op);
    each += nested ? LEAST : fm_node_cost(work, body.ids[i], precise).instructions;
  }
  int64_t all = each * (count->op == FM_OP_CONSTANT ? count->value.i : USUAL_TERMS);
  return special(all < LEAST ? LEAST : all > MOST ? MOST : (int)all, 0);
}

fm_cost fm_node_cost(const fm_work *work, fm_id id, bool precise) {
  const fm_node *node = &work->graph.nodes[id];
  switch (node->op) {
    case FM_OP_LOAD:
    case FM_OP_LOOKUP:
      return (fm_cost){.instructions = 6, .loads = 1};
    case FM_OP_NEG:
    case FM_OP_ABS:
      return special(node->type == FM_TYPE_FLOAT ? 0 : 1, 0);
    case FM_OP_FLOOR_DIV:
    case FM_OP_MOD:
      return node->type == FM_TYPE_INT ? int_division_cost(work, id) : special(50, 4);
    case FM_OP_TO_INT:
      return special(1, work->graph.nodes[node->operands[0]].type == FM_TYPE_FLOAT ? 1 : 0);
    case FM_OP_FLOOR:
    case FM_OP_CEIL:
    case FM_OP_ROUND:
      return special(1, 1);
    case FM_OP_DIV:
    case FM_OP_SQRT:
    case FM_OP_RSQRT:
    case FM_OP_EXP:
    case FM_OP_EXP2:
      return special(precise ? 10 : 2, 1);
    case FM_OP_TANH:
      return precise ? special(22, 3) : special(1, 1);
    case FM_OP_SIGMOID:
      return special(precise ? 20 : 4, 2);
    case FM_OP_LOG:
    case FM_OP_LOG2:
    case FM_OP_LOG1P:
      return precise ? special(45, 4) : special(node->op == FM_OP_LOG1P ? 8 : 2, 1);
    case FM_OP_ERF:
      return special(26, 1);
    case FM_OP_POW:
    case FM_OP_SIN:
    case FM_OP_COS:
      return special(80, 8);
    case FM_OP_TO_FLOAT:
    case FM_OP_SIGN:
    case FM_OP_ADD:
    case FM_OP_SUB:
    case FM_OP_MUL:
    case FM_OP_MIN:
    case FM_OP_MAX:
    case FM_OP_LT:
    case FM_OP_LE:
    case FM_OP_EQ:
    case FM_OP_NOT:
    case FM_OP_AND:
    case FM_OP_OR:
    case FM_OP_XOR:
    case FM_OP_SHL:
    case FM_OP_SHR:
    case FM_OP_SELECT:
      return special(fm_work_is_wide(work, id) ? 2 : 1, 0);
    case FM_OP_SEARCH_LEFT:
    case FM_OP_SEARCH_RIGHT:
      return (fm_cost){.instructions = 130, .loads = 8};
    case FM_OP_BIT_LENGTH:
      return special(3, 1);
    case FM_OP_ATAN:
      return precise ? special(80, 8) : special(13, 1);
    case FM_OP_ATAN2:
      return precise ? special(80, 8) : special(24, 1);
    case FM_OP_SUM:
    case FM_OP_ANY:
      return loop_cost(work, node, precise);
    case FM_OP_SIZE:
    case FM_OP_COUNTER:
    case FM_OP_DETACH:
    case FM_OP_CONSTANT:
    case FM_OP_INPUT:
    case FM_OP_PARAMETER:
    case FM_OP_COUNT:
      break;
  }
  return (fm_cost){0};
}

int fm_fused_operand(const fm_work *work, const fm_split *split, const bool *exact, fm_id id) {
  const fm_node *node = &work->graph.nodes[id];
  if (node->type != FM_TYPE_FLOAT || exact[id]) return -1;
  if (node->op != FM_OP_ADD && node->op != FM_OP_SUB) return -1;
  int best = -1;
  int best_rank = -1;
  for (int i = 0; i < 2; i++) {
    fm_id operand = node->operands[i];
    const fm_node *product = &work->graph.nodes[operand];
    if (product->op != FM_OP_MUL || exact[operand] || fm_split_find(work, split, operand) >= 0) {
      continue;
    }
    /* Fuse the product that changes most often: the other may be shared. */
    int rank = 2 * (int)work->facts[operand].level;
    for (int j = 0; j < 2; j++) {
      const fm_node *cast = &work->graph.nodes[product->operands[j]];
      if (cast->op != FM_OP_TO_FLOAT) continue;
      const fm_node *step = &work->graph.nodes[cast->operands[0]];
      if (step->op == FM_OP_INPUT &&
          (step->index == FM_INPUT_KV_STEP || step->index == FM_INPUT_DISTANCE_STEP)) {
        rank |= 1;
      }
    }
    if (rank > best_rank) {
      best = i;
      best_rank = rank;
    }
  }
  return best;
}

typedef struct usage {
  fm_id last_user;
  bool per_element; /* not fixed for a thread's tile, and not a constant once unrolled */
  bool stepped;
  int uses;
} usage;

static void note_usage(const fm_work *work, const fm_split *split, usage *all, fm_id id) {
  const fm_node *node = &work->graph.nodes[id];
  fm_level level = work->facts[id].level;
  usage *own = &all[id];
  if (node->operand_count == 0 || fm_split_find(work, split, id) >= 0) {
    own->per_element = level > FM_LEVEL_ROW && level != FM_LEVEL_ELEMENT;
    own->stepped = node->op == FM_OP_INPUT &&
                   (node->index == FM_INPUT_KV_STEP || node->index == FM_INPUT_DISTANCE_STEP);
    return;
  }
  for (int i = 0; i < node->operand_count; i++) {
    usage *operand = &all[node->operands[i]];
    operand->last_user = id;
    operand->uses++;
    own->stepped = operand->stepped && node->operand_count == 1;
    own->per_element |= operand->per_element || (operand->stepped && node->operand_count > 1);
  }
  /* What missed its level's budget may be worked out again for each element. */
  own->per_element |= level <= FM_LEVEL_ROW;
}

static int registers_of(const fm_work *work, fm_id id) { return fm_work_is_wide(work, id) ? 2 : 1; }

static fm_cost add_up(const fm_work *work, const fm_split *split, const bool *live,
                      const bool *exact, usage *all, fm_math math) {
  fm_cost total = {0};
  int held = 0;
  for (fm_id id = 0; id < work->graph.count; id++) {
    if (!live[id] || !all[id].per_element) continue;
    const fm_node *node = &work->graph.nodes[id];
    held += registers_of(work, id);
    if (fm_split_find(work, split, id) >= 0) {
      total.instructions++;
    } else {
      fm_cost cost = fm_node_cost(work, id, exact[id] || math == FM_MATH_PRECISE);
      int fused = fm_fused_operand(work, split, exact, id);
      if (fused >= 0 && all[node->operands[fused]].uses == 1 &&
          all[node->operands[fused]].per_element) {
        cost.instructions--;
      }
      total.instructions += cost.instructions;
      total.special_ops += cost.special_ops;
      total.loads += cost.loads;
      int temporaries = cost.instructions >= 40 ? 10 : cost.instructions >= 6 ? 3 : 0;
      if (held + temporaries > total.registers) total.registers = held + temporaries;
    }
    for (int i = 0; i < node->operand_count; i++) {
      usage *operand = &all[node->operands[i]];
      if (!operand->per_element || operand->last_user != id) continue;
      held -= registers_of(work, node->operands[i]);
      operand->last_user = FM_NO_NODE;
    }
  }
  return total;
}

fm_cost fm_split_cost(fm_work *work, const fm_split *split, fm_math math) {
  bool *live = fm_split_live(work, split);
  bool *exact = fm_work_exact(work, split->roots, split->root_count);
  usage *all = fm_work_array(work, work->graph.count, sizeof *all);
  fm_cost total = {0};
  if (live && exact && all) {
    for (fm_id id = 0; id < work->graph.count; id++) {
      if (live[id]) note_usage(work, split, all, id);
    }
    total = add_up(work, split, live, exact, all, math);
  }
  free(all);
  free(exact);
  free(live);
  return total;
}
