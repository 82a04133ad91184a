/* Chooses which values to work out once for a head, a row, a column or a diagonal. Each level has a
 * budget, which goes to the dearest values; the rest are worked out again where they are used. */
#include <stdlib.h>

#include "codegen/passes/passes.h"

enum {
  HEAD_WORDS = FM_MAX_HOISTED,
  ROW_WORDS = 6,
  MASK_COLUMN_WORDS = 4,
  STAGED_WORDS = 4,
  STAGING_COST = 5, /* anything cheaper is not worth a load from shared memory */
  DIVISOR_WORDS = 3,
  DIVISOR_COST = 100,
  MAX_COST = 1 << 20
};

int fm_split_find(const fm_work *work, const fm_split *split, fm_id id) {
  fm_level level = work->facts[id].level;
  if (!split || level >= FM_LEVEL_ELEMENT) return -1;
  for (int i = 0; i < split->at[level].count; i++) {
    if (split->at[level].ids[i] == id) return i;
  }
  return -1;
}

bool *fm_split_live(fm_work *work, const fm_split *split) {
  bool *live = fm_work_live(work, NULL, 0);
  if (!live) return NULL;
  for (int i = 0; i < split->root_count; i++) live[split->roots[i]] = true;
  for (fm_id id = work->graph.count - 1; id >= 0; id--) {
    if (!live[id] || fm_split_find(work, split, id) >= 0) continue;
    const fm_node *node = &work->graph.nodes[id];
    for (int i = 0; i < node->operand_count; i++) live[node->operands[i]] = true;
  }
  return live;
}

bool fm_divides_by_invariant(const fm_work *work, fm_id id) {
  const fm_node *node = &work->graph.nodes[id];
  if (node->type != FM_TYPE_INT || (node->op != FM_OP_FLOOR_DIV && node->op != FM_OP_MOD)) {
    return false;
  }
  const fm_facts *dividend = &work->facts[node->operands[0]];
  const fm_facts *divisor = &work->facts[node->operands[1]];
  return dividend->level != FM_LEVEL_HEAD && divisor->level == FM_LEVEL_HEAD &&
         work->graph.nodes[node->operands[1]].op != FM_OP_CONSTANT &&
         fm_range_within(dividend->range, -INT32_MAX, INT32_MAX) &&
         fm_range_is_narrow(divisor->range);
}

typedef struct candidate {
  int cost;     /* of the node and all of its own level beneath it */
  bool maximal; /* something of another level uses it */
  bool divides;
  bool linear; /* in its index, but for abs: steps.c makes it cheaper than it looks */
} candidate;

static bool keeps_linear(fm_op op) {
  return op == FM_OP_ADD || op == FM_OP_SUB || op == FM_OP_MUL || op == FM_OP_NEG ||
         op == FM_OP_ABS || op == FM_OP_TO_FLOAT;
}

/* Takes over `live`. The caller frees the result. */
static candidate *list_candidates(fm_work *work, const fm_split *split, bool *live) {
  candidate *all = live ? fm_work_array(work, work->graph.count, sizeof *all) : NULL;
  for (fm_id id = 0; all && id < work->graph.count; id++) {
    if (!live[id]) continue;
    const fm_node *node = &work->graph.nodes[id];
    int cost = fm_node_cost(work, id, false).instructions;
    int varying = 0;
    all[id].linear = node->op == FM_OP_INPUT || keeps_linear(node->op);
    for (int i = 0; i < node->operand_count; i++) {
      candidate *operand = &all[node->operands[i]];
      if (work->facts[node->operands[i]].level == work->facts[id].level) {
        cost += operand->cost;
        if (!operand->linear || ++varying > 1) all[id].linear = false;
      } else {
        operand->maximal = true;
      }
    }
    all[id].cost = cost < MAX_COST ? cost : MAX_COST;
    if (fm_divides_by_invariant(work, id)) all[node->operands[1]].divides = true;
  }
  for (int i = 0; all && i < split->root_count; i++) all[split->roots[i]].maximal = true;
  free(live);
  return all;
}

/* Hoists the dearest values of the levels from `first` to `last` that fit. Frees `all`. */
static void choose(fm_work *work, fm_split *split, candidate *all, fm_level first, fm_level last,
                   int words, int least_cost) {
  while (all) {
    fm_id best = FM_NO_NODE;
    int best_cost = least_cost - 1;
    int best_words = 0;
    for (fm_id id = 0; id < work->graph.count; id++) {
      fm_level level = work->facts[id].level;
      if (!all[id].maximal || level < first || level > last) continue;
      if (work->graph.nodes[id].counters) continue;
      int cost = all[id].cost + (all[id].divides ? DIVISOR_COST : 0);
      int size = (fm_work_is_wide(work, id) ? 2 : 1) + (all[id].divides ? DIVISOR_WORDS : 0);
      if (cost <= best_cost || size > words) continue;
      best = id;
      best_cost = cost;
      best_words = size;
    }
    if (best == FM_NO_NODE) break;
    fm_hoisted *hoisted = &split->at[work->facts[best].level];
    hoisted->divides[hoisted->count] = all[best].divides;
    hoisted->ids[hoisted->count++] = best;
    hoisted->words += best_words;
    hoisted->cost += all[best].cost;
    words -= best_words;
    all[best].maximal = false;
  }
  free(all);
}

static candidate *element_candidates(fm_work *work, const fm_split *split) {
  return list_candidates(work, split, fm_split_live(work, split));
}

void fm_stage_score(fm_work *work, fm_split *split) {
  candidate *all = element_candidates(work, split);
  for (fm_id id = 0; all && id < work->graph.count; id++) {
    if (all[id].linear) all[id].cost /= 2;
  }
  choose(work, split, all, FM_LEVEL_COLUMN, FM_LEVEL_DIAGONAL, STAGED_WORDS, STAGING_COST);
}

void fm_hoist_mask_columns(fm_work *work, fm_split *split) {
  choose(work, split, element_candidates(work, split), FM_LEVEL_COLUMN, FM_LEVEL_COLUMN,
         MASK_COLUMN_WORDS, 1);
}

void fm_hoist_rows(fm_work *work, fm_split *split) {
  choose(work, split, element_candidates(work, split), FM_LEVEL_ROW, FM_LEVEL_ROW, ROW_WORDS, 1);
}

void fm_hoist_head(fm_work *work, fm_split *split, fm_id also_needed) {
  bool *live = fm_work_live(work, split->roots, split->root_count);
  if (live && also_needed != FM_NO_NODE) {
    live[also_needed] = true;
    fm_graph_mark_operands(&work->graph, live);
  }
  candidate *all = list_candidates(work, split, live);
  if (all && also_needed != FM_NO_NODE) all[also_needed].maximal = true;
  choose(work, split, all, FM_LEVEL_HEAD, FM_LEVEL_HEAD, HEAD_WORDS, 1);
}
