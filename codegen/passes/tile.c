/* Derives the tile test from the mask: intervals start at the tile's box, or at summaries where
 * intervals would do poorly, and flow up to the root. */
#include <stdlib.h>

#include "codegen/analysis/interval.h"
#include "codegen/passes/passes.h"

/* Past this many added nodes the test settles for static ranges, so that it stays quick. */
#define NODE_BUDGET 20000

/* Whether intervals give the true bounds of the operation when this operand alone varies. */
static bool is_followed_exactly(const fm_node *node, int operand) {
  switch (node->op) {
    case FM_OP_TO_INT:
    case FM_OP_TO_FLOAT:
    case FM_OP_NEG:
    case FM_OP_ABS:
    case FM_OP_SIGN:
    case FM_OP_ADD:
    case FM_OP_SUB:
    case FM_OP_MUL:
    case FM_OP_MIN:
    case FM_OP_MAX:
    case FM_OP_LT:
    case FM_OP_LE:
    case FM_OP_NOT:
    case FM_OP_FLOOR:
    case FM_OP_CEIL:
    case FM_OP_ROUND:
    case FM_OP_BIT_LENGTH:
      return true;
    case FM_OP_AND:
    case FM_OP_OR:
      return node->type == FM_TYPE_BOOL;
    case FM_OP_FLOOR_DIV:
    case FM_OP_MOD:
    case FM_OP_SHR:
      return node->type == FM_TYPE_INT && operand == 0;
    case FM_OP_DIV:
      return operand == 0;
    default:
      return false;
  }
}

/* Sets loose[id] where intervals may overstate a value of one index. */
static void mark_loose(const fm_work *work, fm_id mask, bool *loose) {
  for (fm_id id = 0; id <= mask; id++) {
    const fm_node *node = &work->graph.nodes[id];
    int varying = 0;
    for (int i = 0; i < node->operand_count; i++) {
      fm_id operand = node->operands[i];
      if (work->facts[operand].level == FM_LEVEL_HEAD) continue;
      if (++varying > 1 || loose[operand] || !is_followed_exactly(node, i)) loose[id] = true;
    }
  }
}

static bool is_summary(const fm_work *work, fm_id id) {
  for (fm_side side = FM_SIDE_ROW; side < FM_SIDE_COUNT; side++) {
    for (int slot = 0; slot < work->summary_counts[side]; slot++) {
      if (work->summaries[side][slot] == id) return true;
    }
  }
  return false;
}

/* Walks down from the root, so that the largest values of one index are met first. */
static void choose_summaries(fm_work *work, fm_id mask) {
  bool *needed = fm_work_live(work, NULL, 0);
  bool *loose = fm_work_array(work, mask + 1, sizeof *loose);
  if (needed && loose) {
    mark_loose(work, mask, loose);
    needed[mask] = true;
    for (fm_id id = mask; id >= 0; id--) {
      if (!needed[id]) continue;
      fm_level level = work->facts[id].level;
      fm_side side = level == FM_LEVEL_ROW ? FM_SIDE_ROW : FM_SIDE_COLUMN;
      if (is_summary(work, id)) continue;
      if (loose[id] && !work->graph.nodes[id].counters &&
          (level == FM_LEVEL_ROW || level == FM_LEVEL_COLUMN) &&
          work->summary_counts[side] < FM_MAX_SUMMARIES) {
        work->summaries[side][work->summary_counts[side]++] = id;
        continue;
      }
      const fm_node *node = &work->graph.nodes[id];
      for (int i = 0; i < node->operand_count; i++) needed[node->operands[i]] = true;
    }
  }
  free(loose);
  free(needed);
}

static bool find_summary(fm_work *work, fm_id id, fm_interval *interval) {
  fm_type type = fm_work_node(work, id).type;
  for (fm_side side = FM_SIDE_ROW; side < FM_SIDE_COUNT; side++) {
    for (int slot = 0; slot < work->summary_counts[side]; slot++) {
      if (work->summaries[side][slot] != id) continue;
      fm_id low = fm_graph_input(&work->graph, fm_summary_input(side, slot, false), type);
      fm_id high = fm_graph_input(&work->graph, fm_summary_input(side, slot, true), type);
      *interval = fm_interval_between(work, low, high);
      return true;
    }
  }
  return false;
}

static fm_interval input_interval(fm_work *work, fm_id id) {
  fm_id q_first = fm_index(work, FM_INPUT_Q_FIRST);
  fm_id q_last = fm_index(work, FM_INPUT_Q_LAST);
  fm_id kv_first = fm_index(work, FM_INPUT_KV_FIRST);
  fm_id kv_last = fm_index(work, FM_INPUT_KV_LAST);
  switch (fm_work_node(work, id).index) {
    case FM_INPUT_Q:
      return fm_interval_between(work, q_first, q_last);
    case FM_INPUT_KV:
      return fm_interval_between(work, kv_first, kv_last);
    case FM_INPUT_DISTANCE: {
      fm_id low = fm_op2(work, FM_OP_SUB, kv_first, q_last);
      return fm_interval_between(work, low, fm_op2(work, FM_OP_SUB, kv_last, q_first));
    }
    case FM_INPUT_SCORE: {
      fm_id reach = fm_graph_input(&work->graph, FM_INPUT_REACH, FM_TYPE_FLOAT);
      return fm_interval_between(work, fm_op1(work, FM_OP_NEG, reach), reach);
    }
    default:
      return fm_interval_point(work, id);
  }
}

/* The host knows nothing of a tensor, and gains nothing by a loop over one. */
static bool needs_tensor(const fm_node *node) {
  if (fm_op_is_loop(node->op)) return node->uses & (FM_USES_TENSOR | FM_USES_SIZE);
  return fm_op_is_bound(node->op) && node->op != FM_OP_PARAMETER;
}

/* In a box of a grid, a token's remainder is one of its digits, and so rises from corner to corner.
 */
static fm_interval in_grid_box(fm_work *work, fm_id id, const fm_interval *intervals) {
  fm_interval loose = fm_interval_of(work, id, intervals);
  fm_node node = fm_work_node(work, id);
  fm_level level = work->facts[id].level;
  if (node.op != FM_OP_MOD || node.type != FM_TYPE_INT || !intervals[node.operands[1]].point ||
      (level != FM_LEVEL_ROW && level != FM_LEVEL_COLUMN)) {
    return loose;
  }
  fm_interval of = intervals[node.operands[0]];
  fm_id by = intervals[node.operands[1]].low;
  fm_id low = fm_op2(work, FM_OP_MOD, of.low, by), high = fm_op2(work, FM_OP_MOD, of.high, by);
  fm_id rises = fm_op2(work, FM_OP_LE, low, high);
  low = fm_graph_select(&work->graph, rises, low, loose.low);
  return fm_interval_between(work, low, fm_graph_select(&work->graph, rises, high, loose.high));
}

typedef fm_interval interval_rule(fm_work *work, fm_id id, const fm_interval *intervals);

static fm_tile_test derive(fm_work *work, fm_id mask, bool on_host, interval_rule *rule) {
  bool *live = fm_work_live(work, &mask, 1);
  fm_interval *intervals = fm_work_array(work, mask + 1, sizeof *intervals);
  fm_tile_test test = {FM_NO_NODE, FM_NO_NODE};
  if (live && intervals) {
    int limit = work->graph.count + NODE_BUDGET;
    for (fm_id id = 0; id <= mask; id++) {
      if (!live[id] || (!on_host && find_summary(work, id, &intervals[id]))) continue;
      fm_op op = work->graph.nodes[id].op;
      if (op == FM_OP_INPUT) {
        intervals[id] = input_interval(work, id);
      } else if ((on_host && needs_tensor(&work->graph.nodes[id])) || work->graph.count > limit) {
        intervals[id] = fm_interval_static(work, id);
      } else {
        intervals[id] = rule(work, id, intervals);
      }
    }
    test = (fm_tile_test){intervals[mask].low, intervals[mask].high};
  }
  free(intervals);
  free(live);
  return test;
}

fm_tile_test fm_derive_tile_test(fm_work *work, fm_id mask) {
  choose_summaries(work, mask);
  return derive(work, mask, false, fm_interval_of);
}

fm_id fm_derive_score_test(fm_work *work, fm_id score) {
  fm_id limit = fm_graph_input(&work->graph, FM_INPUT_LIMIT, FM_TYPE_FLOAT);
  return fm_derive_tile_test(work, fm_op2(work, FM_OP_LT, score, limit)).keeps_all;
}

fm_tile_test fm_derive_host_tile_test(fm_work *work, fm_id mask) {
  return derive(work, mask, true, fm_interval_of);
}

fm_tile_test fm_derive_grid_test(fm_work *work, fm_id mask) {
  return derive(work, mask, true, in_grid_box);
}
